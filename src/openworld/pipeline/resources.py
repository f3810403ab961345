"""Estimates the resources that each job requests. Until a graph has been read, only its file size is known."""

import os
from functools import cache
from importlib.metadata import version

from openworld.pipeline.data_jobs import DataJobs
from openworld.pipeline.jobs import Job
from openworld.pipeline.plan import Plan
from openworld.settings import Settings
from openworld.stages.placement import select_job_device
from openworld.utils import nvml

# Below this many megabytes of triples, jobs gain more from running in parallel than from threads.
SMALL_MEGABYTES = 1
# Below this many, a graph is assumed to be of the size class `small`, which is defined by its entity count.
SMALL_CLASS_MEGABYTES = 0.5
TRIPLES_PER_MEGABYTE = 20_000
MAX_THREADS = 8
GPU_JOB_THREADS = 2
# Python's sets of answers take many times the size of their pickle, and that of an official data set's triples.
UNPICKLED_PER_PICKLE = 20
UNPICKLED_PER_TRIPLES = 250


class ResourceRequest:
    """This class computes the resources that `job` in `plan` requests from a scheduler."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self.plan, self.job = plan, job
        dataset = DataJobs(plan, job.dataset)
        sizes = {path: path.stat().st_size / 1e6 for path in dataset.list_source_files()}
        pickle_megabytes = [sizes.pop(path) for path in list(sizes) if path.suffix == ".pkl"]
        text_megabytes = sum(
            size if path.suffix in (".txt", ".tsv", ".csv") else 5 * size for path, size in sizes.items()
        )
        self.megabytes = float(dataset.entry.get("megabytes", text_megabytes))
        official_megabytes = UNPICKLED_PER_TRIPLES * self.megabytes if "betae" in dataset.entry else 0
        self.unpickled_megabytes = (
            official_megabytes + UNPICKLED_PER_PICKLE * sum(pickle_megabytes) if job.stage == "queries" else 0
        )
        self.is_small = self.megabytes < SMALL_MEGABYTES

    def get_thread_count(self, *, has_gpu: bool = False, core_count: int | None = None) -> int:
        """Return the thread count.

        Args:
            has_gpu: Whether the host has a GPU, with which a job needs fewer cores.
            core_count: The cores that all jobs share, or None on a cluster.
        """
        if self.is_small:
            return 1
        is_on_gpu = self.get_gpu_count() and (has_gpu or self.job.placement["device"] != "auto")
        uses_threads = any(model.spec.settings_type.uses_cpu_threads for model in self.job.models)
        thread_count = GPU_JOB_THREADS if is_on_gpu and not uses_threads else MAX_THREADS
        # Two jobs on one thread each finish sooner than they do in turn on two threads.
        return min(thread_count, max(1, core_count // self._count_fold_peers())) if core_count else thread_count

    def _count_fold_peers(self) -> int:
        """Return how many predictors a cross-fitted method needs if this job trains one of them, and otherwise 1."""
        if self.job.stage not in ("pretrain", "fold"):
            return 1
        methods = (job for job in self.plan.jobs.values() if "folds" in job.inputs and self.job in job.dependencies)
        return 1 + max((sum(job.stage == "fold" for job in method.dependencies) for method in methods), default=0)

    @property
    def memory_mb(self) -> int:
        """Return the memory of the first attempt."""
        return int((2000 if self.is_small else 4000 + 20 * self.megabytes) + self.unpickled_megabytes)

    @property
    def runtime_minutes(self) -> int:
        """Return the time limit of the first attempt."""
        return 20 if self.is_small else 120 + int(2 * self.megabytes)

    def get_gpu_count(self) -> int:
        """Return 1 if the config and the file size say that the job uses a GPU. The submitting host may have none."""
        device = self.job.placement.get("device", "cpu")
        if device == "auto" and self.megabytes < SMALL_CLASS_MEGABYTES:
            triple_count = int(self.megabytes * TRIPLES_PER_MEGABYTE)
            trials = self._list_small_graph_trials()
            return int(any(select_job_device(device, "small", triple_count, settings) != "cpu" for settings in trials))
        return int(device != "cpu")

    def _list_small_graph_trials(self) -> list[list[Settings]]:
        """Return each list of settings that the job may train with on a `small` graph."""
        if not self.job.spec.trains_model:
            return [[]]
        model = self.job.models[0]
        overrides = model.overrides if "settings_source" in self.job.inputs else self.job.arguments["overrides"]
        return [[settings] for settings in model.spec.settings_type.build_variants(overrides, "small")]


@cache
def has_local_gpu() -> bool:
    """Return whether this host seems to have a GPU for PyTorch, without importing it or initialising CUDA."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and nvml.count_gpus() > 0 and not version("torch").endswith("+cpu")
