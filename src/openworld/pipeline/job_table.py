"""Gives the workflow's rules the inputs, resources and command of each job.

The submitting host builds the table from the plan. A cluster node reads it from the store, so that it runs the job as
it was planned, whatever the config says by then.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from openworld.artifacts.store import MARKER_FILE, STORE

NO_MATCH_PATTERN = "(?!)"  # a pattern that never matches


class JobEntry(TypedDict):
    """This record holds what a rule needs to run one job."""

    inputs: list[str]  # the keys of its dependencies
    json: str  # the argument of `openworld stage`
    threads: int
    memory_mb: int  # of the first attempt
    runtime_minutes: int  # of the first attempt
    gpu_count: int


@dataclass(frozen=True)
class UntrackedParameter:
    """Snakemake ignores a parameter of this type when it decides what to rerun. The job's fingerprint decides that."""

    text: str

    def __format__(self, format_spec: str) -> str:
        return self.text


@dataclass
class JobTable:
    """This class holds the jobs of one experiment.

    Attributes:
        name: The experiment's name.
        fingerprint: The plan's fingerprint.
        job_keys: The directory of every planned job, relative to the store.
        published_keys: Those of the jobs whose results are published.
        entries: The entries that have been built so far, by key.
        is_on_cluster: Whether a scheduler runs the jobs.
    """

    name: str
    fingerprint: str
    job_keys: list[str]
    published_keys: list[str]
    entries: dict[str, JobEntry]
    is_on_cluster: bool = False

    def get_entry(self, key: str) -> JobEntry:
        """Return the entry of the job `key`."""
        return self.entries[key]

    def get_job_pattern(self, stage: str) -> str:
        """Return a regular expression that matches the directory names of the jobs of `stage`."""
        return build_alternation_pattern(
            key.removeprefix(f"{stage}/") for key in self.job_keys if key.startswith(f"{stage}/")
        )

    def get_job_json(self, key: str, gpu_count: int) -> UntrackedParameter:
        """Return the JSON of the job `key`. On a cluster, a job with a `gpu_count` of 0 uses no GPU of its node."""
        job = json.loads(self.get_entry(key)["json"])
        if self.is_on_cluster and not gpu_count and job.get("device") == "auto":
            job["device"] = "cpu"
        return UntrackedParameter(json.dumps(job))

    def get_view_json(self, stage: str, **arguments: str) -> str:
        """Return the JSON of a job of `stage`, whose output is not stored, with its further `arguments`."""
        identity = {"plan": self.fingerprint} if stage == "publish" else {"name": self.name}
        return json.dumps({"stage": stage, **identity, **arguments})

    def get_target_pattern(self) -> str:
        """Return a regular expression that matches the files within results/<name>/ that can be targets."""
        return NO_MATCH_PATTERN


def get_marker_paths(keys: Iterable[str]) -> list[Path]:
    """Return the marker of each job in `keys`."""
    return [STORE / key / MARKER_FILE for key in keys]


def build_alternation_pattern(names: Iterable[str]) -> str:
    """Return a regular expression that matches any of `names`, or nothing if there are none."""
    return "|".join(map(re.escape, names)) or NO_MATCH_PATTERN
