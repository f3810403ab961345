"""Defines the stored manifests: the plan of a config, and the published contents of a data set's directory."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, cast

from openworld.artifacts.layout import EXPERIMENT_FILE, PUBLISHED_FILE, RESULTS
from openworld.artifacts.store import PLANS
from openworld.utils.serialization import Record, read_json

type Kind = Literal["method", "predictor"]


class PublishedPart(TypedDict):
    """A part describes where one job's files are published in a data set's directory."""

    job: str  # its directory in the store
    place: str  # the published directory, relative to the data set's
    log: str  # the name of its published log
    rests_on: dict[str, str]  # the job of each part that it depends on
    trials: NotRequired[list[str]]  # the jobs from which it chose the best
    optional: NotRequired[bool]  # built only if it is named as a target
    role: NotRequired[Literal["model", "metrics"]]
    kind: NotRequired[Kind]
    label: NotRequired[str]
    seed: NotRequired[int]


class Curve(TypedDict):
    """This record identifies the MLflow run that a job's training curve belongs to."""

    dataset: str
    kind: Kind
    label: str
    seed: int
    model: str
    trial: int | None


class PlannedJob(TypedDict):
    """This record holds a job's title, direct dependencies and training curves."""

    title: str
    needs: list[str]
    curves: list[Curve]


class InputDigests(TypedDict):
    """This record holds the digests of the input files and config of a data set's results."""

    files: dict[str, str]  # each file's digest
    config_files: list[str]
    config_digest: str


class DatasetPlan(TypedDict):
    """This record lists the planned parts and the inputs of one data set."""

    parts: dict[str, PublishedPart]  # in topological order
    inputs: InputDigests


class PlanRecord(TypedDict):
    """This record lists all jobs of one config, and where their results are published."""

    fingerprint: str
    name: str
    config: Record
    jobs: dict[str, PlannedJob]  # by their directories in the store
    datasets: dict[str, DatasetPlan]


class Publication(TypedDict):
    """This record is published.json, the manifest of a data set's directory."""

    plan: str
    config: Record
    inputs: InputDigests
    parts: dict[str, PublishedPart]
    earlier: list[str]  # the parts that an earlier plan produced, and that this one has not replaced
    missing: list[str]  # a line for each result that the plan lacks, with the reason
    files: list[str]
    digests: NotRequired[dict[str, str]]  # of each published result file; release 0.5.0 wrote none
    results: NotRequired[dict[str, str]]  # the id of each published result, by job
    uses: list[str]  # the parts' jobs and their transitive dependencies


def read_publication(dataset: Path) -> Publication | None:
    """Return the manifest of the directory `dataset`, or None for an export or for format version 2."""
    return cast(Publication, read_json(path)) if (path := dataset / PUBLISHED_FILE).exists() else None


def get_plan_path(fingerprint: str) -> Path:
    """Return the path of the plan with `fingerprint`."""
    return PLANS / f"{fingerprint}.json"


def read_plan(fingerprint: str) -> PlanRecord:
    """Read the plan with `fingerprint` from the store."""
    return cast(PlanRecord, read_json(get_plan_path(fingerprint)))


def read_last_plan(experiment: str) -> PlanRecord | None:
    """Return the plan of the last run of `experiment`, finished or not, or None if there is none."""
    with suppress(FileNotFoundError, KeyError):
        return read_plan(read_json(RESULTS / experiment / EXPERIMENT_FILE)["plan"])
    return None
