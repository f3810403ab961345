"""Synchronises MLflow with results/. Training jobs never write to MLflow, so an outage cannot fail them."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mlflow import entities
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE

from openworld.artifacts.caveats import find_predictor_run
from openworld.artifacts.layout import SETTINGS_FILE, get_refit_directory
from openworld.artifacts.loading import Dataset, Results, Run
from openworld.artifacts.manifests import Curve, Kind, read_plan, read_publication
from openworld.artifacts.store import STORE
from openworld.tracking import run_data
from openworld.tracking.artifacts import log_model_files, log_report
from openworld.tracking.connection import format_error
from openworld.tracking.logged_models import log_model
from openworld.tracking.store import IDENTITY_TAG, SUPERSEDED_TAG, TrackingStore
from openworld.tracking.system_metrics import read_system_metrics
from openworld.tracking.training_logs import TrainingLog, read_training_log
from openworld.utils.hashing import compute_fingerprint, hash_file

logger = logging.getLogger(__name__)

SUPERSEDED_BY_TAG = "superseded_by"


@dataclass(frozen=True)
class TrackedRun:
    """This class pairs a published result with its MLflow run."""

    dataset: Dataset
    run: Run
    mlflow_run: entities.Run


def sync_runs(store: TrackingStore, results: Results) -> list[TrackedRun]:
    """Log each run in `results` that `store` lacks, and mark the runs that they supersede.

    A run that the user has deleted is neither logged again nor returned.
    """
    existing_runs = store.list_model_runs()
    runs_by_identity = {run.data.tags.get(IDENTITY_TAG): run for run in existing_runs}
    tracked_runs: dict[Path, TrackedRun] = {}
    for dataset in results.datasets:
        runs_by_kind: dict[Kind, list[Run]] = {"predictor": dataset.predictors, "method": dataset.methods}
        for kind, run in ((kind, run) for kind, runs in runs_by_kind.items() for run in runs):
            predictor = find_predictor_run(dataset, run)
            identity = _compute_identity(dataset, run, kind, predictor)
            mlflow_run = runs_by_identity.get(identity) or _log_run(
                store, dataset, run, kind, identity, tracked_runs.get(predictor.directory) if predictor else None
            )
            if _is_active(mlflow_run):
                tracked_runs[run.directory] = TrackedRun(dataset, run, mlflow_run)
    current_runs = [tracked_run.mlflow_run for tracked_run in tracked_runs.values()]
    _mark_superseded(store, list(filter(_is_active, store.list_model_runs())), current_runs)
    return list(tracked_runs.values())


def sync_artifacts(store: TrackingStore, tracked_runs: list[TrackedRun]) -> None:
    """Upload the report and each model of `tracked_runs` that `store` lacks. A failure is logged as a warning."""
    with _warn_on_failure("the report"):
        log_report(store, Path("reports", store.name))
    with _warn_on_failure("all models"):
        for tracked_run in tracked_runs:
            log_model_files(store, tracked_run.run, tracked_run.mlflow_run)
            if tracked_run.mlflow_run.data.tags["kind"] == "method" and not tracked_run.run.is_external:
                log_model(store, tracked_run.dataset, tracked_run.run, tracked_run.mlflow_run)


@contextmanager
def _warn_on_failure(description: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each kind of artifact store raises different errors, or lacks its library
        message = "MLflow has the runs, but not %s. Run `openworld track` later. %s: %s"
        logger.warning(message, description, type(error).__name__, format_error(error))


def _is_active(run: entities.Run) -> bool:
    return bool(run.info.lifecycle_stage == entities.LifecycleStage.ACTIVE)


def _compute_identity(dataset: Dataset, run: Run, kind: Kind, predictor: Run | None) -> str:
    """Return a key of the result `run`. It covers the records, because a forced rerun keeps their fingerprints."""
    refit_path = predictor and get_refit_directory(predictor.directory) / SETTINGS_FILE
    refit_digest = hash_file(refit_path) if refit_path and refit_path.exists() else None
    return f"{dataset.name}/{kind}/{run.label}/{compute_fingerprint(run.model, run.metrics, refit_digest)}"


def _log_run(
    store: TrackingStore, dataset: Dataset, run: Run, kind: Kind, identity: str, predictor: TrackedRun | None
) -> entities.Run:
    curve = Curve(
        dataset=dataset.name, kind=kind, label=run.label, seed=run.seed, model=run.model["fingerprint"], trial=None
    )
    mlflow_run = store.open_run(curve, run_data.build_params(dataset, run, kind))
    run_id, tags = mlflow_run.info.run_id, run_data.build_tags(dataset, run, kind)
    store.log_training(mlflow_run, TrainingLog(run.model["settings"], run.history, read_system_metrics(run.directory)))
    for index, log in _iter_trial_logs(dataset, run):
        store.log_trial(curve | {"trial": index}, mlflow_run, log)
    for trial_run in store.find_runs({MLFLOW_PARENT_RUN_ID: run_id}) if run.model["sweep"] else ():
        if trial_run.info.status != "FINISHED":  # it was logged while it ran, and then diverged
            store.client.set_terminated(trial_run.info.run_id, "FAILED")
    if predictor:
        info = predictor.mlflow_run.info
        tags["predictor_run"] = info.run_id
        tags[MLFLOW_RUN_NOTE] = (
            f"Link predictor: [`{info.run_name}`](#/experiments/{info.experiment_id}/runs/{info.run_id})"
        )
    source = json.dumps({"uri": str(dataset.directory / "graph")})
    graph = entities.Dataset(dataset.name, run.model["graph"], "local", source)
    store.client.log_inputs(run_id, [entities.DatasetInput(graph, [entities.InputTag("mlflow.data.context", "train")])])
    store.finish_run(mlflow_run, run_data.build_metrics(dataset, run, kind), tags, run.model["seconds"])
    store.client.set_tag(run_id, IDENTITY_TAG, identity)
    return store.client.get_run(run_id)


def _iter_trial_logs(dataset: Dataset, run: Run) -> Iterator[tuple[int, TrainingLog]]:
    """Yield the index and the log of each trial of `run`. A log has no curve if its job is not in the store."""
    directories = {}
    if run.model["sweep"] and (publication := read_publication(dataset.directory)):
        with suppress(FileNotFoundError):
            directories = {
                curve["trial"]: STORE / job
                for job, planned_job in read_plan(publication["plan"])["jobs"].items()
                for curve in planned_job["curves"]
                if curve["model"] == run.model["fingerprint"]
            }
    for position, trial in enumerate(run.model["sweep"]):
        index = trial.get("index", position)
        log = read_training_log(directories[index]) if index in directories else None
        yield index, replace(log or TrainingLog(run.model["settings"] | trial["settings"]), outcome=trial)


def _mark_superseded(store: TrackingStore, runs: list[entities.Run], current_runs: list[entities.Run]) -> None:
    """Tag each of `runs` that one of `current_runs` replaces, with its trials and its model, and untag the others."""

    def get_key(run: entities.Run) -> tuple[str | None, ...]:
        return tuple(run.data.tags.get(key) for key in ("dataset", "method", "predictor", "seed"))

    current_by_key, runs_by_id = {get_key(run): run for run in current_runs}, {run.info.run_id: run for run in runs}
    for run in runs:
        parent = runs_by_id.get(run.data.tags.get(MLFLOW_PARENT_RUN_ID), run)
        if not (current := current_by_key.get(get_key(parent))):
            continue
        # An incomplete run that started after the current one is an attempt to replace it.
        is_superseded = parent.info.run_id != current.info.run_id and (
            IDENTITY_TAG in parent.data.tags or parent.info.start_time < current.info.start_time
        )
        successor_id = current.info.run_id if is_superseded else None
        if run.data.tags.get(SUPERSEDED_BY_TAG) == successor_id:
            continue
        value = str(is_superseded).lower()
        if model := store.find_model(run):
            store.client.set_logged_model_tags(model.model_id, {SUPERSEDED_TAG: value})
        store.client.set_tag(run.info.run_id, SUPERSEDED_TAG, value)
        if successor_id:
            store.client.set_tag(run.info.run_id, SUPERSEDED_BY_TAG, successor_id)
        else:
            store.client.delete_tag(run.info.run_id, SUPERSEDED_BY_TAG)
