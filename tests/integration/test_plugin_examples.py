"""The query encoder and the search method of docs/guides/plugins.md, and the guide's code blocks."""

import re
from pathlib import Path

import pytest
import torch

import openworld
from openworld.graph.knowledge_graph import TRAIN
from openworld.logic.parser import parse_shape
from openworld.methods.base import Context
from openworld.methods.registry import load_method_registry
from openworld.queries.batch import QueryBatch

DOCS = Path(__file__).parents[2] / "docs"
CODE_BLOCKS = re.findall(r"```python\n(.*?)```", (DOCS / "guides/plugins.md").read_text(), re.DOTALL)
SHAPES = ["1p", "2p", "2i", "2in"]


def load_example(file_name, method_name):
    return load_method_registry([DOCS / "examples" / file_name])[method_name].load()


@pytest.fixture(scope="module")
def queries(umls):
    counts = {"train": 1000, "valid": 30, "tune": 50, "test": 100}
    return {split: openworld.sample_queries(umls, split, SHAPES, count) for split, count in counts.items()}


@pytest.fixture(scope="module")
def predictor(umls):
    return openworld.train_predictor(umls, "complex", {"rank": 32, "epochs": 20, "n3": 0.01})


def compute_mrr_gain(method, graph, queries):
    """Return the mean test MRR of `method` minus that of the `popularity` baseline."""
    baseline = openworld.train_method(graph, "popularity")
    table = openworld.evaluate(method, graph, queries["test"]) - openworld.evaluate(baseline, graph, queries["test"])
    return table.loc[SHAPES, "mrr"].mean(skipna=False)


def test_sequence_encoder_beats_popularity(umls, queries):
    method_type = load_example("sequence_encoder.py", "sequence-encoder")
    settings = {"steps": 250, "validations": 1, "train_shapes": SHAPES}
    method = openworld.train_method(umls, method_type, settings, queries=queries)
    assert compute_mrr_gain(method, umls, queries) > 0.05


def test_sequence_encoder_scores_cyclic_query_and_rejects_negated_path(umls):
    method_type = load_example("sequence_encoder.py", "sequence-encoder")
    method = method_type(method_type.settings_type(), Context(umls.adjacency(TRAIN)))
    cycle = parse_shape("?y : r1(a1, ?x) & r2(?x, ?y) & r3(?y, ?z) & r4(?z, ?x)")
    scores = method.score(QueryBatch(cycle, torch.tensor([[0], [1]]), torch.tensor([[0, 2, 4, 6]] * 2)))
    assert scores.shape == (2, umls.entity_count)
    assert not torch.allclose(scores[0], scores[1])
    assert not method.supports(parse_shape("?y : r1(a1, ?y) & !exists ?x (r2(a2, ?x) & r3(?x, ?y))"))


def test_rank_search_tunes_unset_grid_keys_and_beats_popularity(umls, queries, predictor):
    method_type = load_example("rank_search.py", "rank-search")
    method = openworld.train_method(umls, method_type, {"logic": "product"}, predictor=predictor, queries=queries)
    trials = method.outcome.notes["tuning"]
    assert {key for trial in trials for key in trial["settings"]} == {"top_truth", "decay"}
    assert len({trial["mrr"] for trial in trials}) > 1
    assert compute_mrr_gain(method, umls, queries) > 0.1


@pytest.mark.parametrize("code", CODE_BLOCKS, ids=lambda code: re.search(r"(?:class|def) (\w+)", code)[1])
def test_guide_imports_resolve(code):
    namespace = {}
    exec(code, namespace)
    assert re.search(r"(?:class|def) (\w+)", code)[1] in namespace


def test_guide_search_method_matches_example(umls, queries, predictor):
    namespace = {}
    exec(next(code for code in CODE_BLOCKS if "class RankSearch(" in code), namespace)
    guide_table, example_table = (
        openworld.evaluate(
            openworld.train_method(umls, method_type, {"tune": False}, predictor=predictor, queries=queries),
            umls,
            queries["test"],
        )
        for method_type in (namespace["RankSearch"], load_example("rank_search.py", "rank-search"))
    )
    assert guide_table.equals(example_table)
