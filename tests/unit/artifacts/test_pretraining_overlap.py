"""Test that the pretraining caveat marks only the graphs that share facts with a pretraining graph."""

import numpy as np
import pytest
from helpers.builders import make_graph, run_jobs

import openworld
from openworld.artifacts import pretraining_overlap
from openworld.artifacts.caveats import get_method_caveats, get_predictor_caveats
from openworld.artifacts.loading import Dataset
from openworld.artifacts.pretraining_overlap import compute_sketch, find_overlaps

PAIRS = np.random.default_rng(0).integers(100, size=(600, 2)).tolist()


@pytest.fixture
def small_sketches(working_directory, monkeypatch):
    """Replace the shipped sketches by those of two small graphs."""
    graphs = {
        "CoDEx-M": make_graph([f"Q{head} P1 Q{tail}" for head, tail in PAIRS]),
        "NELL995": make_graph([f"concept:{head} r concept:{tail}" for head, tail in PAIRS]),
    }
    path = working_directory / "sketches.npz"
    np.savez(path, **{name: compute_sketch(graph, graph.triples) for name, graph in graphs.items()})
    monkeypatch.setattr(pretraining_overlap, "SKETCHES_PATH", path)


@pytest.mark.usefixtures("small_sketches")
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("Q{0} P1 Q{1}", ["CoDEx-M"]),
        ("http://www.wikidata.org/entity/Q{1} renamed wd:Q{0}", ["CoDEx-M"]),
        ("concept_{0} r concept_{1}", ["NELL995"]),
        ("Q{0} P1 Q{1}000", []),
        ("{0} P1 {1}", []),
    ],
)
def test_find_overlaps_matches_entity_pairs_under_any_namespace_and_relation(template, expected):
    assert find_overlaps(make_graph([template.format(*pair) for pair in PAIRS[:200]])) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("small_sketches")
@pytest.mark.parametrize(("prefix", "caveat_count"), [("Q", 1), ("concept:", 0), ("other", 0)])
def test_caveat_requires_overlap_with_graph_that_model_was_pretrained_on(working_directory, prefix, caveat_count):
    (working_directory / "edges.tsv").write_text(
        "".join(f"{prefix}{head}\tr\t{prefix}{tail}\n" for head, tail in PAIRS)
    )
    config = {"name": "test", "datasets": ["mine"], "graphs": {"mine": {"triples": "edges.tsv"}}}
    run_jobs(config | {"methods": ["instant"], "queries": {"shapes": ["1p"], "valid": 5, "test": 5}})
    dataset = Dataset.read(working_directory / "results/test/mine", {})
    for caveats in (get_method_caveats(dataset)["instant"], get_predictor_caveats(dataset)["paths"]):
        assert [("CoDEx-M" in caveat, "WN18RR" in caveat) for caveat in caveats] == [(True, False)] * caveat_count


def test_shipped_sketches_do_not_match_umls(umls):
    assert find_overlaps(umls) == []


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize(
    ("name", "expected"),
    [("codex-s", "CoDEx-M"), ("fb237_v1", "FB15k-237"), ("WN18RR_v1", "WN18RR"), ("nell_v1", "NELL995")],
)
def test_shipped_sketches_match_subgraphs_of_pretraining_graphs(name, expected):
    assert find_overlaps(openworld.read_graph(name)) == [expected]
