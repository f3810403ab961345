"""Sampled queries do not depend on the process that samples them."""

import json
import os

import numpy as np
from helpers.builders import ROOT, run_cli_subprocess

from openworld.logic.shapes import SHAPES
from openworld.utils.serialization import read_table


def test_results_do_not_depend_on_cores_hash_seed_or_row_order(tmp_path):
    rows = (ROOT / "data" / "umls" / "all.tsv").read_text().splitlines()
    for run in (1, 2):
        directory = tmp_path / str(run)
        directory.mkdir()
        (directory / "edges.tsv").write_text("\n".join(np.random.default_rng(run).permutation(rows)))
        env = {**os.environ, "PYTHONHASHSEED": str(run), "OMP_NUM_THREADS": str(run**2)}
        shapes = {
            "stage": "queries",
            "output": "queries",
            "graph": "graph",
            "shapes": list(SHAPES.items()),
            "counts": 60,
        }
        for job in (
            {"stage": "graph", "output": "graph", "source": {"triples": "edges.tsv"}},
            shapes | {"split": "train"},
            shapes | {"split": "test"},
        ):
            assert run_cli_subprocess("stage", json.dumps(job), cwd=directory, env=env)[0] == 0
    files = sorted(path.relative_to(tmp_path / "1") for path in (tmp_path / "1").rglob("*.parquet"))
    assert len(files) == 5
    for file in files:
        (first, stamp), (second, other) = (read_table(tmp_path / run / file) for run in "12")
        assert first.equals(second)
        assert stamp | {"notes": None} == other | {"notes": None}  # the notes quote the file's first rows
