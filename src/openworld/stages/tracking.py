"""Copies an experiment's results into MLflow."""

import logging

from openworld.artifacts.layout import MLFLOW_FILE, RESULTS
from openworld.artifacts.loading import Results
from openworld.tracking.store import DeletedExperimentError, open_store
from openworld.tracking.sync import sync_artifacts, sync_runs
from openworld.tracking.view import save_view
from openworld.utils.serialization import Record, write_json

logger = logging.getLogger(__name__)


def track_experiment(name: str) -> int:
    """Copy the results of the experiment `name` to MLflow, and return the number of runs of methods and predictors."""
    results = Results.read(name)
    record: Record = {"experiment": None, "runs": {}}
    try:
        with open_store(name) as store:
            tracked_runs = sync_runs(store, results)
            run_ids = {str(tracked.run.directory): tracked.mlflow_run.info.run_id for tracked in tracked_runs}
            record = {"experiment": store.experiment_id, "view": save_view(store, results), "runs": run_ids}
            sync_artifacts(store, tracked_runs)
    except DeletedExperimentError as error:
        logger.warning("%s", error)
    write_json(RESULTS / name / MLFLOW_FILE, record)
    return len(record["runs"])
