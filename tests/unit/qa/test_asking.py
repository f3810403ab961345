"""These tests query trained methods through `openworld.load` and `openworld ask`."""

import csv
import io
import itertools
import json
import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.builders import (
    CPU,
    QUICK_CALIBRATED,
    QUICK_CONFIG,
    invoke_cli,
    make_drug_graph,
    make_graph,
    make_single_query_batch,
    run_jobs,
)
from helpers.random_questions import format_named_query, make_random_question

import openworld
from openworld.artifacts.table_cache import ALL_SPLITS, attach_cached_tables
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.graph.name_index import Vocabulary
from openworld.logic.parser import parse_question, parse_shape
from openworld.methods.registry import load_method_registry
from openworld.qa.options import QueryOptions
from openworld.qa.render.html import render_page
from openworld.qa.render.text import to_csv, to_table
from openworld.queries.budget import set_step_limit
from openworld.queries.engine import compute_answer_sets
from openworld.queries.query_set import QuerySet
from openworld.stages.method import load_method

TREATS = "?y : CtD(?y, hypertension)"
VIA_GENES = "?y : DaG(hypertension, ?g) & CbG(?y, ?g)"
# Every method supports these. Few random queries are positive trees.
POSITIVE_TREE_QUERIES = [
    TREATS,
    VIA_GENES,
    "?y : DaG(hypertension, ?g) & CbG(?c, ?g) & CtD(?c, ?y)",
    f"{TREATS} & CbG(?y, Gene::1)",
    f"{TREATS} | CpD(?y, Disease::D6)",
    f"{VIA_GENES} & CtD(?y, Disease::D6)",
]
SEARCH = ["cqd-beam", "qto", "fit", "calibrated", "instant"]
EMBEDDINGS = ["gqe", "query2box", "betae", "fuzzqe", "query2particles", "perm", "lmpnn"]
METHODS = ["popularity", "traversal", "cqd-co", *EMBEDDINGS, *SEARCH]
NAMES = ["Disease::D0", "Compound::C0", "Gene::1", "Compound::C54", "Disease::D6"], ["CtD", "CbG", "DaG", "CpD"]
EDGES = [line.split("\t") for line in make_drug_graph()[0].splitlines()[1:]]


def get_heads(relation, tails):
    return {head for head, edge_relation, tail in EDGES if edge_relation == relation and tail in tails}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("asking")
    for name, text in zip(("edges.tsv", "nodes.tsv"), make_drug_graph(), strict=True):
        (directory / name).write_text(text)
    settings = {name: {"steps": 2, "validations": 1} for name in EMBEDDINGS} | {"calibrated": QUICK_CALIBRATED}
    settings |= {name: {"tune": False} for name in ("qto", "fit", "cqd-beam")} | {"cqd-co": {"tune": False, "steps": 3}}
    config = {"graphs": {"clinic": {"triples": "edges.tsv", "names": "nodes.tsv"}}, "methods": METHODS, "refit": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_jobs(QUICK_CONFIG | config | {"settings": settings})
    (dataset_directory,) = directory.glob("results/[!.]*/clinic")
    return dataset_directory


@pytest.fixture(scope="module")
def default_session(dataset):
    return openworld.load(dataset)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "traversal"])
@pytest.mark.slow
def test_ask_ranks_known_answers_from_all_splits_first(dataset, method):
    answers = openworld.load(dataset, method=method).ask(TREATS, top=8, explain=True)
    known = get_heads("CtD", {"Disease::D0"})
    assert list(answers) == ["key", "name", "score", "known", "explanation"]
    assert set(answers.key[: len(known)]) == known
    assert answers.known.tolist() == [True] * len(known) + [False] * (8 - len(known))
    assert answers.score[len(known) :].is_monotonic_decreasing
    assert [explanation["edges"][0]["known"] for explanation in answers.explanation] == answers.known.tolist()


@pytest.mark.slow
def test_ask_applies_type_new_and_exclude_filters(default_session):
    treating, palliating = (get_heads(relation, {"Disease::D6"}) for relation in ("CtD", "CpD"))
    text = '?y : CtD(?y, "Disease::D6")'
    unfiltered, all_keys = default_session.ask(text, top=1000), default_session.ask(text, 1000, ignore_types=True).key
    assert palliating
    assert unfiltered.key.tolist() == [key for key in all_keys if "Compound" in key] != all_keys.tolist()
    assert default_session.ask(text, 1000, type="compound", ignore_types=True).key.tolist() == unfiltered.key.tolist()
    assert set(unfiltered.key) - set(default_session.ask(text, top=1000, new=True).key) == treating
    filtered = default_session.ask(text, top=1000, exclude='?y : CtD(?y, "disease d6") | CpD(?y, "Disease D6")')
    assert set(unfiltered.key) - set(filtered.key) == treating | palliating
    with pytest.raises(OpenWorldError, match=r"type 'Compund'.*'Compound'"):
        default_session.ask(text, type="Compund")


@pytest.mark.slow
def test_ask_omits_answers_contradicted_by_known_edges(dataset):
    answers = openworld.load(dataset, method="popularity").ask(f"{VIA_GENES} & !CtD(?y, hypertension)", top=1000)
    assert len(answers) > 10
    assert not set(answers.key) & get_heads("CtD", {"Disease::D0"})


@pytest.mark.parametrize("method", ["betae", "popularity", "cqd-beam"])
@pytest.mark.slow
def test_ask_omits_answers_contradicted_under_negated_conjunction(dataset, method):
    text = "?y : !(CtD(?y, hypertension) & exists ?g (DaG(hypertension, ?g) & CbG(?y, ?g)))"
    answers = openworld.load(dataset, method=method).ask(text, top=1000)
    assert len(answers) > 50
    assert not set(answers.key) & get_heads("CtD", {"Disease::D0"})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_random_query_is_answered_if_supported_and_raises_otherwise(dataset, method):
    session, rng = openworld.load(dataset, method=method), np.random.default_rng(METHODS.index(method))
    texts = [
        *POSITIVE_TREE_QUERIES,
        "?y : CtD(?y, hypertension) <-> CbG(Compound::C0, Gene::1)",
        "?y : CtD(?y, hypertension) & !exists ?z (CbG(?z, Gene::1) & CpD(?y, Disease::D6))",
        *(make_random_question(rng, *NAMES, answer_counts=[1], include_paths=False)[0] for _ in range(15)),
        *(make_random_question(rng, *NAMES)[0] for _ in range(15)),
    ]
    method_class = load_method_registry()[method].load()
    answered_queries = set()
    for text in texts:
        question = parse_question(text)
        options = QueryOptions(top=2, new=bool(rng.integers(2)), explain=True, ignore_types=True, budget=100)
        needs_search = len(question.answers) != 1 or question.formula.has_paths
        if method not in SEARCH and (needs_search or not method_class.supports(question.formula)):
            with pytest.raises(OpenWorldError, match=f"{method} cannot answer"):
                session.run_query(text, options)
            continue
        result = session.run_query(text, options)
        assert result["method"] == method
        assert len(result["answers"]) <= 2
        assert all(math.isfinite(row["score"]) and "explanation" in row for row in result["answers"]), text
        assert to_table(result)
        assert render_page([result], []).count("<article>") == len(result["answers"])
        answered_queries.add(text)
    assert answered_queries >= set(POSITIVE_TREE_QUERIES)


@pytest.mark.parametrize("method", SEARCH)
@pytest.mark.slow
def test_added_conjunct_never_increases_score(dataset, method):
    session, rng = openworld.load(dataset, method=method), np.random.default_rng(0)

    def get_scores(body):
        answers = session.ask(f"?y : {body}", top=1000, ignore_types=True)
        return dict(zip(answers.key, answers.score, strict=True))

    bodies = [TREATS[5:], VIA_GENES[5:], "CtD(?y, hypertension) & !CpD(?y, Disease::D6)"]
    conditions = ["!CpD(?y, Disease::D6)", "CbG(?y, Gene::1) | CbG(?y, Gene::2)"]
    for body in bodies:
        before = get_scores(body)
        random_conditions = (make_random_question(rng, *NAMES, answer_counts=[1])[2] for _ in range(8))
        for condition in (*conditions, *(format_named_query(query, *NAMES) for query in random_conditions)):
            for key, score in get_scores(f"{body} & ({condition})").items():
                assert score <= before.get(key, 0) * (1 + 1e-5), (body, condition)


@pytest.mark.parametrize("method", SEARCH)
@pytest.mark.slow
def test_added_conjunct_on_existential_variables_never_increases_score(dataset, method):
    session = openworld.load(dataset, method=method)
    text = "?y : DaG(hypertension, ?g) & CbG(?c, ?g) & CtD(?c, ?y)"
    before = session.ask(text, top=1000, ignore_types=True).set_index("key").score
    for condition in ("?g != ?y", "DaG(?y, ?g)", "!DaG(?y, ?g)", "!CtD(?c, hypertension)", "CpD(?c, ?d)"):
        after = session.ask(f"{text} & {condition}", top=1000, ignore_types=True).set_index("key").score
        assert len(after)
        assert (after <= before.reindex(after.index, fill_value=0) * (1 + 1e-5)).all(), condition


@pytest.mark.parametrize("method", SEARCH)
@pytest.mark.slow
def test_single_witness_score_equals_product_of_truths(dataset, method):
    session = openworld.load(dataset, method=method)
    atom_scores = session.ask("?y : CpD(?y, Disease::D6)", top=1000).set_index("key").score
    answers = session.ask("?y : CtD(?y, Disease::D6) & !CpD(?y, Disease::D6)", top=12, explain=True)
    assert answers.known.any()
    for key, score, explanation in zip(answers.key, answers.score, answers.explanation, strict=True):
        positive, negated = explanation["edges"]
        assert negated["truth"] == pytest.approx(atom_scores.get(key, 0), rel=1e-4)
        assert negated["counts_as"] == pytest.approx(max(0, 1 - (3 if method == "qto" else 1) * negated["truth"]))
        assert score == pytest.approx(positive["truth"] * negated["counts_as"], rel=1e-4)
    answers = session.ask(VIA_GENES, top=30, explain=True)
    for score, explanation in zip(answers.score, answers.explanation, strict=True):
        assert explanation["witness_score"] == pytest.approx(math.prod(edge["truth"] for edge in explanation["edges"]))
        assert explanation["witness_score"] <= score * (1 + 1e-4)


def test_exact_engine_raises_when_budget_is_exceeded(umls):
    formula = parse_shape("?x0 : " + " & ".join(f"r1(?x{a}, ?x{b})" for a, b in itertools.combinations(range(6), 2)))
    affects = 2 * umls.relations["key"].to_pylist().index("affects")
    queries = QuerySet("clique", formula, np.zeros((1, 0), np.int32), np.array([[affects]], np.int32))
    with set_step_limit(10**6), pytest.raises(OpenWorldError, match="budget"):
        compute_answer_sets(queries, umls.adjacency(0, 1, 2))


@pytest.mark.parametrize("method", SEARCH)
@pytest.mark.slow
def test_search_method_uses_added_facts_and_scores_new_entities(dataset, method):
    session = openworld.load(dataset, method=method)
    before = session.ask(TREATS, top=1000).set_index("key")
    added = [("Compound::New", "CbG", tail) for head, _, tail in EDGES if head == "Disease::D0"]
    added += [("Compound::C2", "CtD", "Disease::D0"), ("Compound::New", "CrC", "Compound::C0")]
    after = session.add(added).ask(TREATS, top=1000, explain=True).set_index("key")
    rebuilt_session = openworld.from_graph(EDGES + added)
    assert (before.known.get("Compound::C2", False), after.known["Compound::C2"]) == (False, True)
    expected = rebuilt_session.ask("?y : CtD(?y, Disease::D0)", top=1000).set_index("key").score["Compound::New"]
    assert after.score["Compound::New"] == pytest.approx(expected, rel=0.05)
    assert session.ask("?y : CtD(Compound::New, ?y)").key[0] == "Disease::D0"
    assert session.ask("?y : CrC(?y, ?x) & CtD(?x, hypertension)").key[0] == "Compound::New"
    if method != "instant":
        unchanged_keys = before.index.drop("Compound::C2", errors="ignore")
        np.testing.assert_allclose(after.score[unchanged_keys], before.score[unchanged_keys], rtol=1e-4)


@pytest.mark.slow
def test_add_raises_for_unsupported_method_and_leaves_session_unchanged(dataset):
    added = [("Compound::New", "CtD", "Disease::D0")]
    session = openworld.load(dataset, method="gqe")
    before = session.ask(TREATS)
    with pytest.raises(OpenWorldError, match="gqe cannot take these facts"):
        session.add(added)
    pd.testing.assert_frame_equal(session.ask(TREATS), before)
    assert "Compound::New" in set(openworld.load(dataset, method="popularity").add(added).ask(TREATS).key)


@pytest.mark.slow
def test_trust_counts_test_edge_hits_of_trained_method(dataset, tmp_path):
    graph = KnowledgeGraph.load(dataset / "graph")
    method = load_method(dataset / "qto/seed0", graph, CPU)[0]
    binds = 2 * graph.relations["key"].to_pylist().index("CbG")
    edges = graph.triples[graph.triples[:, 1] == binds]
    held_out, hits = graph.triples[(graph.triples[:, 1] == binds) & (graph.split == 2)].tolist(), 0
    for head, _, tail in held_out:
        scores = method.score(make_single_query_batch("1p", [tail], [binds + 1]))[0].numpy()
        negative_scores = np.delete(scores, edges[edges[:, 2] == tail, 0])
        hits += np.clip(
            (10 - (negative_scores > scores[head]).sum()) / (1 + (negative_scores == scores[head]).sum()), 0, 1
        )
    invoke_cli("export", dataset / "qto/seed0", tmp_path / "out")
    for directory in (dataset, tmp_path / "out"):
        (record,) = openworld.load(directory, method="qto").trust("?y : CbG(?y, Gene::1)").to_dict("records")
        assert (record["cases"], record["hits"]) == (len(held_out), round(hits))


@pytest.mark.slow
def test_ask_resolves_names_and_suggests_alternatives(default_session):
    with pytest.raises(OpenWorldError, match=r'"Compound::C1", "Disease::D1"'):
        default_session.ask("?y : CtD(?y, Headache)")
    with pytest.raises(OpenWorldError, match=r"entity 'hypertenson'.*'hypertension'"):
        default_session.ask("?y : CtD(?y, hypertenson)")
    with pytest.raises(OpenWorldError, match="no entity '3'"):
        default_session.ask("?y : CtD(?y, 3)")
    pd.testing.assert_frame_equal(default_session.ask("?y : ctd(?y, Hypertension)"), default_session.ask(TREATS))


def test_resolve_index_prefers_exact_match_to_case_insensitive_match():
    graph = make_graph(["a r B", "b r c"])
    entities = Vocabulary(graph).entities
    assert [entities.keys[entities.resolve_index(text)] for text in ("B", "b", "C")] == ["B", "b", "c"]


@pytest.mark.slow
def test_explanation_counts_ties_and_selects_lowest_degree_witness(default_session):
    genes = {tail for head, relation, tail in EDGES if (head, relation) == ("Disease::D0", "DaG")}
    answers = default_session.ask(VIA_GENES, top=1000, type="Compound", explain=True)
    assert set(answers.key[answers.known]) == get_heads("CbG", genes)
    for key, known, explanation in zip(answers.key, answers.known, answers.explanation, strict=True):
        if known:
            shared = [tail for head, _, tail in EDGES if head == key and tail in genes]
            degrees = {gene: sum(gene in edge for edge in EDGES) for gene in shared}
            (variable,) = explanation["variables"]
            assert (variable["ties"], degrees[variable["key"]]) == (len(shared), min(degrees.values()))
            assert explanation["new_because"] == []
        else:
            assert (
                explanation["new_because"] == [edge["text"] for edge in explanation["edges"] if not edge["known"]] != []
            )


@pytest.mark.slow
def test_explanation_reports_forall_as_condition(default_session):
    genes = {tail for head, relation, tail in EDGES if (head, relation) == ("Disease::D1", "DaG")}
    text = '?y : CtD(?y, ?d) & forall ?g (DaG("Disease::D1", ?g) -> CbG(?y, ?g))'
    answers = default_session.ask(text, top=12, explain=True)
    binding_all = set.intersection(*(get_heads("CbG", {gene}) for gene in genes))
    assert set(answers.key[answers.known]) == binding_all & get_heads("CtD", {tail for *_, tail in EDGES})
    assert [explanation["conditions"][0]["known"] for explanation in answers.explanation] == answers.key.isin(
        binding_all
    ).tolist()


@pytest.mark.slow
def test_cli_output_matches_python_api_in_every_format(dataset, default_session, tmp_path, monkeypatch):
    monkeypatch.chdir(dataset.parents[2])
    expected = default_session.ask(TREATS, top=7)
    assert json.loads(invoke_cli("ask", TREATS, "--top", 7, "--json")) == expected.to_dict("records")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(invoke_cli("ask", TREATS, "--top", 7, "--csv"))), expected)
    table = invoke_cli("ask", TREATS, "--top", 7, "--model", dataset / "calibrated/seed0")
    assert re.findall(r"Compound::\w+|Gene::\w+|Disease::\w+", table) == expected.key.tolist()
    (tmp_path / "queries.txt").write_text(f"\ufeff# two\r\n{TREATS}\r\n\r\n{VIA_GENES}\r\n")
    actual = json.loads(invoke_cli("ask", "--file", tmp_path / "queries.txt", "--json"))
    assert actual == default_session.ask_many([TREATS, VIA_GENES]).to_dict("records")
    (tmp_path / "queries.txt").write_text(f"{TREATS}\n?y : CtD(?y, nobody)\n")
    with pytest.raises(OpenWorldError, match=r"queries\.txt, line 2: .*entity 'nobody'"):
        invoke_cli("ask", "--file", tmp_path / "queries.txt")


def test_csv_and_table_escape_formulas_and_control_characters():
    rows = [{"key": "=1+1", "name": "\x1b[2Ja,b", "score": -1.5, "known": False}]
    result = {"method": "qto", "variables": ["y"], "answers": rows, "notes": [], "trust": []}
    result |= {"known_count": 0, "known_left_out": 0}
    output = to_csv([result], with_query=False, explained=False)
    assert list(csv.reader(io.StringIO(output)))[1] == ["'=1+1", r"\x1b[2Ja,b", "-1.5", "False"]
    assert "\x1b" not in to_table(result)


@pytest.mark.slow
def test_load_selects_supporting_method_with_best_validation_mrr(dataset, tmp_path):
    copy = shutil.copytree(
        dataset, tmp_path / "copy", ignore=shutil.ignore_patterns(*set(METHODS) - {"gqe", "popularity"})
    )
    for label, mrr in (("gqe", 0.9), ("popularity", 0.1)):
        metrics = json.loads((path := copy / label / "seed0/metrics.json").read_text())
        path.write_text(json.dumps(metrics | {"valid": {"1p": {"mrr": mrr}}}))
    session = openworld.load(copy)
    assert [session.select_method(text) for text in (TREATS, f"{TREATS} & !CpD(?y, hypertension)")] == [
        "gqe",
        "popularity",
    ]
    with pytest.raises(OpenWorldError, match="gqe cannot answer this query"):
        openworld.load(copy, method="gqe").ask("?y : !CtD(?y, hypertension)")
    shutil.copytree(copy, tmp_path / "second")
    with pytest.raises(OpenWorldError, match=r"(?s)Choose a data set.*copy.*second"):
        openworld.load(tmp_path)


@pytest.mark.slow
def test_export_is_relocatable_and_rejects_nonempty_target(dataset, default_session, tmp_path):
    invoke_cli("export", dataset / "calibrated/seed0", tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "else where")
    pd.testing.assert_frame_equal(
        openworld.load(moved).ask(VIA_GENES, new=True), default_session.ask(VIA_GENES, new=True)
    )
    with pytest.raises(OpenWorldError, match="already holds something"):
        invoke_cli("export", dataset, moved)


@pytest.mark.slow
def test_corrupt_table_cache_does_not_change_scores(dataset, default_session, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / "calibrated/seed0/asking.safetensors").write_bytes(b"cut short")
    pd.testing.assert_frame_equal(
        openworld.load(copy).ask(VIA_GENES, new=True), default_session.ask(VIA_GENES, new=True)
    )


@pytest.mark.slow
def test_refit_predictor_scores_test_edges_higher_than_benchmark_predictor(dataset):
    graph = KnowledgeGraph.load(dataset / "graph")
    head, relation, tail = torch.from_numpy(graph.triples[graph.split == 2].astype(np.int64)).T
    benchmark = load_method(dataset / "qto/seed0", graph, CPU)[0]
    refitted, record = load_method(dataset / "qto/seed0", graph, CPU, facts=ALL_SPLITS, refit=True)
    attach_cached_tables(dataset / "qto/seed0", refitted, record)
    before, after = (
        method.predictor.tail_scores(head, relation).log_softmax(1).gather(1, tail[:, None]).mean()
        for method in (benchmark, refitted)
    )
    assert after > before + 0.3


@pytest.mark.slow
def test_reloaded_model_predicts_training_edges_in_both_directions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"train": "a r b\na s c\nd r e\nd s f\n", "valid": "d s e\n", "test": "f s e\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    graph = {name: name for name in files} | {"header": False, "columns": [1, 2, 3]}
    config = {"graphs": {"tiny": graph}, "methods": ["gqe"], "queries": {"shapes": ["1p"], "train_shapes": ["1p"]}}
    run_jobs(QUICK_CONFIG | config | {"settings": {"gqe": {"steps": 60, "validations": 1}}})
    for text, expected in (("r(a, ?y)", "b"), ("s(a, ?y)", "c"), ("r(?y, b)", "a")):
        answers = json.loads(invoke_cli("ask", f"?y : {text}", "--json"))
        assert max(answers, key=lambda answer: answer["score"])["key"] == answers[0]["key"] == expected
