"""Maintains the marker files from which Snakemake decides which jobs to run. The store's manifests are the truth."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from openworld.artifacts import store
from openworld.pipeline.jobs import Job
from openworld.utils.serialization import write_text

STAMP_DIRECTORY = store.PLANS / "show"


def synchronize_markers(jobs: Iterable[Job], snapshot: store.StoreSnapshot) -> None:
    """Give exactly the current `jobs`, which are in topological order, a marker that is no older than their inputs'."""
    modification_times: dict[Job, int] = {}
    for job in jobs:
        if not snapshot.is_current(job.key):
            # Another run may have finished it since the snapshot.
            if job.marker.exists() and not store.StoreSnapshot().is_current(job.key):
                job.marker.unlink(missing_ok=True)
            continue
        if not job.marker.exists():
            job.marker.touch()
        marker_time = job.marker.stat().st_mtime_ns
        latest_time = max([marker_time, *(modification_times.get(dependency, 0) for dependency in job.dependencies)])
        if latest_time > marker_time:
            os.utime(job.marker, ns=(latest_time, latest_time))
        modification_times[job] = latest_time


def update_stamp(published_file: Path, *, is_stale: bool) -> Path:
    """Return an input for the rule of `published_file`, which is newer than that file if and only if it `is_stale`."""
    path = STAMP_DIRECTORY / f"{published_file.relative_to(store.RESULTS)}.stamp"
    if is_stale or not path.exists():
        write_text(path, str(time.time_ns()))  # Snakemake ignores a newer input whose content is unchanged
    if not is_stale:
        os.utime(path, (1, 1))
    return path
