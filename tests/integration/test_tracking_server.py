"""Tracks to a real `mlflow server` with proxied artifacts, and loads the logged models without results/."""

import contextlib
import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from helpers.builders import QUICK_CONFIG, ROOT, invoke_cli, make_plan, run_jobs
from helpers.tracking import TrackingServer, get_logged_steps, search_runs, write_report_page
from mlflow import MlflowClient

import openworld
from openworld.errors import OpenWorldError
from openworld.tracking.live_metrics import LiveMetricsLogger
from openworld.training import model_selection

pytestmark = pytest.mark.slow

PLUGIN = """
from pathlib import Path

from openworld.methods.popularity.model import Popularity
from openworld.methods.popularity.settings import PopularitySettings

Path("imported").touch()


class Custom(Popularity):
    name = "custom"
    settings_type = PopularitySettings
"""
CONFIG = QUICK_CONFIG | {
    "methods": ["gqe", "qto", "custom"],
    "plugins": ["custom.py"],
    "refit": True,
    "settings": {"gqe": {"steps": 10}, "qto": {"tune": False}},
}
QUERIES = ["?y : causes(virus, ?y)", "?y : causes(bacterium, ?x) & affects(?x, ?y)"]


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """Run an experiment whose server is killed at gqe's second validation, and restarted at its fourth."""
    server, project = TrackingServer(tmp_path_factory.mktemp("server")), tmp_path_factory.mktemp("project")
    polled_steps, write_json = [], model_selection.write_json

    def write_and_poll(path, record):
        write_json(path, record)
        if "gqe" in path.parent.name:
            {2: server.kill, 4: server.start}.get(len(record["history"]), lambda: None)()
            try:
                live_logger.poll()
                polled_steps.append(get_logged_steps(*search_runs("umls/gqe/seed0")))
            except OpenWorldError:
                polled_steps.append(None)

    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.ExitStack() as stack:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        stack.callback(server.kill)
        server.start()
        with contextlib.chdir(project), monkeypatch.context() as training_patch:
            Path("custom.py").write_text(PLUGIN)
            live_logger = LiveMetricsLogger(make_plan(CONFIG).record)
            training_patch.setattr(model_selection, "write_json", write_and_poll)
            run_jobs(CONFIG)
            write_report_page("first project")
            invoke_cli("track")
        runs = {run.info.run_name: run for run in search_runs()}
        yield SimpleNamespace(project=project, server=server, polled_steps=polled_steps, runs=runs)


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


def get_model_uri(tracked, label):
    return tracked.runs[f"umls/{label}/seed0"].data.tags["model_uri"]


def ask(model, *options, query=QUERIES[0]):
    rows = json.loads(invoke_cli("ask", query, "--model", model, "--json", *options))
    return [(row["key"], row["score"], row["known"]) for row in rows]


def ask_results(tracked, label, *options, query=QUERIES[0]):
    return ask(tracked.project / "results/default/umls", "--method", label, *options, query=query)


def list_answers(table):
    return list(table[["key", "score", "known"]].itertuples(index=False, name=None))


def test_curve_catches_up_in_same_run_after_restart(tracked):
    assert tracked.polled_steps == [[2], None, None, [2, 4, 6, 8], [2, 4, 6, 8, 10]]
    run = tracked.runs["umls/gqe/seed0"]
    assert (run.info.status, get_logged_steps(run)) == ("FINISHED", [2, 4, 6, 8, 10])
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    assert not (tracked.project / "mlruns").exists()


def test_each_method_has_one_ready_model_with_summary_metrics(tracked):
    models = MlflowClient().search_logged_models([tracked.runs["default/report"].info.experiment_id])
    assert sorted((model.tags["method"], model.status) for model in models) == [
        (label, "READY") for label in ("custom", "gqe", "qto")
    ]
    for model in models:
        run = tracked.runs[f"umls/{model.tags['method']}/seed0"]
        assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
        assert {metric.key: metric.value for metric in model.metrics}["_test_mrr/2p"] == run.data.metrics["test/2p/mrr"]
        assert get_logged_steps(run, "_test_mrr/2p") == [0]


@pytest.mark.parametrize("label", ["gqe", "qto"])
def test_pyfunc_model_gives_scores_of_ask(tracked, label):
    model = mlflow.pyfunc.load_model(get_model_uri(tracked, label))
    table = model.predict(pd.DataFrame({"query": QUERIES}), params={"top": 20, "new": True})
    assert list(table) == model.metadata.get_output_schema().input_names()
    for query in QUERIES:
        expected = ask_results(tracked, label, "--top", 20, "--new", query=query)
        assert len({score for _, score, _ in expected}) > 1
        assert list_answers(table[table["query"] == query]) == expected
    example_answers = model.predict(model.input_example)
    assert (len(example_answers), example_answers.known[0]) == (10, True)
    with pytest.raises(OpenWorldError):
        model.predict(pd.DataFrame({"query": [QUERIES[0], None]}))


def test_ask_takes_model_uri_run_uri_and_model_directory(tracked):
    run_id, expected = tracked.runs["umls/qto/seed0"].info.run_id, ask_results(tracked, "qto", "--new")
    directory = mlflow.artifacts.download_artifacts(f"runs:/{run_id}/model", dst_path="download")
    artifact_path = f"{tracked.runs['umls/qto/seed0'].info.artifact_uri}/model"
    for model in (get_model_uri(tracked, "qto"), f"runs:/{run_id}/model", f"runs:/{run_id}", directory, artifact_path):
        assert ask(model, "--new") == expected
    assert list_answers(openworld.load(f"runs:/{run_id}/model").ask(QUERIES[0], new=True)) == expected
    assert len(list(Path(".cache").rglob("model-*"))) == 1


def test_registered_alias_is_resolved_in_every_call(tracked):
    for label in ("gqe", "qto"):
        version = mlflow.register_model(get_model_uri(tracked, label), "answers").version
        MlflowClient().set_registered_model_alias("answers", "champion", version)
        assert ask("models:/answers@champion", "--new") == ask_results(tracked, label, "--new")
    assert ask("models:/answers/1", "--new") == ask_results(tracked, "gqe", "--new")


def test_plugin_is_imported_only_if_named(tracked):
    uri = get_model_uri(tracked, "custom")
    shutil.copyfile(tracked.project / "custom.py", "custom.py")  # the path that the model's record names
    for load_model in (ask, mlflow.pyfunc.load_model):
        with pytest.raises(OpenWorldError, match=r"custom\.py"):
            load_model(uri)
    assert not Path("imported").exists()
    model = mlflow.pyfunc.load_model(uri, model_config={"plugin": "custom.py"})
    assert Path("imported").exists()
    assert list_answers(model.predict({"query": QUERIES[:1]})) == ask(uri, "--plugin", "custom.py")


@pytest.mark.parametrize(
    "uri", ["models:/absent/1", "models:/m-absent", "models:/", "runs:/", "runs:/absent/model", "runs:/{id}/model"]
)
def test_uri_without_model_is_rejected(tracked, uri):
    with pytest.raises(OpenWorldError):
        openworld.load(uri.format(id=tracked.runs["umls/complex/seed0"].info.run_id))


def test_model_uri_creates_no_store(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(OpenWorldError, match="MLFLOW_TRACKING_URI"):
        openworld.load("models:/answers/1")
    assert not Path("mlflow.db").exists()


def test_interrupted_upload_resumes_in_same_model(tracked, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "interrupted")
    run_jobs(QUICK_CONFIG | {"methods": ["traversal"]})

    def raise_connection_error(*arguments):
        raise ConnectionError

    with monkeypatch.context() as upload_patch:
        upload_patch.setattr(MlflowClient, "log_model_artifacts", raise_connection_error)
        invoke_cli("track")
    (run,) = search_runs("umls/traversal/seed0", "interrupted")
    assert "model_uri" not in run.data.tags
    invoke_cli("track")
    (model,) = MlflowClient().search_logged_models([run.info.experiment_id])
    assert ask(model.model_uri) == ask("results")


def test_copy_of_project_keeps_separate_runs_and_report(tracked):
    with contextlib.chdir(shutil.copytree(tracked.project, "copy")):
        write_report_page("second project")
        invoke_cli("track")
        write_report_page("second project, revised", table="second.csv")
        invoke_cli("track")
    tables = {
        Path(run.data.tags["mlflow.source.name"]).name: {
            path.name: path.read_text()
            for path in Path(MlflowClient().download_artifacts(run.info.run_id, "report")).glob("tables/*")
        }
        for run in search_runs("default/report")
    }
    assert tables == {
        tracked.project.name: {"first.csv": "first project"},
        "copy": {"second.csv": "second project, revised"},
    }
    assert [run.data.tags["superseded"] for run in search_runs("umls/gqe/seed0")] == ["false", "false"]


def test_guide_loads_registers_and_asks_model(tracked):
    section = (ROOT / "docs/guides/mlflow.md").read_text().partition("## Models")[2].partition("\n## ")[0]
    variables = {}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], variables)
    assert list_answers(variables["answers"]) == ask_results(tracked, "qto", "--top", 5, "--new")
    _, *arguments = shlex.split(re.search(r"```sh\n(.*?)```", section, re.S)[1])
    assert json.loads(invoke_cli(*arguments, "--json"))[0]["key"] == ask_results(tracked, "qto")[0][0]
