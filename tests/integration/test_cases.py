import itertools
import json

import numpy as np
import pytest
import yaml
from helpers.builders import QUICK_CALIBRATED, QUICK_CONFIG, ROOT, invoke_cli, make_drug_graph, make_graph, run_jobs
from hypothesis import given
from hypothesis import strategies as st

from openworld.artifacts.layout import get_dataset_directory
from openworld.config.experiment import parse_experiment
from openworld.datasets.gold_lists import read_gold_list
from openworld.errors import OpenWorldError
from openworld.evaluation.retrieval import compute_metrics_at_k
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.graph.name_index import Vocabulary
from openworld.logic.parser import parse_question


def read_preset(name):
    return yaml.safe_load((ROOT / "workflow/presets" / f"{name}.yaml").read_text())


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5), st.integers(1, 6))
def test_metrics_at_k_are_means_over_every_order_of_ties(candidates, k):
    candidates = [*candidates, (1, True)]
    scores, gold = map(np.array, zip(*candidates, strict=True))
    orders = [sorted(order, key=lambda candidate: -candidate[0])[:k] for order in itertools.permutations(candidates)]
    hits = np.mean([sum(right for _, right in order) for order in orders])
    precision, recall = hits / len(orders[0]), hits / gold.sum()
    f1 = 2 * precision * recall / (precision + recall) if hits else 0
    assert compute_metrics_at_k(scores, gold, k) == pytest.approx({"precision": precision, "recall": recall, "f1": f1})


@pytest.mark.parametrize(
    "text",
    [
        "Compound::DB1\nCompound::DB2\n",
        "\ufeffdrug\r\ncompound::db1\r\n\r\nDB2\r\n",
        "1\tAspirin\tDB1\n2\tOther\tDB2\n3\tUnknown\tDB9\n",
        "Trial drugs\n\nname;id\nAspirin;DB1\nOther;DB2\n",
    ],
)
def test_gold_list_parses_common_layouts(tmp_path, text):
    entities = Vocabulary(
        make_graph(["Compound::DB1 r Gene::1", "Compound::DB2 r Gene::2", "Compound::DB3 r Gene::3"])
    ).entities
    (tmp_path / "gold.txt").write_text(text)
    assert read_gold_list(tmp_path / "gold.txt", entities)[0] == [0, 1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"query": "?y : r(a ?y)"}, "cases.mine.query: Expected ','"),
        ({"query": "?y : r(a, ?y)", "gold": "absent.txt"}, "cases.mine.gold: there is no file"),
        ({"query": "?y : r(a, ?y)", "each": "b"}, "cases.mine.each: 'b' is no entity name"),
    ],
)
def test_invalid_case_stops_run(case, words):
    with pytest.raises(OpenWorldError, match=words):
        parse_experiment({"cases": {"mine": case}})


def test_hetionet_preset_scores_held_out_treatments_among_unknown_compounds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.tsv").write_text(make_drug_graph()[0])
    config = (
        read_preset("hetionet")
        | QUICK_CONFIG
        | {"graphs": {"hetionet": {"triples": "edges.tsv"}}, "methods": ["traversal", "popularity"]}
    )
    dataset = get_dataset_directory(run_jobs(config).experiment.name, "hetionet")
    graph = KnowledgeGraph.load(dataset / "graph")
    case = json.loads((dataset / "queries/cases.json").read_text())["cases"]["via-genes"]
    treats = 2 * graph.relations["key"].to_pylist().index("CtD")
    held_out, known = (
        graph.triples[(graph.triples[:, 1] == treats) & which] for which in (graph.split == 2, graph.split < 2)
    )
    assert len(held_out) == (graph.split == 2).sum()
    assert case["subjects"] == sorted(set(held_out[:, 2]))
    for disease, gold, excluded in zip(case["subjects"], case["gold_answers"], case["excluded"], strict=True):
        assert [gold, excluded] == [sorted(edges[edges[:, 2] == disease, 0]) for edges in (held_out, known)]
    results = {
        name: json.loads((dataset / name / "seed0/cases.json").read_text())["cases"]["via-genes"]
        for name in config["methods"]
    }
    assert all(
        not set(result["top"]) & set(excluded)
        for result, excluded in zip(results["traversal"], case["excluded"], strict=True)
    )
    recalls = {
        name: np.mean([result["recall"] for result in method_results]) for name, method_results in results.items()
    }
    assert recalls["traversal"] > 2 * recalls["popularity"]


def test_drkg_preset_runs_both_forms_on_small_file_in_its_layout(tmp_path, monkeypatch):
    config = read_preset("drkg")
    proteins = parse_question(config["cases"]["some-gene"]["query"]).names.anchors
    random = np.random.default_rng(0)
    rows = [
        (protein, "bioarx::Covid2_acc_host_gene::Disease:Gene", f"Gene::{gene}")
        for protein in proteins
        for gene in range(4)
    ]
    for drug in range(40):
        genes = range(4) if drug < 3 else 4 + random.choice(20, 4, replace=False)
        for relation in ("bioarx::DrugHumGen:Compound:Gene", "DRUGBANK::target::Compound:Gene"):
            rows += [(f"Compound::DB{drug:05}", relation, f"Gene::{gene}") for gene in genes]
    (tmp_path / "drkg.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    (tmp_path / "gold.tsv").write_text("1\tOne\tDB00000\n2\tTwo\tDB00001\n3\tThree\tDB00002\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENWORLD_DATA", str(tmp_path))
    for case in config["cases"].values():
        case["gold"] = "gold.tsv"
    settings = {name: {"steps": 5, "compile": False} for name in ("gqe-l1", "query2box", "betae")}
    settings |= {
        "perm": {"steps": 5},
        "qto": {"tune": False},
        "cqd-beam": {"tune": False},
        "calibrated": QUICK_CALIBRATED,
    }
    queries = QUICK_CONFIG["queries"] | {"train_shapes": ["1p", "2i", "2u"], "shapes": ["1p"]}
    plan = run_jobs(config | QUICK_CONFIG | {"settings": settings, "queries": queries})
    dataset = get_dataset_directory(plan.experiment.name, "drkg")
    results = {
        name: json.loads((dataset / name / "seed0/cases.json").read_text())["cases"] for name in config["methods"]
    }
    assert list(results["perm"]) == ["some-gene"]
    assert results["qto"]["some-gene"][0]["recall"] == 1
    assert results["traversal"]["every-gene"][0]["recall"] > 10 / 40
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    invoke_cli("report")
    page = (tmp_path / "reports/drkg/index.html").read_text()
    assert "not medical advice" in page
    assert "✓ Compound::DB00000" in page
    assert "PERM, published" in page
