"""Snakemake's own options and the store's guarantees, through the real workflow."""

import errno
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from helpers.builders import ROOT, invoke_cli, run_cli_subprocess
from helpers.projects import (
    DATASET,
    TINY_CONFIG,
    copy_project,
    list_changed_jobs,
    read_result_ids,
    run_workflow,
    start_workflow,
    wait_until,
    write_project,
)

import openworld
from openworld.artifacts.run_lock import RunLock

PUBLISH = "--until", "publish"
WEIGHTS = DATASET / "gqe/seed0/weights.safetensors"
METRICS = DATASET / "gqe/seed0/metrics.json"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = write_project(tmp_path_factory.mktemp("commands"))
    run_workflow(directory)
    return directory


@pytest.fixture
def project(finished, tmp_path):
    return copy_project(finished, tmp_path / "project")


def read_test_metrics(directory):
    return json.loads((directory / METRICS).read_text())["test"]


def test_forceall_recomputes_every_job_and_keeps_replaced_results_until_prune(finished, project, monkeypatch):
    before, inode = read_result_ids(project), (project / WEIGHTS).stat().st_ino
    run_workflow(project, "--forceall", *PUBLISH)
    assert len(list_changed_jobs(before, read_result_ids(project))) == len(before)
    assert (project / WEIGHTS).stat().st_ino != inode
    assert read_test_metrics(project) == read_test_metrics(finished)
    (replaced,) = project.glob("results/.store/replaced/train-gqe-*/weights.safetensors")
    assert replaced.stat().st_ino == inode
    monkeypatch.chdir(project)
    assert f"Deleted {len(before)} results" in invoke_cli("prune", "--yes")
    assert not replaced.exists()
    assert not re.findall(r"output: results/\.store", run_workflow(project, "--dry-run"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-R", "evaluate"], ["evaluate/gqe", "evaluate/popularity"]),
        (["--forcerun", WEIGHTS], ["evaluate/gqe", "train/gqe"]),
    ],
)
def test_forced_rule_or_file_is_recomputed_with_its_dependants(project, arguments, expected):
    before = read_result_ids(project)
    run_workflow(project, *PUBLISH, *arguments)
    assert list_changed_jobs(before, read_result_ids(project)) == expected
    (stored,) = project.glob("results/.store/evaluate/gqe-*/metrics.json")
    assert stored.samefile(project / METRICS)


def test_forced_target_outdates_its_dependants_for_next_run(project):
    before = read_result_ids(project)
    run_workflow(project, WEIGHTS, "--force")
    assert list_changed_jobs(before, read_result_ids(project)) == ["train/gqe"]
    run_workflow(project, *PUBLISH)
    assert list_changed_jobs(before, read_result_ids(project)) == ["evaluate/gqe", "train/gqe"]


def test_failed_forced_job_keeps_its_stored_result(project):
    before, content = read_result_ids(project), (project / WEIGHTS).read_bytes()
    (job_directory,) = project.glob("results/.store/train/gqe-*")
    (job_directory / ".staging").write_text("")  # so that the job cannot write its result
    run_workflow(project, *PUBLISH, "--forcerun", WEIGHTS, expected_status=1)
    assert (read_result_ids(project), (project / WEIGHTS).read_bytes()) == (before, content)


def test_published_file_is_target_again_and_follows_config(project):
    original = read_test_metrics(project)
    assert not re.findall(r"^\[\d", run_workflow(project, METRICS), re.M)
    for steps in (11, 10):
        write_project(project, settings={"gqe": {"steps": steps, "dim": 8}})
        run_workflow(project, METRICS)
        assert (read_test_metrics(project) == original) == (steps == 10)


def test_finished_jobs_stay_in_graph_and_summary(project):
    job_count = len(read_result_ids(project))
    views = ["all", "comparison", "publish", "track"]
    assert len(re.findall(r"\[label = ", run_workflow(project, "--dag"))) == job_count + len(views)
    assert {"graph", "queries", "train", "evaluate", *views} <= set(
        re.findall(r'label = "(\w+)"', run_workflow(project, "--rulegraph"))
    )
    rows = re.findall(r"^results/\.store/.*", run_workflow(project, "--summary"), re.M)
    assert [row.split("\t")[-2:] for row in rows] == [["ok", "no update"]] * job_count
    run_workflow(project, "--report", "run.html")
    assert all(job in (project / "run.html").read_text() for job in ("evaluate_predictor", "pretrain"))


def test_deleting_all_output_loses_no_result(project):
    before, metrics = read_result_ids(project), (project / "reports/default/metrics.csv").read_bytes()
    run_workflow(project, "--delete-all-output")
    run_workflow(project, "reports/default/metrics.csv")
    assert (read_result_ids(project), (project / "reports/default/metrics.csv").read_bytes()) == (before, metrics)


USER_SNAKEFILE = """
import openworld, yaml

module openworld:
    snakefile: openworld.SNAKEFILE
    config: yaml.safe_load(open("config.yaml"))

use rule * from openworld as openworld_*

rule paper:
    input: "reports/default/tables/mine-positive-mrr.tex"
    output: "paper.tex"
    shell: "cp {input} {output}"
"""


def test_users_rule_on_report_table_works_without_report_and_follows_config(project):
    shutil.rmtree(project / "reports")
    (project / "Snakefile").write_text(USER_SNAKEFILE)
    for methods in (["popularity", "gqe"], ["popularity"]):
        write_project(project, methods=methods)
        command = [sys.executable, "-m", "snakemake", "--cores", "1", "paper.tex"]
        process = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        assert ("gqe" in (project / "paper.tex").read_text()) == ("gqe" in methods)


def test_preset_is_found_after_equals_sign(tmp_path):
    assert "codex-s" in run_workflow(tmp_path, "--dry-run", "--configfile=codex-s")


def test_second_run_says_that_one_is_in_progress(project):
    write_project(project, settings={"gqe": {"steps": 10**6, "dim": 8}})
    with start_workflow(project) as process:
        try:
            wait_until(lambda: any(project.glob("results/.store/train/*/status.json")))
            output = run_workflow(project, expected_status=1)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert "in progress" in output
    assert "--unlock" not in output


def test_run_lock_uses_process_ids_on_file_system_without_locks(working_directory, monkeypatch):
    def raise_no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    assert RunLock().try_acquire_exclusive()
    RunLock().acquire_shared()
    assert not RunLock().try_acquire_exclusive()
    (record,) = Path("results/.store/.processes").iterdir()
    with subprocess.Popen(["true"]) as ended_process:
        record.rename(record.with_name(record.name.replace(str(os.getpid()), str(ended_process.pid), 1)))
    assert RunLock().try_acquire_exclusive()


def test_copied_results_survive_run_with_fewer_methods(finished, tmp_path):
    write_project(tmp_path, methods=["popularity"])
    shutil.copytree(finished / "results/default", tmp_path / "results/default")
    output = run_workflow(tmp_path, *PUBLISH)
    (archive,) = tmp_path.glob("results/.store/earlier/default-*")
    assert archive.name in output
    question = "?y : CtD(?y, hypertension)"
    expected = openworld.load(finished / DATASET, method="gqe").ask(question)
    pd.testing.assert_frame_equal(openworld.load(archive, method="gqe").ask(question), expected)


def test_modified_result_is_refused_and_recomputed(finished, project):
    assert not (project / METRICS).stat().st_mode & 0o222
    (project / METRICS).chmod(0o644)
    # The size stays the same, so only the digest reveals the edit.
    (project / METRICS).write_text((project / METRICS).read_text().replace('"mrr": 0.', '"mrr": 9.'))
    status, output = run_cli_subprocess("report", cwd=project)
    assert (status, str(METRICS) in output) == (1, True)
    run_workflow(project, *PUBLISH)
    assert read_test_metrics(project) == read_test_metrics(finished)


def test_store_may_be_on_another_file_system(project):
    if not os.access("/dev/shm", os.W_OK) or Path("/dev/shm").stat().st_dev == project.stat().st_dev:
        pytest.skip("needs /dev/shm on a separate file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        shutil.move(project / "results/.store", directory)
        (project / "results/.store").symlink_to(Path(directory, ".store"))
        write_project(project, methods=["gqe"])
        run_workflow(project, *PUBLISH)
    assert (project / WEIGHTS).exists()
    assert not (project / DATASET / "popularity").exists()


def test_new_display_names_retrain_nothing(project):
    before = read_result_ids(project)
    (project / "nodes.tsv").write_text((project / "nodes.tsv").read_text().replace("hypertension", "high pressure"))
    run_workflow(project, *PUBLISH)
    assert list_changed_jobs(before, read_result_ids(project)) == ["names/graph"]
    assert "high pressure" in set(pd.read_parquet(project / DATASET / "graph/entities.parquet").name)


PLUGIN = """
import pathlib, time
import torch
from openworld.methods.base import Method

class Late(Method):
    name = "late"

    @classmethod
    def supports(cls, formula):
        return True

    def fit(self, valid, seed):
        pathlib.Path("started").touch()
        while not pathlib.Path("edited").exists():
            time.sleep(0.05)
        from parts.scale import SCALE

    def score_all(self, batch):
        return torch.zeros(len(batch), self.context.entity_count)
"""


def test_plugin_subpackage_edited_during_job_stores_nothing(project):
    (project / "parts").mkdir()
    for name, text in (("late.py", PLUGIN), ("parts/__init__.py", ""), ("parts/scale.py", "SCALE = 1")):
        (project / name).write_text(text)
    write_project(project, plugins=["late.py"], methods=["late"])
    with start_workflow(project, *PUBLISH) as process:
        try:
            wait_until(lambda: (project / "started").exists() or process.poll() is not None)
            (project / "parts/scale.py").write_text("SCALE = -1")
        finally:
            (project / "edited").touch()
        output = process.communicate()[0]
    assert (process.returncode, "code has changed" in output) == (1, True), output
    assert not [job for job in read_result_ids(project) if "late" in job]


def test_plugin_may_subclass_another_listed_plugin(project):
    shutil.copy(ROOT / "docs/examples/cone.py", project)
    (project / "wide.py").write_text("from cone import ConE\n\nclass Wide(ConE):\n    name = 'wide'\n")
    write_project(project, plugins=["wide.py", "cone.py"], methods=["cone", "wide"])
    assert {"cone", "wide"} == set(re.findall(r"output: results/\.store/train/(\w+)", run_workflow(project, "-n")))


def test_answer_counts_of_two_shapes_with_one_formula_are_separate(project):
    queries = TINY_CONFIG["queries"] | {"define": {"twin": "?y : r1(a1, ?x) & r2(?x, ?y)"}}
    counts = []
    for shapes in (["twin"], ["2p", "twin"]):
        write_project(project, methods=["qto"], settings={"qto": {"tune": False}}, queries=queries | {"shapes": shapes})
        run_workflow(project, *PUBLISH)
        counts.append(json.loads((project / DATASET / "qto/seed0/metrics.json").read_text())["answer_counts"]["twin"])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("template", ["[{}]", "{{<<: [{}]}}"])
@pytest.mark.parametrize("file_name", ["config.yaml", "overlay.yaml"])
def test_nested_yaml_aliases_are_refused(tmp_path, template, file_name):
    levels = [f"a{level}: &a{level} " + template.format(", ".join([f"*a{level - 1}"] * 9)) for level in range(1, 13)]
    (tmp_path / file_name).write_text("\n".join(["a0: &a0 {x: 1}", *levels]))
    arguments = ["--configfile", file_name] if file_name == "overlay.yaml" else []
    assert "100,000" in run_workflow(tmp_path, *arguments, expected_status=1)
