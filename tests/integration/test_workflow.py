"""The real workflow, through Snakemake, in a folder whose name has a space."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers.builders import ROOT, run_cli_subprocess
from mlflow import MlflowClient

from openworld.evaluation.metrics import compute_answer_metrics

SMOKE = ROOT / "workflow" / "presets" / "smoke.yaml"
DATASET = "results/smoke/umls-merged"
GQE_JOBS = {"train gqe", "evaluate gqe"}


def write_overlay(directory, overlay):
    (directory / "overlay.yaml").write_text(yaml.safe_dump(overlay or {"name": "smoke"}))
    return "--configfile", str(SMOKE), "overlay.yaml"


def run(directory, *arguments, overlay=None):
    return run_cli_subprocess("run", *arguments, *write_overlay(directory, overlay), cwd=directory)


def list_executed_jobs(printed):
    """Such as "train gqe", once for each job."""
    return re.findall(r"^\[\d+/\d+\] (.*) on umls-merged", printed, re.M)


def list_pending_jobs(directory, *arguments, overlay=None):
    """What a dry run would store, such as "train gqe"."""
    status, printed = run(directory, "--dry-run", *arguments, overlay=overlay)
    assert status == 0, printed
    return {f"{stage} {hint}" for stage, hint in re.findall(r"output: results/\.store/(\w+)/(\w+)", printed)}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my project")
    shutil.copytree(ROOT / "data", directory / "data")
    status, printed = run(directory)
    assert status == 0, printed
    return directory, printed


@pytest.fixture(scope="module")
def smoke(first_run):
    return first_run[0]


@pytest.fixture
def copy(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "copy")


def test_piped_run_prints_line_job_and_ends_with_results(first_run):
    directory, printed = first_run
    lines = printed.splitlines()
    jobs = [line for line in lines if line.startswith("[")]
    assert [line.split()[0] for line in jobs] == [f"[{index}/{len(jobs)}]" for index in range(1, len(jobs) + 1)]
    assert lines[: len(jobs)] == jobs
    assert len(lines) < 60
    means = json.loads((directory / DATASET / "qto/seed0/metrics.json").read_text())["test"]
    expected = ["qto", *(f"{100 * means[mean]['mrr']:.1f}" for mean in ("avg_p", "avg_n", "avg_efo"))]
    assert expected in [line.split() for line in lines]
    assert "Report: reports/smoke/index.html" in lines
    experiment = MlflowClient(f"sqlite:///{directory}/mlflow.db").get_experiment_by_name("smoke").experiment_id
    assert "mlflow ui" in lines[-2]
    assert f"/#/experiments/{experiment}/runs" in lines[-1]


def test_metrics_csv_follows_contract_and_comes_from_stored_ranks(smoke):
    metrics = pd.read_csv(smoke / "reports/smoke/metrics.csv")
    assert list(metrics) == ["dataset", "method", "seed", "shape", "metric", "value"]
    assert metrics.value.between(0, 1).all()
    values = metrics.set_index(["method", "shape", "metric"]).value
    assert ("betae", "avg_n", "hits_at_10") in values
    assert ("gqe", "2in", "mrr") not in values
    assert ("gqe", "avg_n", "mrr") not in values
    assert values["qto", "avg_p", "mrr"] > values["popularity", "avg_p", "mrr"] > values["traversal", "avg_p", "mrr"]

    queries = pd.read_parquet(smoke / DATASET / "queries/test.parquet")
    ranks = pd.read_parquet(smoke / DATASET / "qto/seed0/ranks.parquet")
    assert list(ranks) == ["split", "query", "answer", "kind", "above", "tied", "above_new", "tied_new"]
    hard = ranks[(ranks.split == "test") & (ranks.kind == "hard")]
    assert hard.answer.tolist() == np.concatenate(queries.hard.tolist()).tolist()
    by_query = (
        hard.assign(mrr=compute_answer_metrics(hard.above.to_numpy(), hard.tied.to_numpy())["mrr"])
        .groupby("query")
        .mrr.mean()
    )
    for shape, mrr in by_query.groupby(queries["shape"]).mean().items():
        assert values["qto", shape, "mrr"] == pytest.approx(mrr)


def test_page_shows_metrics_and_needs_no_network(smoke):
    page = (smoke / "reports/smoke/index.html").read_text()
    metrics = json.loads((smoke / DATASET / "betae/seed0/metrics.json").read_text())
    assert f">{100 * metrics['test']['avg_p']['mrr']:.1f}<" in page
    assert "n/a" in page
    assert "://" not in page


def test_mlflow_has_each_run_once_with_report(smoke):
    client = MlflowClient(f"sqlite:///{smoke}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("smoke").experiment_id])
    assert [mlflow_run.info.status for mlflow_run in runs] == ["FINISHED"] * 7
    (report_run,) = (mlflow_run for mlflow_run in runs if client.list_artifacts(mlflow_run.info.run_id, "report"))
    assert report_run.info.run_name == "smoke/report"
    assert "report/index.html" in [file.path for file in client.list_artifacts(report_run.info.run_id, "report")]


def test_second_run_does_nothing_but_show_results(smoke):
    status, printed = run(smoke)
    assert status == 0
    assert printed.lstrip().startswith("umls-merged, test MRR")


def test_verbose_keeps_snakemakes_own_output(smoke):
    assert "Nothing to be done" in run(smoke, "--verbose")[1]


def test_changed_setting_reruns_only_its_method_whatever_snakemake_has_recorded(copy):
    changed = {"settings": {"gqe": {"dim": 16}}}
    assert list_pending_jobs(copy, "--rerun-triggers", "mtime", overlay=changed) == GQE_JOBS
    shutil.rmtree(copy / ".snakemake")
    assert list_pending_jobs(copy, overlay=changed) == GQE_JOBS
    assert list_pending_jobs(copy) == set()


def test_data_file_is_fingerprinted_by_content_not_mtime(copy):
    path = copy / "data/umls/all.tsv"
    path.touch()
    assert list_pending_jobs(copy) == set()
    path.write_text(path.read_text().partition("\n")[2])
    os.utime(path, (1e9, 1e9))
    assert {"graph graph", "train gqe", "train qto"} <= list_pending_jobs(copy)


def test_failure_ends_with_its_own_message_and_log_and_others_are_reported(copy):
    overlay = {"methods": ["wild", "popularity", "qto"]}
    overlay["settings"] = {"wild": {"method": "gqe", "steps": 10, "learning_rate": 1e30, "network_learning_rate": 1e30}}
    status, printed = run(copy, overlay=overlay)
    assert status == 1
    *_, cause, log = printed.splitlines()
    assert re.match("Could not train wild.*: wild diverged.*learning_rate", cause)
    assert "wild diverged" in (copy / log.removeprefix("Its log: ")).read_text()
    assert set(pd.read_csv(copy / "reports/smoke/metrics.csv").method) == {"popularity", "qto"}
    assert "wild, seed 0: not trained" in (copy / "reports/smoke/index.html").read_text()


def test_broken_edge_file_leaves_results_and_report(copy):
    page = (copy / "reports/smoke/index.html").read_bytes()
    with (copy / "data/umls/all.tsv").open("a") as edges:
        edges.write("virus\tcauses\n")
    status, printed = run(copy)
    assert status == 1
    assert "The earlier results are still in results/smoke" in printed
    assert re.search(r"Could not read umls-merged: .*line 6,?530", printed)
    assert (copy / "reports/smoke/index.html").read_bytes() == page
    assert (copy / DATASET / "qto/seed0/weights.safetensors").exists()


def test_terminal_run_shows_progress_and_resumes_after_sigint_and_sigkill(copy):
    overlay = {"methods": ["gqe"], "settings": {"gqe": {"steps": 1500, "validations": 30, "patience": 30}}}
    arguments = [sys.executable, "-m", "openworld", "run", *write_overlay(copy, overlay)]

    def run_until_signal(number, expected_pattern):
        """What the terminal showed, up to the signal that follows `wanted` and after it, and the exit status."""
        screen, terminal = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "150"}
        process = subprocess.Popen(
            arguments, cwd=copy, stdout=terminal, stderr=terminal, env=environment, start_new_session=True
        )
        os.close(terminal)
        terminal_output, sent = b"", False
        with suppress(OSError), open(screen, "rb", buffering=0) as stream:
            while more := stream.read(1 << 16):
                terminal_output += more
                if not sent and re.search(expected_pattern, terminal_output):
                    os.killpg(process.pid, number)
                    sent = True
        return terminal_output.decode(errors="replace"), process.wait()

    terminal_output, status = run_until_signal(
        signal.SIGINT, rb"train gqe[^\n]* of 1,500[^\n]*validation 0\.\d+[^\n]* left"
    )
    assert re.search(r"0 of \d+ jobs done, 1 running, \d+ waiting", terminal_output)
    assert "the same command goes on" in terminal_output
    assert status == 130
    assert not list((copy / ".snakemake/locks").glob("*"))
    assert (copy / DATASET / "gqe/seed0/metrics.json").exists()

    assert run_until_signal(signal.SIGKILL, rb"train gqe")[1] == -signal.SIGKILL
    assert list((copy / ".snakemake/locks").glob("*"))
    time.sleep(1)  # for the killed processes to let go of their files
    status, printed = run(copy, overlay=overlay)
    assert (status, set(list_executed_jobs(printed))) == (0, GQE_JOBS), printed
    assert "Resuming from" in (copy / DATASET / "logs/train-gqe-seed0.log").read_text()


def test_gpu_profile_keeps_its_device_under_another_config(tmp_path):
    arguments = "run", "--dry-run", "-p", "--workflow-profile", "gpu", "--config", "methods=[gqe]"
    printed = run_cli_subprocess(*arguments, cwd=tmp_path)[1]
    assert set(re.findall(r'"stage": "train".*"device": "(\w+)"', printed)) == {"cuda"}


QSUB = """#!/bin/sh
for script; do :; done
echo "$(grep -o '"rule": "[a-z_]*"' "$script" | cut -d'"' -f4) $(echo "$*" | grep -o 'ngpus=[0-9]*')" >> submitted
sh "$script" > /dev/null 2>&1 &
echo $!
"""


def test_cluster_profile_gives_identical_metrics_in_another_directory(smoke, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "qsub").write_text(QSUB)
    (tmp_path / "qsub").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    options = "--default-resources", "disk_mb=100", "--jobs", "4", "--seconds-between-status-checks", "1"
    options += "--set-resources", "pretrain:gpu=1"  # on this graph no job is long enough to request one
    overlay = {"methods": ["popularity", "gqe"]}
    status, printed = run(tmp_path, "--workflow-profile", "cluster", *options, overlay=overlay)
    assert status == 0, printed
    here, there = (pd.read_csv(directory / "reports/smoke/metrics.csv", dtype=str) for directory in (tmp_path, smoke))
    assert here.to_numpy().tolist() == there[there.method.isin(overlay["methods"])].to_numpy().tolist()
    on_cpu, on_gpu = {"graph", "queries", "evaluate_predictor", "train", "evaluate"}, {"pretrain"}
    expected = {f"{rule} " for rule in on_cpu} | {f"{rule} ngpus=1" for rule in on_gpu}
    assert set((tmp_path / "submitted").read_text().splitlines()) == expected


def run_snakemake(directory, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "snakemake", *arguments], cwd=directory, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_workflow_passes_snakemakes_linter(tmp_path):
    assert "good condition" in run_snakemake(tmp_path, "--lint", "--snakefile", ROOT / "Snakefile")


def test_snakemakes_own_report_holds_ours(copy):
    run_snakemake(copy, "--snakefile", ROOT / "Snakefile", "--report", "run.html", "--configfile", SMOKE)
    assert "metrics.csv" in (copy / "run.html").read_text()


def test_workflow_runs_as_module(tmp_path):
    (tmp_path / "Snakefile").write_text(
        re.search(
            r"```python\n(import openworld\n\nmodule.*?)```",
            (ROOT / "docs/getting-started/installing.md").read_text(),
            re.S,
        )[1]
    )
    run_snakemake(tmp_path, "--cores", "1", "results/mine/umls/queries/valid.parquet")
    assert len(pd.read_parquet(tmp_path / "results/mine/umls/queries/valid.parquet")) > 200
    assert "openworld_comparison" in run_snakemake(tmp_path, "--dry-run")


def test_plugin_and_swept_variant_are_trained_tracked_and_reported(copy):
    shutil.copy(ROOT / "docs/examples/cone.py", copy / "my cone.py")
    overlay = {
        "plugins": ["my cone.py"],
        "methods": ["traversal", "cone", "gqe-swept"],
        "settings": {"cone": {"steps": 40}, "gqe-swept": {"method": "gqe", "steps": 20, "sweep": {"dim": [2, 32, 1]}}},
    }
    status, printed = run(copy, overlay=overlay)
    assert status == 0, printed
    swept = ["choose the best gqe-swept", "evaluate gqe-swept", *["train gqe-swept"] * 3]
    assert sorted(list_executed_jobs(printed)) == sorted(["train cone", "evaluate cone", *swept])
    values = pd.read_csv(copy / "reports/smoke/metrics.csv").set_index(["method", "shape", "metric"]).value
    assert values["cone", "avg_n", "mrr"] > values["traversal", "avg_n", "mrr"]
    assert f"{DATASET}/cone/seed0" in json.loads((copy / "results/smoke/mlflow.json").read_text())["runs"]
    assert json.loads((copy / DATASET / "gqe-swept/seed0/settings.json").read_text())["settings"]["dim"] == 32


def test_deleted_published_file_is_restored_from_store(copy):
    target = Path(DATASET, "gqe/seed0/metrics.json")
    (copy / target).unlink()
    status, printed = run(copy, target)
    assert (status, list_executed_jobs(printed)) == (0, []), printed
    assert (copy / target).exists()


def test_preset_is_found_by_name_beside_directory_of_that_name(tmp_path):
    (tmp_path / "hetionet").mkdir()
    status, printed = run_cli_subprocess("run", "--dry-run", "--configfile", "hetionet", cwd=tmp_path)
    assert status == 0, printed
    assert "results/.store/score_cases/perm-seed0" in printed


def test_config_error_stops_run_before_any_job(tmp_path):
    status, printed = run(tmp_path, overlay={"seed": [1]})
    assert (status, list_executed_jobs(printed)) == (1, [])
    assert "unknown key 'seed'. Did you mean 'seeds'?" in printed
    assert "Traceback" not in printed
