"""A tiny project that runs through the real workflow."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import yaml

from helpers.builders import make_drug_graph, run_cli_subprocess

DATASET = Path("results/default/mine")
TINY_CONFIG = {
    "graphs": {"mine": {"triples": "edges.tsv", "names": "nodes.tsv"}},
    "methods": ["popularity", "gqe"],
    "queries": {
        "shapes": ["1p", "2p"],
        "train_shapes": ["1p", "2p"],
        "train": 200,
        "valid": 20,
        "test": 20,
        "tune": 10,
    },
    "predictors": {"complex": {"rank": 8, "epochs": 3, "n3": 0.01}},
    "settings": {"gqe": {"steps": 10, "dim": 8}},
    "refit": False,
}


def write_project(directory, **changes):
    """Write the drug graph unless it is there, and a config.yaml with `changes` to `TINY_CONFIG`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in zip(("edges.tsv", "nodes.tsv"), make_drug_graph(), strict=True):
        if not (directory / name).exists():
            (directory / name).write_text(text)
    (directory / "config.yaml").write_text(yaml.safe_dump(TINY_CONFIG | changes))
    return directory


def copy_project(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)  # with its hard links
    return target


def run_workflow(directory, *arguments, expected_status=0, env=None):
    """Return the output of `openworld run`."""
    status, output = run_cli_subprocess("run", *arguments, cwd=directory, env=env)
    assert status == expected_status, output
    assert "Traceback" not in output, output
    return output


def start_workflow(directory, *arguments, env=None):
    """Start `openworld run` in a new process group, with its output in a pipe."""
    return subprocess.Popen(
        [sys.executable, "-m", "openworld", "run", *arguments],
        cwd=directory,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_result_ids(directory):
    """Return the id of each finished result, keyed as in "train/gqe-seed0-<fingerprint>"."""
    manifests = (directory / "results/.store").glob("*/*/finished.json")
    return {
        "/".join(path.parts[-3:-1]): json.loads(path.read_text())["result"]
        for path in manifests
        if path.parts[-3] != "replaced"
    }


def list_changed_jobs(before, after):
    """Return the jobs whose result ids differ, without their seeds and fingerprints, as in "train/gqe"."""
    return sorted(re.sub(r"(-seed\d+)?-\w+$", "", job) for job in after if before.get(job) != after[job])
