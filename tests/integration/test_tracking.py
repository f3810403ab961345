import contextlib
import json
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest
from helpers.builders import QUICK_CONFIG, invoke_cli, make_plan, run_cli_subprocess, run_jobs
from helpers.tracking import get_logged_steps, search_runs
from mlflow import MlflowClient

from openworld.tracking.live_metrics import LiveMetricsLogger
from openworld.training import model_selection

CONFIG = QUICK_CONFIG | {"methods": ["gqe"], "settings": {"gqe": {"steps": 10}}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("tracking")):
        run_jobs(CONFIG | {"seeds": [0, 1, 2, 3]})
    return directory


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/project/mlflow.db")
    return tmp_path / "project"


def test_eight_processes_on_empty_store_leave_one_experiment_and_eight_finished_runs(project):
    processes = [subprocess.Popen([sys.executable, "-m", "openworld", "track"]) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert sorted(experiment.name for experiment in MlflowClient().search_experiments()) == ["Default", "default"]
    assert [run.info.status for run in search_runs()] == ["FINISHED"] * 8
    (run,) = search_runs("umls/gqe/seed2")
    stored = json.loads((project / "results/default/umls/gqe/seed2/metrics.json").read_text())
    assert run.data.metrics["test/2p/hits_at_3"] == stored["test"]["2p"]["hits_at_3"]
    assert run.data.tags.items() >= {"dataset": "umls", "method": "gqe", "seed": "2"}.items()
    assert (run.data.params["steps"], get_logged_steps(run)) == ("10", [2, 4, 6, 8, 10])
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.tags["graph"]


def test_curves_grow_in_one_run_across_crash_and_new_settings_make_new_run(project, monkeypatch):
    invoke_cli("track")
    changed = CONFIG | {"settings": {"gqe": {"steps": 15}}}
    follower, write, seen = LiveMetricsLogger(make_plan(changed).record), model_selection.write_json, []

    def write_and_follow(path, record):
        write(path, record)
        if path.name == "progress.json" and "gqe" in path.parent.name:
            follower.poll()
            (live,) = (run for run in search_runs("umls/gqe/seed0") if run.info.status == "RUNNING")
            seen.append(get_logged_steps(live))
            if len(seen) == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(model_selection, "write_json", write_and_follow)
    with pytest.raises(KeyboardInterrupt):
        run_jobs(changed)
    follower.finish()
    assert sorted(run.info.status for run in search_runs("umls/gqe/seed0")) == ["FINISHED", "KILLED"]
    run_jobs(changed)
    invoke_cli("track")
    assert seen == [list(range(3, end + 1, 3)) for end in (3, 6, 9, 12, 15)]
    assert sorted(
        (run.data.params["steps"], run.info.status, len(get_logged_steps(run))) for run in search_runs("umls/gqe/seed0")
    ) == [
        ("10", "FINISHED", 5),
        ("15", "FINISHED", 5),
    ]


def test_sigkill_during_store_creation_leaves_no_partial_store(project):
    # The process kills itself at the third CREATE TABLE, so the kill always lands during the store's creation.
    script = """
import itertools, os, signal, sqlalchemy
from openworld.cli import main

counter = itertools.count(1)

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
def kill_process(connection, cursor, statement, *arguments):
    if "CREATE TABLE" in statement and next(counter) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

main()
"""
    assert subprocess.run([sys.executable, "-c", script, "track"], check=False).returncode == -signal.SIGKILL
    assert any(project.glob(".mlflow.db.*"))
    assert not (project / "mlflow.db").exists()
    invoke_cli("track")
    assert len(search_runs()) == 8


def test_mlflow_outage_gives_short_error_and_keeps_results(project, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        status, printed = run_cli_subprocess("track")
    assert status == 1
    assert printed.startswith("Error: MLflow failed, but the results are safe on disk.")


def test_missing_artifact_library_skips_only_report_upload(project, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "boto3", None)  # so that nothing is contacted, even where it is installed
    MlflowClient().create_experiment("default", artifact_location="s3://absent/artifacts")
    invoke_cli("report")
    assert invoke_cli("track") == "default: 8 runs\n"
    assert "MLflow has the runs, but not the report" in caplog.text


def test_older_store_gets_command_that_upgrades_it(project):
    assert run_cli_subprocess("track")[0] == 0
    with contextlib.closing(sqlite3.connect("mlflow.db")) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'acf3f17fdcc7'")
    status, printed = run_cli_subprocess("track")
    assert status == 1
    assert f"run `mlflow db upgrade sqlite:///{project}/mlflow.db`" in printed
