"""Identifies the project in the working directory and its destination in MLflow, without importing MLflow."""

import getpass
import os
import socket
from pathlib import Path

from openworld.artifacts.layout import RESULTS
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.serialization import read_json, write_json

PROJECT_FILE = RESULTS / ".project.json"


def get_project_id() -> str:
    """Return a digest of the host, the user and the working directory at the project's first use of MLflow.

    It is stored, so it is the same on each login node of a cluster. A copy in another directory gets a new one, so
    that several projects can share one MLflow experiment.
    """
    directory = str(Path.cwd())
    if not PROJECT_FILE.exists() or read_json(PROJECT_FILE)["directory"] != directory:
        project_id = compute_fingerprint(socket.gethostname(), getpass.getuser(), directory)
        write_json(PROJECT_FILE, {"directory": directory, "id": project_id})
    return str(read_json(PROJECT_FILE)["id"])


def hash_destination() -> str:
    """Return a digest of the variables that select the store and the experiment. The URI may contain a password."""
    return compute_fingerprint([os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")])
