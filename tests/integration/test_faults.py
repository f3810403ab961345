"""Full disks, damaged files, and jobs that cannot fit."""

import contextlib
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.builders import QUICK_CONFIG, find_job, make_plan, run_jobs

import openworld
from openworld.errors import OpenWorldError
from openworld.pipeline.resources import ResourceRequest
from openworld.stages import evaluate

DATASET = Path("results/default/umls")
CONFIG = QUICK_CONFIG | {"methods": ["gqe"], "settings": {"gqe": {"steps": 10}}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("faults")):
        run_jobs(CONFIG)
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))


def read_contents():
    return {path: path.read_bytes() for path in DATASET.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stage", ["train", "evaluate"])
def test_full_disk_gives_short_error_and_keeps_results(project, stage):
    before, plan = read_contents(), make_plan(CONFIG)
    shutil.rmtree((job := find_job(plan, f"{stage} gqe")).directory)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "openworld", "stage", job.to_json(plan.last_edit)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "cannot be written" in done.stderr
    assert "Traceback" not in done.stderr
    assert not job.marker.exists()
    assert read_contents() == before


def test_running_out_of_memory_in_evaluation_leaves_model(project, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(evaluate, "evaluate_queries", raise_memory_error)
    changed = CONFIG | {"name": "other", "settings": {"gqe": {"steps": 11}}}
    with pytest.raises(MemoryError):
        run_jobs(changed)
    assert find_job(make_plan(changed), "train gqe").marker.exists()
    assert len(openworld.load("results/other/umls").ask("?y : causes(virus, ?y)")) == 10


@pytest.mark.parametrize("name", ["graph/triples.parquet", "gqe/seed0/weights.safetensors", "gqe/seed0/settings.json"])
def test_corrupt_file_is_reported_and_recomputed(finished, tmp_path, monkeypatch, name):
    subprocess.run(["cp", "-a", finished, tmp_path / "project"], check=True)  # with its links into the store
    monkeypatch.chdir(tmp_path / "project")
    (DATASET / name).chmod(0o644)
    (DATASET / name).write_bytes((DATASET / name).read_bytes()[:-40])
    with pytest.raises(OpenWorldError, match=f"{name} is damaged"):
        openworld.load()
    run_jobs(CONFIG)
    assert len(openworld.load().ask("?y : causes(virus, ?y)")) == 10


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"settings": {"gqe": {"dim": 1_000_000}}}, r"gqe needs about [\d,.]+ GB.*Lower settings\.gqe\.dim"),
        ({"settings": {"gqe": {"batch_size": 10**11}}}, r"Lower settings\.gqe\.batch_size"),
        ({"predictors": {"complex": {"rank": 10**11}}}, r"Lower predictors\.complex\.rank"),
    ],
)
def test_oversized_job_fails_with_estimate_and_setting(project, change, words):
    with pytest.raises(OpenWorldError, match=words):
        run_jobs(CONFIG | change)


def test_resource_requests_scale_with_graph():
    plan = make_plan({"datasets": ["umls", "fb15k237", "drkg", "fb15k237-betae"]})

    def get_requests(title, plan=plan):
        return ResourceRequest(plan, find_job(plan, title))

    small, medium, large = (get_requests(f"train gqe on {name},") for name in ("umls", "fb15k237", "drkg"))
    assert small.memory_mb < medium.memory_mb < large.memory_mb
    assert small.runtime_minutes < medium.runtime_minutes < large.runtime_minutes
    large_plan = make_plan({"datasets": ["fb15k237"]})
    titles = ("train traversal", "train popularity", "read", "train gqe", "evaluate qto", "pretrain complex")
    assert [get_requests(title, large_plan).get_gpu_count() for title in titles] == [0, 0, 0, 1, 1, 1]
    assert get_requests("train gqe", make_plan({"datasets": ["fb15k237"], "device": "cpu"})).get_gpu_count() == 0
    # The official folder's answers unpickle to about 5 GB.
    assert get_requests("sample train queries on fb15k237-betae").memory_mb > 5000 + small.memory_mb
