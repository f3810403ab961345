"""Finished work is never lost or repeated, and what a directory shows is always one consistent set."""

import contextlib
import json
import logging
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers.builders import QUICK_CONFIG, invoke_cli, make_drug_graph, make_plan, run_jobs

import openworld
from openworld.artifacts import store
from openworld.artifacts.loading import Results
from openworld.artifacts.models import find_models
from openworld.artifacts.run_lock import RunLock
from openworld.errors import OpenWorldError
from openworld.training.step import TrainingStep
from openworld.utils.serialization import read_json

DATASET = Path("results/default/mine")
QUESTION = "?y : CtD(?y, hypertension)"
CONFIG = QUICK_CONFIG | {
    "graphs": {"mine": {"triples": "edges.tsv", "names": "nodes.tsv"}},
    "methods": ["gqe", "qto"],
    "settings": {"gqe": {"steps": 10, "dim": 8}, "qto": {"tune": False}},
    "refit": False,
}


def run(**changes):
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG | changes))
    return run_jobs(Path("config.yaml"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("results")):
        for name, text in zip(("edges.tsv", "nodes.tsv"), make_drug_graph(), strict=True):
            Path(name).write_text(text)
        run()
    return directory


@pytest.fixture(autouse=True)
def project(finished, tmp_path, monkeypatch):
    subprocess.run(["cp", "-a", finished, tmp_path / "project"], check=True)  # with its hard links
    monkeypatch.chdir(tmp_path / "project")


def read_contents(directory=DATASET):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "published.json"
    }


def list_finished_jobs():
    return {path: path.stat().st_mtime_ns for path in store.STORE.glob("*/*/finished.json")}


def ask_question(caplog, **options):
    """The answers, and the warnings that came with them."""
    caplog.clear()
    answers = openworld.load(**options).ask(QUESTION, top=20)[["key", "score"]].to_numpy().tolist()
    return answers, [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_invalid_edge_file_keeps_results_and_warns(caplog):
    before, jobs, (answers, warnings), text = (
        read_contents(),
        list_finished_jobs(),
        ask_question(caplog),
        Path("edges.tsv").read_text(),
    )
    assert not warnings
    Path("edges.tsv").write_text(text + "Gene::1\tCbG\n")
    stale = "edges.tsv has changed since these results were made. Run the workflow again."
    assert ask_question(caplog) == (answers, [stale])
    with pytest.raises(OpenWorldError, match=r"edges\.tsv"):
        run()
    assert read_contents() == before
    assert ask_question(caplog) == (answers, [stale])
    assert invoke_cli("report").splitlines() == [f"mine: {stale}", "reports/default/index.html"]
    assert set(pd.read_csv("reports/default/metrics.csv").method) == {"gqe", "qto"}
    assert stale in Path("reports/default/index.html").read_text()
    invoke_cli("export", DATASET, "copy")
    assert stale in caplog.text

    Path("edges.tsv").write_text(text)
    run()
    assert (list_finished_jobs(), read_contents(), ask_question(caplog)) == (jobs, before, (answers, []))


def test_interrupted_change_keeps_weights_and_going_back_recomputes_nothing(monkeypatch, caplog):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    before, jobs, (answers, _) = read_contents(), list_finished_jobs(), ask_question(caplog, method="qto")
    monkeypatch.setattr(TrainingStep, "run", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(predictors={"complex": {"rank": 16, "epochs": 11, "n3": 0.01}})
    assert read_contents() == before
    meanwhile, (warning,) = ask_question(caplog, method="qto")
    assert meanwhile == answers
    assert "did not finish" in warning
    run()
    assert (list_finished_jobs(), read_contents(), ask_question(caplog, method="qto")) == (jobs, before, (answers, []))


def test_interrupted_run_on_new_graph_leaves_last_complete_set(monkeypatch):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    before = read_contents()
    monkeypatch.setattr("openworld.methods.qto.model.QTO.fit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(split={"seed": 1})
    assert read_contents() == before


def test_failed_method_does_not_block_others_and_is_reported():
    wild = {"steps": 10, "learning_rate": 1e30, "network_learning_rate": 1e30}
    with pytest.raises(OpenWorldError, match="diverged"):
        run(methods=["qto", "gqe"], split={"seed": 1}, settings=CONFIG["settings"] | {"gqe": wild})
    assert not (DATASET / "gqe").exists()  # its earlier model is of another split
    assert invoke_cli("report").startswith("mine: gqe, seed 0: not trained. gqe diverged")
    assert set(pd.read_csv("reports/default/metrics.csv").method) == {"qto"}


def test_only_currently_configured_models_are_used(caplog):
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG) + "# a remark\n")
    assert not ask_question(caplog)[1]
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG | {"seeds": [1]}))
    assert ask_question(caplog)[1][0].startswith("The config (config.yaml) has changed")
    run(seeds=[2, 1], methods=["gqe"])
    assert [model.directory for model in find_models(None)[1]] == [DATASET / "gqe/seed2"]
    assert not (DATASET / "gqe/seed0").exists()
    invoke_cli("export", DATASET, "copy")
    assert [path.parent.as_posix() for path in Path("copy").glob("*/seed*/weights.*")] == ["copy/gqe/seed2"]
    with pytest.raises(OpenWorldError, match="has no trained 'qto'"):
        openworld.load(method="qto")


@pytest.mark.parametrize("directory", ["gqe", "gqe/seed0"])
def test_methods_directory_and_another_methods_name_are_rejected(directory):
    with pytest.raises(OpenWorldError, match="holds gqe, not qto"):
        openworld.load(DATASET / directory, method="qto")


def test_second_experiment_shares_every_job_and_copy_of_its_directory_is_whole(tmp_path, caplog):
    jobs, (answers, _) = list_finished_jobs(), ask_question(caplog)
    run(name="second", device="cpu")
    assert list_finished_jobs() == jobs
    shutil.copytree("results/second", tmp_path / "elsewhere")
    shutil.rmtree("results")
    assert ask_question(caplog, folder=tmp_path / "elsewhere") == (answers, [])


def test_users_own_files_stay_in_directory():
    (DATASET / "gqe/notes.txt").write_text("mine")
    run(methods=["qto"])
    assert [path.name for path in (DATASET / "gqe").iterdir()] == ["notes.txt"]


def test_each_trial_is_job_and_one_winner_serves_all_seeds():
    settings = {"gqe": {"steps": 10, "sweep": {"dim": [1, 16, 2]}}, "qto": {}}
    plan = run(seeds=[0, 1, 2], settings=settings, predictors={"complex": {"rank": 8, "epochs": 3}})
    trials = [job for job in plan.list_required_jobs() if job.stage == "train" and "trial" in job.title]
    assert len(trials) == 3
    assert not any(other in job.dependencies for job in trials for other in trials)
    for model in ("gqe", "qto", "predictors/complex"):
        first, *others = (read_json(DATASET / model / f"seed{seed}/settings.json") for seed in range(3))
        assert [seed_record["settings"] for seed_record in others] == [first["settings"]] * 2
        assert len({(DATASET / model / f"seed{seed}/metrics.json").read_bytes() for seed in range(3)}) == 3
        if model != "qto":
            assert len(first["sweep"]) == 3
            best = max(first["sweep"], key=lambda trial: trial["validation"])
            assert best["settings"].items() <= first["settings"].items()


def test_recipe_with_fewer_trials_at_this_size_runs_only_those(monkeypatch):
    monkeypatch.setattr("openworld.graph.knowledge_graph.classify_graph_size", lambda entities, triples: "medium")
    run(methods=["qto"], predictors={"complex": {"rank": 8, "epochs": 2}})
    sweep = read_json(DATASET / "predictors/complex/seed0/settings.json")["sweep"]
    assert [trial["settings"] for trial in sweep] == [{"n3": 0.01}, {"n3": 0.05}]


def test_observed_is_set_for_all_methods_or_for_one():
    informed = {"method": "qto", "tune": False, "observed": "train+valid"}
    run(methods=["qto", "informed"], settings=CONFIG["settings"] | {"informed": informed})
    plain, seeing = (read_json(DATASET / label / "seed0/metrics.json") for label in ("qto", "informed"))
    assert (plain["observed"], seeing["observed"]) == ("train", "train+valid")
    assert plain["valid"] == seeing["valid"]
    assert plain["test"] != seeing["test"]
    run(methods=["traversal", "gqe"], observed="train+valid")
    (dataset,) = Results.read("default").datasets
    assert [method_run.metrics["observed"] for method_run in dataset.methods] == ["train+valid", "train"]
    with pytest.raises(OpenWorldError, match=r"settings\.gqe\.observed: gqe takes no facts beyond"):
        run(settings=CONFIG["settings"] | {"gqe": CONFIG["settings"]["gqe"] | {"observed": "train+valid"}})


def test_prune_lists_then_deletes_only_unreferenced_results():
    assert invoke_cli("prune", "--yes") == "Nothing to prune.\n"
    run(settings=CONFIG["settings"] | {"gqe": {"steps": 11, "dim": 8}})
    jobs, before = list_finished_jobs(), read_contents()
    listed = invoke_cli("prune").splitlines()
    assert [line.partition("(")[2] for line in listed[:-1]] == [
        f"{action} gqe on mine, seed 0, from default)" for action in ("evaluate", "train")
    ]
    assert listed[-1].startswith("Nothing was deleted. `openworld prune --yes` deletes these 2 results, 0.")
    assert list_finished_jobs() == jobs
    live = RunLock()
    live.acquire_shared()
    with pytest.raises(OpenWorldError, match="in progress"):
        invoke_cli("prune", "--yes")
    live.release()
    assert "Deleted 2 results" in invoke_cli("prune", "--yes")
    assert (len(list_finished_jobs()), read_contents()) == (len(jobs) - 2, before)
    assert all(job.marker.exists() for job in make_plan(Path("config.yaml")).list_required_jobs())


def test_publish_recovers_from_interrupted_directory_swap(monkeypatch):
    rename, before = Path.rename, read_contents()

    def fail_second_rename(source, target):
        if target == DATASET:
            raise SystemExit
        return rename(source, target)

    (DATASET / "notes.txt").write_text("mine")
    (DATASET / "gqe/seed0/metrics.json").unlink()  # so that the directory is published again
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(Path, "rename", fail_second_rename)
        run()
    run()
    assert read_contents() == before | {DATASET / "notes.txt": b"mine"}
    assert json.loads((DATASET / "published.json").read_text())["missing"] == []
