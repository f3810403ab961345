"""Logs the curves of running training jobs to MLflow by polling their progress files."""

import itertools
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from openworld.artifacts.layout import SYSTEM_METRICS_FILE
from openworld.artifacts.loading import Results, list_experiments
from openworld.artifacts.manifests import Curve, PlanRecord
from openworld.artifacts.store import CURVE_FILE, FINISHED_FILE, STORE, get_staging_directory
from openworld.errors import OpenWorldError
from openworld.tracking.training_logs import TrainingLog, read_training_log
lazy from openworld.tracking.store import IDENTITY_TAG, MODEL_TAG, TrackingStore, get_model_key, open_store
lazy from openworld.tracking.sync import sync_artifacts, sync_runs

logger = logging.getLogger(__name__)

POLL_SECONDS = 2.0
RETRY_SECONDS = 15.0


def _get_output_directory(job: str) -> Path:
    """Return the directory that `job` writes to, which is a staging directory while it replaces a stored result."""
    return path if (path := get_staging_directory(STORE / job)).exists() else STORE / job


class LiveMetricsLogger:
    """This class logs the training curves and the system metrics of the jobs in `plan` while they run."""

    def __init__(self, plan: PlanRecord) -> None:
        self.name = plan["name"]
        self.curves = {job: planned_job["curves"] for job, planned_job in plan["jobs"].items() if planned_job["curves"]}
        self.logged_mtimes = self._read_mtimes()  # ignore the files that earlier runs left
        self.run_ids: set[str] = set()

    def _read_mtimes(self) -> dict[str, dict[str, int]]:
        modification_times: dict[str, dict[str, int]] = {job: {} for job in self.curves}
        for job, name in itertools.product(self.curves, (CURVE_FILE, SYSTEM_METRICS_FILE, FINISHED_FILE)):
            with suppress(FileNotFoundError):
                modification_times[job][name] = (_get_output_directory(job) / name).stat().st_mtime_ns
        return modification_times

    def poll(self) -> None:
        """Log the jobs whose files have changed since the last call."""
        modification_times = self._read_mtimes()
        changed_jobs = [job for job in self.curves if modification_times[job] != self.logged_mtimes[job]]
        if jobs := list(filter(self._read_log, changed_jobs)):
            with open_store(self.name) as store:
                for job in jobs:
                    if log := self._read_log(job):  # again, because the job may have finished while the lock was held
                        for curve in self.curves[job]:
                            self._log_curve(store, curve, log)
        self.logged_mtimes = modification_times

    def _read_log(self, job: str) -> TrainingLog | None:
        """Return the log of `job`, or None unless it has a curve or is a finished trial."""
        log = read_training_log(_get_output_directory(job))
        return log if log and (log.history or any(curve["trial"] is not None for curve in self.curves[job])) else None

    def _log_curve(self, store: TrackingStore, curve: Curve, log: TrainingLog) -> None:
        is_trial = curve["trial"] is not None
        # The workflow may have logged a finished job since the last poll.
        if log.outcome and any(
            IDENTITY_TAG in run.data.tags for run in store.find_runs({MODEL_TAG: get_model_key(curve)})
        ):
            return
        run = store.open_run(curve, None if is_trial else log.settings)
        self.run_ids.add(run.info.run_id)
        if is_trial:
            self.run_ids.add(store.log_trial(curve, run, log).info.run_id)
        else:
            store.log_training(run, log)

    def finish(self) -> None:
        """Complete the finished runs and close the others, because the workflow does not sync after a failure."""
        if self.run_ids:
            self.poll()
            with open_store(self.name) as store:
                tracked_runs = sync_runs(store, Results.read(self.name)) if self.name in list_experiments() else []
                store.close_unfinished(self.run_ids)
                sync_artifacts(store, tracked_runs)

    def poll_until_closed(self, stream: IO[str]) -> None:
        """Poll until `stream` reaches end of file."""
        stop_event = threading.Event()

        def wait_for_eof() -> None:
            stream.read()
            stop_event.set()

        threading.Thread(target=wait_for_eof, daemon=True).start()
        self.poll_until_set(stop_event)

    def poll_until_set(self, stop_event: threading.Event) -> None:
        """Poll until `stop_event` is set, then finish. After an error, pause for `RETRY_SECONDS`."""
        retry_time = 0.0
        while True:
            is_stopping = stop_event.wait(POLL_SECONDS)
            try:
                if is_stopping or time.monotonic() >= retry_time:
                    (self.finish if is_stopping else self.poll)()
            except (OpenWorldError, OSError) as error:
                logger.warning("Live curves are paused, and training continues. %s", error)
                retry_time = time.monotonic() + RETRY_SECONDS
            if is_stopping:
                return
