"""Jobs that run in a fork of one warm process."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers.builders import run_cli_subprocess

from openworld.pipeline.fork_server import KILLED_EXIT_STATUS, SINGLE_THREAD_ENVIRONMENT, ForkServer

# Importing it is the job's first act.
PLUGIN = """
import os, pathlib, time
pathlib.Path("seen.partial").write_text(f"{os.getpid()} {os.getppid()} {os.environ['WAIT']}")
os.rename("seen.partial", "seen")
time.sleep(float(os.environ["WAIT"]))
raise ValueError("as planned")
"""
JOB = {"stage": "pretrain", "output": "out", "graph": "graph", "model": "p", "overrides": {}, "plugin": "plugin.py"}


@pytest.fixture(scope="module")
def server():
    server = ForkServer()
    while not os.listdir(server.socket_directory.name):
        assert server.process.poll() is None
        time.sleep(0.05)
    yield server.process.pid
    server.close()


@pytest.fixture
def directory(tmp_path, umls):
    umls.save(tmp_path / "graph")
    (tmp_path / "plugin.py").write_text(PLUGIN)
    return tmp_path


def read_process_ids(directory):
    return [int(word) for word in (directory / "seen").read_text().split()]


@pytest.mark.parametrize(("threads", "forked"), [("1", True), ("2", False)])
def test_forked_job_inherits_directory_environment_and_streams(server, directory, threads, forked):
    environment = os.environ | dict.fromkeys(SINGLE_THREAD_ENVIRONMENT, threads) | {"WAIT": "0"}
    status, printed = run_cli_subprocess("stage", json.dumps(JOB), cwd=directory, env=environment)
    assert status == 1
    assert "ValueError: as planned" in printed
    assert read_process_ids(directory)[1:] == [server if forked else os.getpid(), 0]


@pytest.mark.parametrize("killed", ["command", "fork"])
def test_neither_command_nor_its_fork_outlives_other(server, directory, killed):
    arguments = [sys.executable, "-m", "openworld", "stage", json.dumps(JOB)]
    process = subprocess.Popen(arguments, cwd=directory, env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"WAIT": "600"})
    while not (directory / "seen").exists():
        assert process.poll() is None
        time.sleep(0.05)
    fork = psutil.Process(read_process_ids(directory)[0])
    (process if killed == "command" else fork).kill()
    fork.wait(30)
    assert process.wait(30) == (-signal.SIGKILL if killed == "command" else KILLED_EXIT_STATUS)
