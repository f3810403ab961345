"""Sampling and evaluation give the same results as one job, or as a job for each shape."""

import contextlib
from pathlib import Path

import pandas as pd
import pytest
from helpers.builders import QUICK_CALIBRATED, QUICK_CONFIG, make_drug_graph, make_plan, run_jobs

from openworld.errors import OpenWorldError
from openworld.utils.serialization import read_json, read_table_metadata

DATASET = Path("results/default/mine")
METHODS = ["gqe", "calibrated"]
MEASURED = ("queries_per_second", "queries_per_cpu_second", "peak_memory_mb")


def make_config(**queries):
    """gqe answers neither 2in nor 2nm, and the graph has no 2nm."""
    shapes = {"shapes": ["2p", "1p", "2nm", "2in", "ip"], "train_shapes": ["1p", "2p"]}
    return QUICK_CONFIG | {
        "graphs": {"mine": {"triples": "edges.tsv"}},
        "methods": METHODS,
        "queries": QUICK_CONFIG["queries"] | shapes | {"valid": 5, "test": 5} | queries,
        "settings": {"gqe": {"steps": 10, "dim": 8}, "calibrated": QUICK_CALIBRATED},
        "refit": False,
    }


def run_in(directory, make_config):
    directory.mkdir(exist_ok=True)
    with contextlib.chdir(directory):
        Path("edges.tsv").write_text(make_drug_graph()[0])
        return run_jobs(make_config)


@pytest.mark.parametrize("queries", [{}, {"protocol": "balanced", "shapes": ["2p", "1p", "2in"]}])
def test_results_do_not_depend_on_split(tmp_path, queries):
    directories = tmp_path / "whole", tmp_path / "split"
    whole, split = (
        run_in(directories[0], make_config(**queries)),
        run_in(directories[1], make_config(**queries) | {"jobs_by_shape": True}),
    )
    assert [job.key for job in whole.list_published_jobs()] == [job.key for job in split.list_published_jobs()]
    assert any(job.title == "evaluate calibrated on mine, seed 0, 2p" for job in split.jobs.values())
    assert any(job.title == "sample test queries on mine, 2p" for job in split.jobs.values())
    tables = [
        *(f"queries/{name}" for name in ("train", "valid", "test")),
        *(f"{method}/seed0/ranks" for method in METHODS),
    ]
    for name in tables:
        paths = [directory / DATASET / f"{name}.parquet" for directory in directories]
        pd.testing.assert_frame_equal(*map(pd.read_parquet, paths))
        assert read_table_metadata(paths[0]) == read_table_metadata(paths[1])
    for label in METHODS:
        one, other = (read_json(directory / DATASET / label / "seed0/metrics.json") for directory in directories)
        assert all(other[key] for key in MEASURED)
        assert one | dict.fromkeys(MEASURED) == other | dict.fromkeys(MEASURED)


def test_no_query_of_any_shape_is_still_error(tmp_path):
    shapes = {"shapes": ["2nm", "3cm"]}
    with pytest.raises(OpenWorldError, match="no valid query of the shapes 2nm, 3cm"):
        run_in(tmp_path, make_config(**shapes) | {"jobs_by_shape": True, "methods": ["popularity"]})


def test_join_job_requests_no_gpu():
    plan = make_plan({"methods": ["gqe"], "device": "cuda", "jobs_by_shape": True})
    (joining,) = (job for job in plan.list_published_jobs() if job.stage == "evaluate")
    assert joining.placement["device"] == "cpu"
    assert {job.placement["device"] for job in joining.parts} == {"cuda"}
