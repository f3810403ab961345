"""Checks the content and the lifecycle of MLflow runs, in a SQLite store."""

import contextlib
import getpass
import json
import shutil
import socket
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers.builders import QUICK_CONFIG, find_job, invoke_cli, make_plan, run_jobs
from helpers.tracking import get_logged_steps, search_runs, write_report_page
from mlflow import MlflowClient

from openworld.errors import DivergenceError, OpenWorldError
from openworld.pipeline.runner import run_job
from openworld.pipeline.summary import iter_summary_lines
from openworld.tracking.live_metrics import LiveMetricsLogger
from openworld.training import model_selection

pytestmark = pytest.mark.slow

SWEEP_CONFIG = QUICK_CONFIG | {
    "methods": ["gqe"],
    "settings": {"gqe": {"steps": 10, "patience": 5, "sweep": {"dim": [8, 16]}}},
}
CONFIG = SWEEP_CONFIG | {"methods": ["gqe", "qto"], "settings": SWEEP_CONFIG["settings"] | {"qto": {"tune": False}}}
TRAVERSAL_CONFIG = QUICK_CONFIG | {"methods": ["traversal"]}
DATASET = Path("results/default/umls")


@pytest.fixture(scope="module")
def tracked_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        run_jobs(CONFIG)
        write_report_page("report")
        invoke_cli("track")
    return directory


@pytest.fixture
def _enter_project(tracked_directory, monkeypatch):
    monkeypatch.chdir(tracked_directory)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tracked_directory}/mlflow.db")


@pytest.fixture
def experiment(tracked_directory, tmp_path, monkeypatch):
    """Enter an empty project, and return the name of its own experiment in the shared store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tracked_directory}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    return tmp_path.name


def read_file(path):
    return json.loads(Path(path).read_text())


@pytest.mark.usefixtures("_enter_project")
def test_trials_are_child_runs_with_their_settings_and_curves():
    (parent,) = search_runs("umls/gqe/seed0")
    trials = read_file(DATASET / "gqe/seed0/settings.json")["sweep"]
    assert len(trials) == 2
    for index, trial in enumerate(trials):
        (run,) = search_runs(f"umls/gqe/seed0/trial{index + 1}")
        assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent.info.run_id)
        assert (run.data.params["dim"], run.data.params["steps"]) == (str(trial["settings"]["dim"]), "10")
        assert run.data.metrics["_valid_mrr/trial"] == trial["validation"]
        assert get_logged_steps(run) == [2, 4, 6, 8, 10]
        assert run.data.metrics["system/process_memory_usage_megabytes"] > 100
    assert len(MlflowClient().search_runs([parent.info.experiment_id], "tags.method = 'gqe'")) == 1


@pytest.mark.usefixtures("_enter_project")
def test_run_has_provenance_predictor_and_system_metrics():
    (run,), (predictor,) = search_runs("umls/qto/seed0"), search_runs("umls/complex/seed0")
    assert (run.info.user_id, run.data.tags["mlflow.source.name"]) == (getpass.getuser(), str(Path.cwd()))
    assert run.data.tags["predictor_run"] == predictor.info.run_id
    assert f"/runs/{predictor.info.run_id})" in run.data.tags["mlflow.note.content"]
    digest = json.loads(pq.read_schema(DATASET / "queries/test.parquet").metadata[b"openworld"])["fingerprint"]
    assert (run.data.params["queries/protocol"], run.data.params["queries/test_digest"]) == ("betae", digest)
    samples = (DATASET / "predictors/complex/seed0/system.jsonl").read_text().splitlines()
    history = MlflowClient().get_metric_history(predictor.info.run_id, "system/system_memory_usage_megabytes")
    assert [point.value for point in history] == [json.loads(line)["system_memory_usage_megabytes"] for line in samples]


@pytest.mark.usefixtures("_enter_project")
def test_summary_metrics_sort_first_and_are_columns_of_linked_view():
    (run,) = search_runs("umls/qto/seed0")
    stored = read_file(DATASET / "qto/seed0/metrics.json")
    expected = {
        f"_{split}_mrr/{shape}": stored[split][shape]["mrr"] for split in ("test", "valid") for shape in stored["test"]
    }
    assert dict(sorted(run.data.metrics.items())[:6]) == expected
    share_key = list(iter_summary_lines(make_plan(CONFIG).record))[-1].partition("viewStateShareKey=")[2]
    view = json.loads(MlflowClient().get_experiment_by_name("default").tags[f"mlflow.sharedViewState.{share_key}"])
    assert "metrics.`_test_mrr/2in`" in view["selectedColumns"]
    listed_runs = MlflowClient().search_runs(
        [run.info.experiment_id], view["searchFilter"], order_by=[f"{view['orderByKey']} DESC"]
    )
    assert [run.info.run_name for run in listed_runs[:2]] == ["umls/qto/seed0", "umls/gqe/seed0"]


@pytest.mark.usefixtures("_enter_project")
def test_second_sync_changes_nothing_and_report_is_stored_once():
    def take_snapshot():
        return [run.to_dictionary() for run in search_runs()], {
            path: path.stat().st_ctime_ns for path in Path("mlruns/1").rglob("*")
        }

    snapshot = take_snapshot()
    assert invoke_cli("track") == "default: 3 runs\n"
    assert take_snapshot() == snapshot
    assert len(list(Path("mlruns/1").rglob("index.html"))) == 1


def test_finished_trial_is_logged_live_and_interrupted_trial_is_killed(experiment, monkeypatch):
    live_logger, write_json = LiveMetricsLogger(make_plan(SWEEP_CONFIG).record), model_selection.write_json

    def write_and_interrupt(path, record):
        write_json(path, record)
        if record["settings"].get("dim") == 16:
            live_logger.poll()
            raise KeyboardInterrupt

    def get_states():
        runs = (run for run in search_runs(experiment=experiment) if "gqe" in run.info.run_name)
        return sorted(
            (run.info.run_name.rpartition("/")[2], run.info.status, len(get_logged_steps(run))) for run in runs
        )

    with monkeypatch.context() as training_patch:
        training_patch.setattr(model_selection, "write_json", write_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_jobs(SWEEP_CONFIG)
    live_logger.finish()
    assert get_states() == [("seed0", "KILLED", 0), ("trial1", "FINISHED", 5), ("trial2", "KILLED", 1)]
    run_jobs(SWEEP_CONFIG)
    invoke_cli("track")
    live_logger.poll()  # a late poll must not open the completed runs again
    assert get_states() == [(name, "FINISHED", 5) for name in ("seed0", "trial1", "trial2")]


def test_diverged_trial_of_search_fails_and_later_trial_keeps_its_number(experiment, monkeypatch):
    search = {"trials": 3, "space": {"learning_rate": {"low": 0.001, "high": 0.01}}}
    config = SWEEP_CONFIG | {"settings": {"gqe": {"steps": 5, "search": search}}}
    live_logger, write_json = LiveMetricsLogger(make_plan(config).record), model_selection.write_json

    def write_and_diverge(path, record):
        write_json(path, record)
        if [curve["trial"] for curve in live_logger.curves.get(f"train/{path.parent.name}", ())] == [0]:
            live_logger.poll()
            raise DivergenceError("gqe diverged.")

    monkeypatch.setattr(model_selection, "write_json", write_and_diverge)
    run_jobs(config)
    invoke_cli("track")
    runs = {run.data.tags["trial"]: run for run in search_runs(experiment=experiment) if "trial" in run.data.tags}
    assert {number: run.info.status for number, run in runs.items()} == {
        "1": "FAILED",
        "2": "FINISHED",
        "3": "FINISHED",
    }
    assert [float(runs[number].data.params["learning_rate"]) for number in "23"] == [
        trial["settings"]["learning_rate"] for trial in read_file(DATASET / "gqe/seed0/settings.json")["sweep"]
    ]


def test_forced_job_is_logged_live_in_new_run(experiment, monkeypatch):
    plan = run_jobs(SWEEP_CONFIG | {"settings": {"gqe": {"steps": 5}}})
    invoke_cli("track")
    live_logger, write_json = LiveMetricsLogger(plan.record), model_selection.write_json

    def write_and_poll(path, record):
        write_json(path, record)
        if len(record["history"]) == 2:
            live_logger.poll()

    monkeypatch.setattr(model_selection, "write_json", write_and_poll)
    job = json.loads(find_job(plan, "train gqe").to_json(plan.last_edit))
    run_job(json.dumps(job | {"planned": job["planned"] | {"forced_by": "test"}}))
    runs = search_runs("umls/gqe/seed0", experiment)
    assert [(run.info.status, get_logged_steps(run)) for run in runs] == [
        ("RUNNING", [1, 2]),
        ("FINISHED", [1, 2, 3, 4, 5]),
    ]


def test_replaced_run_is_marked_with_its_trials_and_model_until_config_is_reverted(experiment):
    def track(config):
        run_jobs(config)
        invoke_cli("track")
        runs = search_runs(experiment=experiment)
        models = MlflowClient().search_logged_models([runs[0].info.experiment_id])
        current_runs = [run for run in runs if run.data.tags["superseded"] == "false" and "gqe" in run.info.run_name]
        (model,) = (model for model in models if model.tags["superseded"] == "false")
        assert {run.data.tags.get("superseded_by") for run in runs} <= {None, model.source_run_id}
        return len(runs), [run.data.params["steps"] for run in current_runs], model.params["steps"]

    run_count, *first_state = track(SWEEP_CONFIG)
    assert first_state == [["10"] * 3, "10"]
    assert track(SWEEP_CONFIG | {"settings": {"gqe": {"steps": 5}}}) == (run_count + 1, ["5"], "5")
    assert track(SWEEP_CONFIG) == (run_count + 1, *first_state)


def test_recomputed_result_with_same_fingerprint_supersedes_its_run(experiment):
    for _ in range(2):
        shutil.rmtree("results", ignore_errors=True)
        run_jobs(TRAVERSAL_CONFIG)
        invoke_cli("track")
        # A run is superseded even if the user has deleted its model.
        model_output = search_runs("umls/traversal/seed0", experiment)[0].outputs.model_outputs[0]
        MlflowClient().delete_logged_model(model_output.model_id)
    new_run, old_run = search_runs("umls/traversal/seed0", experiment)
    assert new_run.data.tags["openworld.model"] == old_run.data.tags["openworld.model"]
    assert (new_run.data.tags["superseded"], old_run.data.tags["superseded_by"]) == ("false", new_run.info.run_id)


def test_deleted_run_and_experiment_stay_deleted(experiment):
    plan, client = run_jobs(TRAVERSAL_CONFIG), MlflowClient()
    invoke_cli("track")
    (run,) = search_runs("umls/traversal/seed0", experiment)
    client.delete_run(run.info.run_id)
    invoke_cli("track")
    assert search_runs("umls/traversal/seed0", experiment) == []
    client.delete_experiment(run.info.experiment_id)
    assert invoke_cli("track") == "default: 0 runs\n"
    assert client.get_experiment_by_name(experiment).lifecycle_stage == "deleted"
    assert not any("/#/experiments" in line for line in iter_summary_lines(plan.record))


def test_setting_that_changes_after_training_replaces_live_run(experiment, monkeypatch):
    config = SWEEP_CONFIG | {"settings": {"gqe": {"steps": 5}}}
    live_logger, write_json = LiveMetricsLogger(make_plan(config).record), model_selection.write_json

    def write_other_settings(path, record):
        write_json(path, record | {"settings": record["settings"] | {"steps": 0}})
        live_logger.poll()

    monkeypatch.setattr(model_selection, "write_json", write_other_settings)
    run_jobs(config)
    invoke_cli("track")
    (run,) = search_runs("umls/gqe/seed0", experiment)
    assert (run.data.params["steps"], get_logged_steps(run)) == ("5", [1, 2, 3, 4, 5])


@pytest.mark.usefixtures("_enter_project")
def test_missing_database_driver_is_named_without_password(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg2://user:secret@{address}/mlflow")
        with pytest.raises(OpenWorldError, match="psycopg2") as error_info:
            invoke_cli("track")
    assert "secret" not in str(error_info.value)
