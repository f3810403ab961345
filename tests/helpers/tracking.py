"""Reads MLflow's store, and runs a tracking server on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from mlflow import MlflowClient


def search_runs(name=None, experiment="default"):
    """Return the active runs named `name`, or all of them, newest first."""
    client = MlflowClient()
    matches = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return [run for run in matches if name in (None, run.info.run_name)]


def get_logged_steps(run, metric="train/loss"):
    return [point.step for point in MlflowClient().get_metric_history(run.info.run_id, metric)]


def write_report_page(text, table="first.csv"):
    """Write a minimal report with one linked `table`, which saves the time that a real one takes."""
    Path("reports/default/tables").mkdir(parents=True, exist_ok=True)
    Path("reports/default/tables", table).write_text(text)
    Path("reports/default/index.html").write_text(f'<body>{text}<a href="tables/{table}">CSV</a></body>')


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class TrackingServer:
    """This class runs `mlflow server` with proxied artifacts, and keeps its port and `directory` across restarts."""

    def __init__(self, directory):
        self.directory, self.process = directory, None
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def is_listening(self):
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.directory}/server.db"]
        command += ["--artifacts-destination", str(self.directory / "artifacts")]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with (self.directory / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log, process_group=0
            )
        wait_until(lambda: self.process.poll() is not None or self.is_listening())
        assert self.process.poll() is None, (self.directory / "server.log").read_text()

    def kill(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            wait_until(lambda: not self.is_listening())
