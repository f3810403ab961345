"""Finds, creates and completes the MLflow runs of one experiment of this project."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mlflow.entities import LifecycleStage, LoggedModel, Metric, Param, Run, RunTag, ViewType
from mlflow.tracking.context.default_context import DefaultRunContext
from mlflow.utils import mlflow_tags

from openworld.artifacts.layout import RESULTS
from openworld.artifacts.manifests import Curve
from openworld.errors import OpenWorldError
from openworld.tracking.connection import DEFAULT_TRACKING_URI, convert_errors, create_client, get_tracking_uri
from openworld.tracking.project import get_project_id
from openworld.tracking.run_data import build_trial_metrics, flatten
from openworld.tracking.training_logs import TrainingLog
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.locks import acquire_file_lock
from openworld.utils.serialization import Record

SCOPE_TAG = "openworld.scope"  # a digest of the project's id and the experiment's name
MODEL_TAG = "openworld.model"  # from the first step of training
IDENTITY_TAG = "openworld.identity"  # once the run is evaluated and its data is completely logged
SUPERSEDED_TAG = "superseded"
CURVE_METRICS = {"train/loss": "loss", "train/valid_mrr": "validation"}  # the key in a history of each metric


class DeletedExperimentError(OpenWorldError):
    """Reports that the user has deleted the MLflow experiment, so nothing is logged to it."""


@contextmanager
def open_store(name: str) -> Iterator[TrackingStore]:
    """Yield the store of the experiment `name` under a file lock, converting MLflow's errors to `OpenWorldError`."""
    prefix = "MLflow failed, but the results are safe on disk. Run `openworld track` later."
    # Creating a store is a race, and so is finding a run before creating it.
    with convert_errors(prefix), acquire_file_lock(RESULTS / ".mlflow.lock"):
        yield TrackingStore(name)


def get_model_key(curve: Curve) -> str:
    """Return the value of `MODEL_TAG` for the run of `curve` and for its trials."""
    return f"{curve['dataset']}/{curve['kind']}/{curve['label']}/{curve['model']}"


def _convert_params(settings: Record) -> dict[str, str]:
    return {key: str(value) for key, value in flatten(settings)}


class TrackingStore:
    """This class writes the runs of the openworld experiment `name`.

    The MLflow experiment is MLFLOW_EXPERIMENT_NAME or else `name`, and is created if necessary.
    """

    def __init__(self, name: str) -> None:
        self.name, self.scope = name, compute_fingerprint(get_project_id(), name)
        self.client = create_client()
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or name
        experiment = self.client.get_experiment_by_name(experiment_name)
        if not experiment:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            experiment = self.client.get_experiment(self.client.create_experiment(experiment_name, tags=tags))
        self.experiment_id: str = experiment.experiment_id
        if experiment.lifecycle_stage == LifecycleStage.DELETED:
            raise DeletedExperimentError(
                f"MLflow's experiment {experiment_name!r} is deleted, so nothing was logged. Set "
                f"MLFLOW_EXPERIMENT_NAME, or run `mlflow experiments restore --experiment-id {self.experiment_id}`. "
                "Then run `openworld track`."
            )

    def find_runs(self, tags: Mapping[str, str], view_type: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        """Return this scope's runs that have `tags`, newest first. Tag values must contain no quotation mark."""
        return self._search_runs({SCOPE_TAG: self.scope, **tags}, view_type)

    def list_model_runs(self) -> list[Run]:
        """Return this scope's runs of models and trials, including deleted ones.

        The default store is private to the project, so its runs without a scope are included too.
        """
        is_private = get_tracking_uri() == DEFAULT_TRACKING_URI and not os.environ.get("MLFLOW_EXPERIMENT_NAME")
        runs = self._search_runs({} if is_private else {SCOPE_TAG: self.scope}, ViewType.ALL)
        return [
            run for run in runs if MODEL_TAG in run.data.tags and run.data.tags.get(SCOPE_TAG) in (None, self.scope)
        ]

    def _search_runs(self, tags: Mapping[str, str], view_type: int) -> list[Run]:
        condition = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        runs = list(page := self.client.search_runs([self.experiment_id], condition, view_type))
        while page.token:
            runs += (page := self.client.search_runs([self.experiment_id], condition, view_type, page_token=page.token))
        return runs

    def find_model(self, run: Run) -> LoggedModel | None:
        """Return the logged model of `run`, or None if it has none or the user has deleted it."""
        models = self.client.search_logged_models([self.experiment_id], f"source_run_id = '{run.info.run_id}'")
        return next(iter(models), None)

    def create_run(self, run_name: str, tags: Mapping[str, str]) -> Run:
        """Create a run with `tags`, the scope, the user, and the project's directory as its source."""
        common_tags = DefaultRunContext().tags() | {
            mlflow_tags.MLFLOW_SOURCE_NAME: str(Path.cwd()),
            SCOPE_TAG: self.scope,
            SUPERSEDED_TAG: "false",
            "experiment": self.name,
        }
        return self.client.create_run(self.experiment_id, tags=common_tags | dict(tags), run_name=run_name)

    def open_run(self, curve: Curve, settings: Record | None = None, parent: Run | None = None) -> Run:
        """Return the incomplete run of `curve`, or a new one, with `settings` logged. A trial needs its `parent`."""
        dataset, kind, label, seed = curve["dataset"], curve["kind"], curve["label"], curve["seed"]
        run_name = f"{dataset}/{label}/seed{seed}"
        key_tags = {MODEL_TAG: get_model_key(curve), "kind": kind}
        if parent:
            number = (curve["trial"] or 0) + 1  # from 1, as in the logs
            run_name += f"/trial{number}"
            key_tags |= {"kind": "trial", "trial": str(number)}
            key_tags[mlflow_tags.MLFLOW_PARENT_RUN_ID] = parent.info.run_id
        params = _convert_params(settings or {})
        run = next((run for run in self.find_runs(key_tags) if IDENTITY_TAG not in run.data.tags), None)
        # Parameters are immutable, and tuning can change a setting after training. The files have all else of the run.
        if run and any(params.get(key, value) != value for key, value in run.data.params.items()):
            self.client.delete_run(run.info.run_id)
            run = None
        if run:
            self.client.update_run(run.info.run_id, "RUNNING")
        else:
            # Only a model's own run has the tag `method` or `predictor`, so that a filter on it finds no trial.
            run = self.create_run(
                run_name, key_tags | {"dataset": dataset, "seed": str(seed)} | ({} if parent else {kind: label})
            )
        new_params = [Param(key, value) for key, value in params.items() if key not in run.data.params]
        self.client.log_batch(run.info.run_id, params=new_params)
        return run

    def log_training(self, run: Run, log: TrainingLog) -> None:
        """Log the points of the curve and the system metrics in `log` that `run` lacks."""

        def get_logged_points(key: str) -> list[Metric]:
            return self.client.get_metric_history(run.info.run_id, key) if key in run.data.metrics else []

        logged_steps = {point.step for point in get_logged_points("train/loss")}
        metrics = [
            Metric(name, point[key], run.info.start_time + int(1000 * point["seconds"]), point["step"])
            for point in log.history
            if point["step"] not in logged_steps
            for name, key in CURVE_METRICS.items()
        ]
        # Samples are identified by their time, because a resumed job starts a new file.
        logged_times = {point.timestamp for point in get_logged_points("system/cpu_utilization_percentage")}
        new_samples = (sample for sample in log.samples if int(1000 * sample["time"]) not in logged_times)
        metrics += [
            Metric(f"system/{name}", value, int(1000 * sample["time"]), step)
            for step, sample in enumerate(new_samples, len(logged_times))
            for name, value in sample.items()
            if name != "time"
        ]
        self.client.log_batch(run.info.run_id, metrics)

    def finish_run(self, run: Run, metrics: Record, tags: Mapping[str, str], seconds: float) -> None:
        """Log the nested final `metrics` and `tags`, and end `run` with a duration of `seconds`.

        The timestamps depend only on `run`, so MLflow ignores the repeated values of a second call.
        """
        end_time = run.info.start_time + int(1000 * seconds)
        self.client.log_batch(
            run.info.run_id,
            [Metric(key, value, end_time, 0) for key, value in flatten(metrics) if value is not None],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )
        self.client.set_terminated(run.info.run_id, end_time=end_time)

    def log_trial(self, curve: Curve, parent: Run, log: TrainingLog) -> Run:
        """Log the trial of `curve` as a child run of `parent`, and end that run if `log` has an outcome."""
        run = self.open_run(curve, log.settings, parent)
        self.log_training(run, log)
        if log.outcome:
            self.finish_run(run, build_trial_metrics(log.outcome), {}, log.outcome["seconds"])
        return run

    def close_unfinished(self, run_ids: set[str]) -> None:
        """Mark each run in `run_ids` that is still running as killed."""
        for run in (self.client.get_run(run_id) for run_id in run_ids):
            if run.info.status == "RUNNING" and run.info.lifecycle_stage == LifecycleStage.ACTIVE:
                self.client.set_terminated(run.info.run_id, "KILLED")
