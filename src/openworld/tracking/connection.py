"""Connects to the MLflow tracking store, and converts its errors to short messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from openworld.errors import OpenWorldError
from openworld.utils.serialization import write_atomically

SQLITE_PREFIX = "sqlite:///"
DEFAULT_TRACKING_URI = f"{SQLITE_PREFIX}mlflow.db"
MAX_MESSAGE_LENGTH = 300


def get_tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or by default the URI of mlflow.db in the working directory."""
    return os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_TRACKING_URI


def find_missing_database() -> Path | None:
    """Return the path of the SQLite file that the tracking URI names, if it does not exist."""
    uri = get_tracking_uri()
    path = Path(uri.removeprefix(SQLITE_PREFIX))
    return path if uri.startswith(SQLITE_PREFIX) and not path.exists() else None


def create_client() -> MlflowClient:
    """Return a client of the tracking store, which is created if it is a missing SQLite file."""
    if path := find_missing_database():
        # MLflow creates its tables one by one, and can never finish a store that was interrupted.
        with write_atomically(path) as temporary_path:
            MlflowClient(f"{SQLITE_PREFIX}{temporary_path}").search_experiments()
    try:
        return MlflowClient(get_tracking_uri())
    except ModuleNotFoundError as error:
        raise MlflowException(
            f"MLFLOW_TRACKING_URI needs the database driver {error.name}, which is not installed."
        ) from None


def format_error(error: Exception) -> str:
    """Return a short description of MLflow's `error`, without the password of any URI in it."""
    message = str(error)
    if "mlflow db upgrade" in message:
        message = f"Its store is from an older MLflow. Copy it, and run `mlflow db upgrade {get_tracking_uri()}`."
    return re.sub(r"(://[^/:@\s]*):\S*@", r"\1:***@", message)[:MAX_MESSAGE_LENGTH]


@contextmanager
def convert_errors(
    prefix: str, error_types: tuple[type[Exception], ...] = (MlflowException, SQLAlchemyError)
) -> Iterator[None]:
    """Raise each error of `error_types` as an `OpenWorldError`, with `prefix` before its description."""
    try:
        yield
    except error_types as error:
        raise OpenWorldError(f"{prefix} {format_error(error)}") from None
