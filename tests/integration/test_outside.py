"""`openworld evaluate`: scores that other code has made."""

import contextlib
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.builders import CPU, QUICK_CONFIG, ROOT, invoke_cli, make_batch, run_jobs

import openworld
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.queries.query_set import EvaluationQueries
from openworld.stages.method import load_method
from openworld.utils.serialization import read_json

DATASET = Path("results/default/umls")
CONFIG = QUICK_CONFIG | {"methods": ["popularity"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("outside")):
        run_jobs(CONFIG)
    return directory


@pytest.fixture(autouse=True)
def project(finished, tmp_path, monkeypatch):
    subprocess.run(["cp", "-a", finished, tmp_path / "project"], check=True)
    monkeypatch.chdir(tmp_path / "project")


def evaluate_rows(rows, *options):
    rows.to_parquet("theirs.parquet")
    invoke_cli("evaluate", "theirs.parquet", *options)
    return read_json(DATASET / "theirs/seed0/metrics.json")["test"]


def compute_popularity_scores():
    graph = KnowledgeGraph.load(DATASET / "graph")
    method, _ = load_method(DATASET / "popularity/seed0", graph, CPU)
    scores = torch.cat(
        [method.score(make_batch(query_set)) for query_set in EvaluationQueries.load(DATASET / "queries/test.parquet")]
    )
    queries, entities = np.indices(scores.shape).reshape(2, -1)
    keys = np.array(graph.entities["key"].to_pylist())
    return pd.DataFrame({"query": queries, "entity": keys[entities], "score": scores.flatten()})


def read_hard_ranks():
    ranks = pd.read_parquet(DATASET / "popularity/seed0/ranks.parquet")
    return ranks.query("split == 'test' and kind == 'hard'")[["query", "answer", "above", "tied"]]


def test_exported_scores_reproduce_metrics_and_appear_in_report():
    ours = read_json(DATASET / "popularity/seed0/metrics.json")["test"]
    assert evaluate_rows(compute_popularity_scores().sample(frac=1, random_state=0)) == ours
    page = Path("reports/default/index.html").read_text()
    assert "theirs: scored by outside code" in page
    assert set(pd.read_csv("reports/default/metrics.csv").method) == {"popularity", "theirs"}
    assert len(openworld.load().ask("?y : causes(virus, ?y)")) == 10


def test_entities_that_are_not_listed_tie_below_rest():
    queries = pd.read_parquet(DATASET / "queries/test.parquet").query("shape == '2p'")
    first_hard = pd.DataFrame({"query": queries.index, "entity": queries.hard.str[0].to_numpy(), "score": -1e30})
    by_query = []
    for easy, hard in zip(queries.easy, queries.hard, strict=True):
        tied = np.mean(1 / np.arange(1, 135 - len(easy) - len(hard) + 2))
        by_query.append((1 + (len(hard) - 1) * tied) / len(hard))
    actual = evaluate_rows(first_hard)
    assert list(actual) == ["2p"]
    assert actual["2p"]["mrr"] == pytest.approx(np.mean(by_query))


def test_ranks_give_their_reciprocals():
    ours, ranks = read_json(DATASET / "popularity/seed0/metrics.json")["test"], read_hard_ranks()
    assert evaluate_rows(ranks)["2in"]["mrr"] == pytest.approx(ours["2in"]["mrr"])
    actual = evaluate_rows(ranks.assign(rank=ranks.above + 1).drop(columns=["above", "tied"]))
    shapes = pd.read_parquet(DATASET / "queries/test.parquet")["shape"]
    expected = (1 / (ranks.above + 1)).groupby(ranks["query"]).mean().groupby(shapes).mean()
    assert {shape: values["mrr"] for shape, values in actual.items()} == pytest.approx(expected.to_dict())


def test_result_stays_until_test_queries_change():
    evaluate_rows(read_hard_ranks())
    run_jobs(CONFIG | {"methods": ["traversal"]})
    assert (DATASET / "theirs/seed0/ranks.parquet").exists()
    assert "theirs" not in invoke_cli("prune")
    run_jobs(CONFIG | {"queries": QUICK_CONFIG["queries"] | {"test": 21}})
    assert not (DATASET / "theirs").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.drop(columns="tied"), "It should have the columns query, entity and score"),
        (lambda rows: rows[rows["query"] != 3], r"covers \d+ of the \d+ test queries of 1p, and lacks query 3"),
        (lambda rows: rows.drop_duplicates("query"), "has no rank for the hard answer"),
        (lambda rows: pd.concat([rows, rows[:1]]), "twice for query 0"),
        (lambda rows: rows.assign(above=134), "Ranks must be filtered"),
        (lambda rows: rows.assign(rank=0), "`rank` takes whole numbers from 1"),
        (lambda rows: rows.assign(query=rows["query"] + 1), "`query` takes whole numbers from 0"),
        (lambda rows: rows.assign(entity="elf", score=1.0), "no entity with the key 'elf'"),
        (lambda rows: rows.assign(entity=rows.answer, score=np.nan), "`score` has an empty or NaN value"),
        (lambda rows: rows[:0], "covers no test query"),
    ],
)
def test_invalid_scores_file_raises_with_cause(change, words):
    with pytest.raises(OpenWorldError, match=words):
        evaluate_rows(change(read_hard_ranks()))
    assert not (DATASET / "theirs").exists()


@pytest.mark.parametrize("name", ["popularity", "graph", "../up"])
def test_duplicate_or_invalid_method_name_is_rejected(name):
    with pytest.raises(OpenWorldError, match="--name"):
        evaluate_rows(read_hard_ranks(), "--name", name)


def test_manuals_example_runs():
    page = (ROOT / "docs/guides/outside-scores.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert "2in" in invoke_cli(*re.search(r"```sh\nopenworld (.*)", page)[1].split())
