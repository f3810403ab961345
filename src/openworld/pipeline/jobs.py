"""Defines a job of the workflow, whose dependencies determine its directory in the store."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from openworld.artifacts.store import MARKER_FILE, STORE
from openworld.config.model_config import ModelConfig
from openworld.pipeline.stage_table import STAGES, StageSpec
from openworld.utils.dependencies import get_transitive_dependencies
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.serialization import Record

type JobInput = Job | Sequence[Job] | Mapping[str, Job | None] | None
type JobInputs = Mapping[str, JobInput]


@dataclass(frozen=True, eq=False)
class Job:
    """A job is one call of a stage's function, identified by the fingerprint of its inputs, arguments and code."""

    stage: str
    title: str  # for display
    dataset: str
    inputs: JobInputs  # the jobs that it depends on, by parameter name; the function receives their directories
    arguments: Record  # the other values that the result depends on
    code: str
    files: dict[str, str] = field(default_factory=dict)  # the digest of each user file that it reads
    # Further arguments, which change no result: a name for messages, the device, where a file is.
    placement: Record = field(default_factory=dict)
    sources: tuple[Path, ...] = ()  # the modules that `code` starts from
    models: tuple[ModelConfig, ...] = ()  # the method or predictor that it runs, then a method's predictor
    hint: str = ""  # the prefix of its directory's name
    parts: tuple[Job, ...] = ()  # if any, it only joins their results, into the same result as without them

    @property
    def spec(self) -> StageSpec:
        """Return the declaration of the job's stage."""
        return STAGES[self.stage]

    @property
    def outputs(self) -> list[str]:
        """Return the names of the job's files that can be targets."""
        return [name.format_map(self.arguments) for name in self.spec.outputs]

    @cached_property
    def dependencies(self) -> list[Job]:
        """Return the direct dependencies: the jobs in `inputs` and `parts`."""
        return list(dict.fromkeys(job for value in (*self.inputs.values(), self.parts) for job in _list_jobs(value)))

    @property
    def trials(self) -> list[Job]:
        """Return the trials from which the job chooses the best, if it does."""
        return _list_jobs(self.inputs["trials"]) if self.stage == "choose" else []

    @cached_property
    def transitive_dependencies(self) -> list[Job]:
        """Return the transitive dependencies in breadth-first order."""
        return get_transitive_dependencies(self.dependencies, lambda job: job.dependencies)

    def _resolve_arguments(self) -> Record:
        return {name: _resolve_input(value) for name, value in self.inputs.items()} | self.arguments

    @cached_property
    def fingerprint(self) -> str:
        """Return the digest of everything that the result depends on."""
        return compute_fingerprint(
            self.stage, json.loads(_serialize_json(self._resolve_arguments())), self.code, list(self.files.values())
        )

    @cached_property
    def key(self) -> str:
        """Return the job's directory relative to the store."""
        return f"{self.stage}/{self.hint}-{self.fingerprint}"

    @cached_property
    def directory(self) -> Path:
        """Return the job's directory."""
        return STORE / self.key

    @property
    def marker(self) -> Path:
        """Return the path of the file that tells Snakemake that the job is finished."""
        return self.directory / MARKER_FILE

    def to_json(self, last_edit: int, forced_by: str | None = None) -> str:
        """Return the argument of `openworld stage`. With `forced_by`, a run's id, it replaces an earlier result."""
        planned = {"code": self.code, "sources": self.sources, "last_edit": last_edit, "files": self.files}
        planned |= {"needs": [job.key for job in self.dependencies], "forced_by": forced_by}
        planned["includes"] = [job.key for job in (*self.parts, *self.trials)]  # their costs count as its own
        arguments = self._resolve_arguments()
        for name, value in self.placement.items():
            # A mapping of inputs, such as `method`, is extended. Any other argument is replaced.
            arguments[name] = arguments[name] | value if name in self.inputs else value
        if self.parts:
            arguments["parts"] = _resolve_input(self.parts)
        return _serialize_json({"stage": self.stage, "output": self.directory, **arguments, "planned": planned})


def _list_jobs(value: JobInput) -> list[Job]:
    if isinstance(value, Job):
        return [value]
    return [job for job in (value.values() if isinstance(value, Mapping) else value or ()) if job]


def _resolve_input(value: JobInput) -> Any:
    """Replace each job in `value` by its directory, whose name contains its fingerprint."""
    if isinstance(value, Job):
        return str(value.directory)
    if isinstance(value, Mapping):
        return {name: _resolve_input(job) for name, job in value.items()}
    return None if value is None else [_resolve_input(job) for job in value]


def _serialize_json(values: Record) -> str:
    def serialize_value(value: object) -> str:
        if isinstance(value, Job):
            raise TypeError(f"The job {value.key} is a dependency, so it must be declared in `inputs`.")
        return str(value)

    return json.dumps(values, default=serialize_value)
