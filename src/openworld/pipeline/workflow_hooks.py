"""Plans an experiment for Snakemake, and implements the hooks that run before and after the jobs."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

import yaml
lazy import psutil

from openworld.artifacts import manifests, publishing, store
from openworld.artifacts.layout import MLFLOW_FILE, RESULTS, get_dataset_directory
from openworld.artifacts.run_lock import RunLock
from openworld.config.experiment import parse_experiment
from openworld.pipeline.fork_server import ForkServer
from openworld.pipeline.job_table import JobEntry, JobTable, build_alternation_pattern
from openworld.pipeline.jobs import Job
from openworld.pipeline.markers import synchronize_markers, update_stamp
from openworld.pipeline.plan import Plan
from openworld.pipeline.resources import ResourceRequest, has_local_gpu
from openworld.utils.serialization import Record, read_json, write_json

SHUTDOWN_TIMEOUT_SECONDS = 30
OTHER_RUN_MESSAGE = "Another run is in progress in this directory."
# Called with each new supervisor. `openworld run` sets it, because only the Snakefile can construct one.
supervisor_callback: ContextVar[Callable[[Supervisor], None] | None]
supervisor_callback = ContextVar("supervisor_callback", default=None)
_experiment_counts = Counter[int]()  # by the id of the workflow, which may include ours as several modules


def load_job_table(config: Record, workflow: Any) -> JobTable:
    """Return the jobs for Snakemake's `workflow` object: planned from `config`, or as stored if this is a node."""
    # Through the environment, so that moving or renewing the interpreter does not count as a change of code.
    os.environ["OPENWORLD_PYTHON"] = sys.executable
    _experiment_counts[id(workflow)] += 1
    variable = f"OPENWORLD_RUN_{_experiment_counts[id(workflow)]}"
    if workflow.remote_exec and variable in os.environ:
        return JobTable(**read_json(_get_run_directory(os.environ[variable]) / "jobs.json"))
    supervisor = Supervisor(config, workflow)
    os.environ[variable] = supervisor.run_id
    workflow.register_envvars(variable)
    return supervisor


def _get_run_directory(run_id: str) -> Path:
    return store.PLANS / "runs" / run_id


class Supervisor(JobTable):
    """This class plans the experiment in `config` for Snakemake's `workflow` object, on the submitting host.

    Every planned job is in Snakemake's graph, with a marker as its only output, so Snakemake can delete no result.
    """

    def __init__(self, config: Record, workflow: Any) -> None:
        self.experiment = parse_experiment(config | _read_profile_device(sys.argv, workflow))
        self.plan = Plan(self.experiment, [Path(path) for path in workflow.configfiles])
        self.record = self.plan.record
        published_keys = [job.key for job in self.plan.list_published_jobs()]
        super().__init__(self.experiment.name, self.record["fingerprint"], list(self.plan.jobs), published_keys, {})
        self.run_id = uuid.uuid4().hex
        self.root = Path.cwd()
        self.workflow = workflow
        self.metrics_process: subprocess.Popen[bytes] | None = None
        self.fork_server: ForkServer | None = None
        self.interrupted = self.has_other_run = False
        self.snapshot = store.StoreSnapshot()
        self.forced_keys: set[str] | None = None  # unknown until Snakemake builds its graph
        if workflow.is_main_process:
            self._prepare()
        if callback := supervisor_callback.get():
            callback(self)

    def _prepare(self) -> None:
        self.lock = RunLock()
        self.has_other_run = not self.lock.try_acquire_exclusive()
        if self.has_other_run:
            print(OTHER_RUN_MESSAGE, file=sys.stderr)
        else:
            shutil.rmtree(Path(".snakemake", "locks"), ignore_errors=True)  # left by a killed run
            Path(".snakemake", "locks").mkdir(parents=True, exist_ok=True)
        self.lock.acquire_shared()
        write_json(manifests.get_plan_path(self.fingerprint), self.record)
        synchronize_markers(self.plan.jobs.values(), self.snapshot)
        if not publishing.is_published(self.record, self.snapshot):
            publishing.get_marker_path(self.name, self.fingerprint).unlink(missing_ok=True)

    def get_entry(self, key: str) -> JobEntry:
        self._read_run_options()
        if key not in self.entries:
            job = self.plan.jobs[key]
            request, dependencies = ResourceRequest(self.plan, job), job.dependencies
            if not self.forced_keys and self.snapshot.is_current(key):
                # It may have been computed in one piece, and then it needs no per-shape jobs.
                dependencies = [other for other in dependencies if other not in job.parts or other.marker.exists()]
            self.entries[key] = JobEntry(
                inputs=[dependency.key for dependency in dependencies],
                json=job.to_json(self.plan.last_edit, self.run_id if key in (self.forced_keys or ()) else None),
                threads=request.get_thread_count(
                    has_gpu=self.is_on_cluster or has_local_gpu(),
                    core_count=None if self.is_on_cluster else self.workflow.resource_settings.cores,
                ),
                memory_mb=request.memory_mb,
                runtime_minutes=request.runtime_minutes,
                gpu_count=request.get_gpu_count(),
            )
        return self.entries[key]

    def _read_run_options(self) -> None:
        """Find the forced jobs, and store the table for a cluster. Snakemake sets its options after the Snakefile."""
        if self.forced_keys is not None:
            return
        dag = self.workflow.dag
        # Forcing a published file forces the job that computes it.
        for file, job in self.jobs_by_target.items():
            if str(RESULTS / self.name / file) in dag.forcefiles:
                dag.forcefiles.add(str(job.marker))
        forced_stages = {Path(output).parent.parent for rule in dag.forcerules for output in rule.output}
        self.forced_keys = {
            key
            for key, job in self.plan.jobs.items()
            if job.directory.parent in forced_stages or str(job.marker) in dag.forcefiles
        }
        self.is_on_cluster = bool(self.workflow.remote_exec or not self.workflow.local_exec)
        if self.is_on_cluster and self.workflow.is_main_process:
            self._store_for_nodes()

    def _store_for_nodes(self) -> None:
        directory = _get_run_directory(self.run_id)
        entries = {key: self.get_entry(key) for key in self.job_keys}
        table = JobTable(self.name, self.fingerprint, self.job_keys, self.published_keys, entries, is_on_cluster=True)
        write_json(directory / "jobs.json", vars(table))
        # A node's Snakemake loads the overlays too, and would fail on one that is deleted or half edited.
        settings = self.workflow.config_settings
        settings.configfiles = [
            shutil.copyfile(path, directory / f"{index}.yaml").absolute()
            for index, path in enumerate(settings.configfiles)
        ]

    @cached_property
    def jobs_by_target(self) -> dict[str, Job]:
        """Return the job of each file within results/<name>/ that can be a target."""
        return {
            f"{name}/{part_fields['place']}/{file}": job
            for name, dataset in self.plan.datasets.items()
            for job, part_fields in dataset.parts.values()
            for file in job.outputs
        }

    def get_target_pattern(self) -> str:
        return build_alternation_pattern(self.jobs_by_target)

    def get_target_inputs(self, file: str) -> list[Path]:
        """Return the inputs of the rule that publishes `file`, a key of `jobs_by_target`."""
        job, dataset_directory = self.jobs_by_target[file], get_dataset_directory(self.name, file.partition("/")[0])
        path = RESULTS / self.name / file
        is_current = self.snapshot.is_current(job.key) and publishing.is_file_published(
            dataset_directory, path, job.key
        )
        return [job.marker, update_stamp(path, is_stale=not is_current)]

    def _list_pending_jobs(self) -> list[Job]:
        """Return the jobs that lack a current result, without the per-shape jobs of results that exist."""
        snapshot = store.StoreSnapshot()
        jobs = [job for job in self.plan.list_required_jobs() if not snapshot.is_current(job.key)]
        redundant_jobs = {*job.parts for job in self.plan.jobs.values()} - {*job.parts for job in jobs}
        return [job for job in jobs if job not in redundant_jobs]

    def start(self) -> None:
        """Record the run, and start the live metrics logger if the run is tracked, and the fork server if it helps."""
        publishing.record_run(self.record)
        scheduled_files = {*map(str, job.output) for job in self.workflow.dag.needrun_jobs()}
        jobs = [job for job in self.plan.jobs.values() if str(job.marker) in scheduled_files]
        for job in jobs:
            (job.directory / store.FAILURE_FILE).unlink(missing_ok=True)
        if str(RESULTS / self.name / MLFLOW_FILE) in scheduled_files:
            # It exits when its stdin closes, so it also exits if Snakemake is killed.
            command = [sys.executable, "-m", "openworld", "track", "--follow", "--", self.name]
            with (RESULTS / self.name / "curves.log").open("w") as log:
                self.metrics_process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, process_group=0)
        short_jobs = [job for job in jobs if job.spec.uses_torch and ResourceRequest(self.plan, job).is_small]
        # On other platforms, system libraries are not fork-safe.
        if not self.is_on_cluster and len(short_jobs) > 1 and sys.platform == "linux":
            self.fork_server = ForkServer()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._handle_interrupt)

    @property
    def can_cancel_jobs(self) -> bool:
        """Return whether an interrupt ends the jobs. Snakemake's generic cluster executor needs a command for it."""
        return bool(getattr(self.workflow.executor_settings, "cancel_cmd", True))

    def _handle_interrupt(self, signal_number: int, frame: FrameType | None) -> None:
        """Terminate the jobs on SIGINT. Snakemake would wait for them, and only a terminal sends them the signal."""
        self.interrupted = True
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "stage" in child.cmdline():
                    child.terminate()
        raise KeyboardInterrupt

    def stop(self) -> None:
        """Stop the fork server and the live metrics logger."""
        if self.fork_server:
            self.fork_server.close()
            self.fork_server = None
        if self.metrics_process:
            try:
                self.metrics_process.communicate(timeout=SHUTDOWN_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self.metrics_process.kill()

    def handle_failure(self) -> None:
        """Publish the finished results after a failure or an interruption, and list the missing ones in the report."""
        pending_jobs = dict.fromkeys(self._list_pending_jobs())
        ready_jobs = [job for job in pending_jobs if pending_jobs.keys().isdisjoint(job.dependencies)]
        ended = not self.interrupted and all((job.directory / store.LOG_FILE).exists() for job in ready_jobs)
        if pending_jobs and publishing.publish(self.record, ended=ended) and not self.interrupted:
            command = [sys.executable, "-m", "openworld", "stage", self.get_view_json("report")]
            subprocess.run(command, capture_output=True, check=False)
        self.stop()


def _read_profile_device(arguments: Sequence[str], workflow: Any) -> Record:
    """Return the `device` of the profile in `arguments`, because any --config makes Snakemake drop its `config`."""
    if "device" in workflow.config_settings.config:
        return {}
    tokens = [token for argument in arguments for token in argument.split("=", 1)]
    for flag, value in itertools.pairwise(tokens):
        if flag in ("--workflow-profile", "--profile"):
            path = Path(value) if Path(value).is_file() else Path(value, "config.yaml")
            with suppress(OSError, yaml.YAMLError):
                for setting in (yaml.safe_load(path.read_bytes()) or {}).get("config", ()):
                    if str(setting).startswith("device="):
                        return {"device": setting.removeprefix("device=")}
    return {}
