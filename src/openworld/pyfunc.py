"""This module is the loader that `mlflow.pyfunc.load_model` imports for a logged method."""

import threading
from pathlib import Path

import pandas as pd

from openworld.artifacts.models import find_models
from openworld.errors import OpenWorldError
from openworld.qa.factory import load
from openworld.qa.session import QuerySession
from openworld.utils.serialization import Record


class QueryModel:
    """This class adapts a query session to MLflow's `python_function` interface."""

    def __init__(self, session: QuerySession) -> None:
        self._session = session
        self._lock = threading.Lock()  # a model server calls `predict` from several threads, and a session has caches

    def get_raw_model(self) -> QuerySession:
        """Return the session, as `openworld.load` does."""
        return self._session

    def predict(self, model_input: pd.DataFrame, params: Record | None = None) -> pd.DataFrame:
        """Return the table of `ask_many` for the column `query` of `model_input`, with `params` as its options."""
        queries = model_input["query"].explode()  # MLflow converts a dict of lists to one row
        if queries.isna().any():
            raise OpenWorldError("The column `query` has a missing value.")
        options = {name: value for name, value in (params or {}).items() if value != ""}
        with self._lock:
            return self._session.ask_many(queries, **options)


def _load_pyfunc(data_path: str, model_config: Record) -> QueryModel:
    """Load the export in `data_path`, with the `plugin` and `device` of `model_config`."""
    _, (model_info,) = find_models(Path(data_path))
    if (plugin := model_info.record.get("plugin")) and not model_config["plugin"]:
        raise OpenWorldError(
            f"{model_info.label} comes from a plugin. Name its file: model_config={{'plugin': {plugin!r}}}"
        )
    return QueryModel(load(data_path, plugin=model_config["plugin"], device=model_config["device"]))
