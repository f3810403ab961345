"""Experiments from Python, with no files."""

import re

import numpy as np
import pytest
from helpers.builders import QUICK_CONFIG, ROOT, run_jobs

import openworld
from openworld.errors import OpenWorldError
from openworld.utils.serialization import read_json


def test_manuals_examples_run_and_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.S):
        exec(code, names)
    assert names["table"].loc["2p", "mrr"] > names["chance"].loc["2p", "mrr"] + 0.3
    assert not list(tmp_path.iterdir())


def test_every_public_name_is_on_api_page():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [name for name in openworld.__all__ if f"### {name}\n" not in page or not getattr(openworld, name)] == []


def test_python_and_workflow_give_same_metrics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = ROOT / "data/umls/all.tsv"
    settings = {"lmpnn": {"steps": 10, "sweep": {"hidden": [4, 32]}}}
    run_jobs(QUICK_CONFIG | {"graphs": {"mine": {"triples": source}}, "methods": ["lmpnn"], "settings": settings})
    graph = openworld.split_graph(openworld.read_graph(source))
    queries = {
        split: openworld.sample_queries(graph, split, count=QUICK_CONFIG["queries"][split])
        for split in ("train", "valid")
    }
    predictor = openworld.train_predictor(graph, "complex", QUICK_CONFIG["predictors"]["complex"])
    method = openworld.train_method(graph, "lmpnn", settings["lmpnn"], predictor=predictor, queries=queries)
    table = openworld.evaluate(
        method, graph, openworld.sample_queries(graph, "test", QUICK_CONFIG["queries"]["shapes"], 20)
    )
    assert table.to_dict("index") == read_json(tmp_path / "results/default/mine/lmpnn/seed0/metrics.json")["test"]


def test_constant_scorer_gets_expectation_over_tie_orders(umls):
    (queries,) = openworld.sample_queries(umls, "test", ["2p"], 10)
    table = openworld.evaluate(lambda batch: np.zeros((len(batch), 135), int), umls, [queries])
    candidate_counts = 135 - queries.easy.lengths - queries.hard.lengths + 1
    assert table.loc["2p", "mrr"] == pytest.approx(
        np.mean([np.mean(1 / np.arange(1, count + 1)) for count in candidate_counts])
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda graph: openworld.train_method(graph, "qtoo"), "Did you mean 'qto'"),
        (lambda graph: openworld.train_method(graph, "gqe", {"dims": 8}), "settings.gqe: unknown key 'dims'"),
        (lambda graph: openworld.train_method(graph, "gqe", {"sweep": {"dim": 8}}), "give a list of values"),
        (lambda graph: openworld.train_method(graph, "gqe", device="mps"), "not supported"),
        (lambda graph: openworld.sample_queries(graph, "tests"), "Did you mean 'test'"),
        (lambda graph: openworld.sample_queries(graph, "test", ["2inn"]), "Did you mean '2in'"),
        (lambda graph: openworld.sample_queries(openworld.read_graph(ROOT / "data/umls/all.tsv")), "Split it first"),
        (
            lambda graph: openworld.evaluate(
                lambda batch: np.zeros(3), graph, openworld.sample_queries(graph, "test", ["2p"], 2)
            ),
            "of the shape",
        ),
    ],
)
def test_invalid_argument_raises_openworld_error(umls, call, words):
    with pytest.raises(OpenWorldError, match=words):
        call(umls)
