"""These tests cover the cross-validation of known edges: `trust` and `doubts`."""

import json

import numpy as np
import pytest
from helpers.builders import ROOT, invoke_cli, run_jobs
from helpers.drug_graph import EDGES, GRAPH, TREATS, write_drug_graph, write_edges

import openworld


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_drug_graph(tmp_path)


def test_trust_distinguishes_predictable_random_and_rare_relations():
    rng = np.random.default_rng(0)
    noise = {(f"Compound::C{head}", "CcSE", f"Effect::{tail}") for head, tail in rng.integers([60, 300], size=(400, 2))}
    session = openworld.from_graph([*EDGES, *sorted(noise)])
    accuracy = session.trust("?y : CtD(?x, Disease::D0) & CcSE(?x, ?y) & CpD(?x, ?d)")
    assert list(zip(accuracy.relation, accuracy.predicts, accuracy.cases, strict=True)) == [
        ("CtD", "head", 54),
        ("CcSE", "tail", 200),
        ("CpD", "head", 6),
    ]
    assert accuracy.hits_at_10[0] > 0.9
    assert accuracy.hits_at_10[1] < 0.1
    assert "too few to tell" in accuracy.text[2]
    assert "100%" not in "".join(accuracy.text)
    assert "Predicting heads of CtD (Compound): the top ten held the right one for" in invoke_cli("ask", TREATS, *GRAPH)


def test_no_trust_flag_omits_accuracy_after_cached_result():
    assert ["Predicting" in invoke_cli("ask", TREATS, *GRAPH, flag) for flag in ("--trust", "--no-trust")] == [
        True,
        False,
    ]


def test_doubts_ranks_corrupted_edge_first_and_suggests_correct_edge(tmp_path):
    correct_edge, corrupted_edge = ("Compound::C5", "CtD", "Disease::D5"), ("Compound::C5", "CtD", "Disease::D9")
    path = write_edges(tmp_path / "wrong.tsv", sorted({*EDGES, corrupted_edge} - {correct_edge}))
    first, *_ = json.loads(invoke_cli("doubts", "--graph", path, "--relation", "CtD", "--json"))
    for edge, expected in ((first, corrupted_edge), (first["alternative"], correct_edge)):
        assert (edge["head_key"], edge["relation_key"], edge["tail_key"]) == expected
    assert first["text"] in invoke_cli("doubts", "--graph", path)


def test_doubts_counts_mirror_edge_as_support_unless_all_edges_are_mirrored():
    pairs = {tuple(sorted(pair)) for pair in np.random.default_rng(0).integers(60, size=(150, 2)).tolist()}
    edges = [(f"n{a}", "knows", f"n{b}") for pair in pairs for a, b in (pair, pair[::-1]) if a != b]
    one_sided = next((f"n{a}", "knows", "n59") for a in range(59) if (a, 59) not in pairs)
    doubts = openworld.from_graph([*edges, one_sided]).doubts(1000)
    assert (doubts.head_key[0], doubts.tail_key[0]) == one_sided[::2]
    assert doubts.score.median() > 10 * openworld.from_graph(edges).doubts(1000).score.median()


@pytest.mark.parametrize(
    ("file_name", "query", "linked_relation"),
    [
        ("trust-plain.tsv", "?y : sells(shop1, ?y)", None),
        ("trust-inverse.tsv", "?y : sells(shop1, ?y)", "sold_by"),
        ("trust-inverse.tsv", "?y : sells(?y, item28)", "sold_by"),
        ("broader-relation.tsv", "?y : treats(s0, ?y)", "related_to"),
        ("broader-relation.tsv", "?y : related_to(s0, ?y)", "treats"),
    ],
)
def test_trust_is_near_chance_on_random_edges_with_implied_edges(file_name, query, linked_relation):
    session = openworld.from_graph(ROOT / "tests/files/scores" / file_name)
    (record,) = session.trust(query).to_dict("records")
    (relation,) = session.schema().query("key == @record['relation']").index
    endpoints = session.graph.triples[session.graph.triples[:, 1] == 2 * relation, 0 if "(?y" in query else 2]
    chance = 10 / len(np.unique(endpoints))
    assert record["cases"] == 200
    assert record["hits_at_10"] < chance + 3 * np.sqrt(chance / 200)
    assert ("hidden with" in record["text"]) == bool(linked_relation)
    assert (linked_relation or "") in record["text"]


@pytest.mark.parametrize("is_reversed", [False, True])
def test_doubts_finds_corrupted_edge_that_has_implied_edge(is_reversed):
    correct_edge, corrupted_edge = ("Compound::C5", "CtD", "Disease::D5"), ("Compound::C5", "CtD", "Disease::D9")
    edges = sorted({*EDGES, corrupted_edge} - {correct_edge})
    copies = [
        (head, "linked", tail)[:: -1 if is_reversed else 1] for head, relation, tail in edges if relation != "CbG"
    ]
    doubts = openworld.from_graph(edges + copies).doubts(relation="CtD")
    assert (doubts.head_key[0], doubts.tail_key[0]) == corrupted_edge[::2]
    assert doubts.alternative[0]["score"] > 0.1
    assert doubts.score[0] < doubts.score[1] / 10


@pytest.mark.slow
def test_trust_of_trained_method_names_relation_that_leaks_in_supplied_split(tmp_path):
    lines = (ROOT / "tests/files/scores/broader-relation.tsv").read_text().splitlines(keepends=True)
    lines.sort(key=lambda line: "treats" not in line)
    splits = {"train": lines[:590:2] + lines[590:], "valid": lines[1:60:2], "test": lines[61:590:2]}
    for split, split_lines in splits.items():
        (tmp_path / f"{split}.tsv").write_text("".join(split_lines))
    config = {"datasets": ["mine"], "graphs": {"mine": {split: f"{split}.tsv" for split in splits}}}
    run_jobs(config | {"methods": ["popularity"], "queries": {"shapes": ["1p"], "valid": 5, "test": 100}})
    (text,) = openworld.load().trust("?y : treats(s0, ?y)").text
    assert "related_to" in text
