"""The cluster profiles, against stand-ins for a scheduler's commands."""

import os
import signal
import subprocess

import pytest
from helpers.projects import DATASET, run_workflow, start_workflow, wait_until, write_project

GRAPH_FILE = DATASET / "graph/triples.parquet"
# It queues the job's script, and starts nothing.
QUEUEING_QSUB = 'for script; do :; done; echo "$script" >> queue; wc -l < queue'
OPTIONS = "--seconds-between-status-checks", "1", "--default-resources", "disk_mb=100"


@pytest.fixture
def install_commands(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    return install


def read_queue(directory):
    return (directory / "queue").read_text().splitlines() if (directory / "queue").exists() else []


def test_queued_job_runs_as_planned_after_config_is_broken(tmp_path, install_commands):
    install_commands(qsub=QUEUEING_QSUB, qdel="true")
    write_project(tmp_path, graphs={"mine": {"triples": "edges.tsv"}})
    (tmp_path / "nodes.tsv").unlink()  # so that one job reads the graph
    (tmp_path / "overlay.yaml").write_text("split: {seed: 3}")
    arguments = GRAPH_FILE, "--workflow-profile", "cluster", *OPTIONS, "--configfile", "overlay.yaml"
    with start_workflow(tmp_path, *arguments) as process:
        try:
            wait_until(lambda: read_queue(tmp_path) or process.poll() is not None)
            (tmp_path / "config.yaml").write_text("methods: [")
            (tmp_path / "overlay.yaml").unlink()
            subprocess.run(["sh", *read_queue(tmp_path)], check=True, capture_output=True)
            output = process.communicate(timeout=180)[0]
        finally:
            process.kill()
    assert process.returncode == 0, output
    assert (tmp_path / GRAPH_FILE).exists()


def test_interrupt_cancels_submitted_jobs(tmp_path, install_commands):
    install_commands(qsub=QUEUEING_QSUB, qdel='echo "$@" > cancelled')
    with start_workflow(write_project(tmp_path), "--workflow-profile", "cluster", *OPTIONS) as process:
        wait_until(lambda: any(tmp_path.glob(".snakemake/incomplete/*")) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=180)[0]
    assert process.returncode == 130, output
    assert (tmp_path / "cancelled").read_text().split() == ["1"]


def test_scheduler_error_is_shown_and_each_retry_doubles_request(tmp_path, install_commands):
    install_commands(qsub='echo "$*" >> requests; echo "qsub: Invalid account"; exit 1')
    output = run_workflow(write_project(tmp_path), "--workflow-profile", "cluster", *OPTIONS, expected_status=1)
    assert "Invalid account" in output.partition("Could not read mine:")[2]
    assert "Its log" not in output
    requests = (tmp_path / "requests").read_text().splitlines()
    for request, factor in zip(requests, (1, 2, 4), strict=True):
        assert f"walltime=00:{20 * factor}:00" in request
        assert f"mem={2000 * factor}mb" in request
