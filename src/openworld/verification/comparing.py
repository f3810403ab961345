"""Finds what differs between two experiments: their settings, data and code, and each method's accuracy."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from openworld.artifacts.layout import RESULTS
from openworld.artifacts.loading import Dataset, Results, Run, list_experiments
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.models import list_datasets, read_published_config
from openworld.artifacts.publishing import check_published_files
from openworld.errors import OpenWorldError, format_suggestion
from openworld.reporting.scores import Scores
from openworld.utils.serialization import Record
from openworld.verification.bundle_format import open_bundle

ABSENT = "(none)"
# Each model's stored settings are compared instead of the last two, because they include the selected values.
IGNORED_CONFIG_KEYS = ("name", "settings", "predictors")

type Change = tuple[str, str, str]  # what differs, and its values in A and in B


@dataclass(frozen=True)
class AccuracyDifference:
    """This class holds one method's mean test MRR on a group of shapes, in both experiments."""

    label: str
    group: str
    first: float
    second: float
    interval: tuple[float, float] | None  # of `second - first` at 95%, if the queries are the same


@dataclass(frozen=True)
class DatasetComparison:
    """This class holds all differences on one data set."""

    name: str
    changes: dict[str, list[Change]]  # under Settings, Data and Code
    accuracy: list[AccuracyDifference]


def open_results(source: str, stack: ExitStack) -> Results:
    """Return the results of `source`: an experiment's name, a directory or a bundle, which `stack` keeps open."""
    path = Path(source).expanduser()
    if path.is_file():
        return stack.enter_context(open_bundle(path)).read_results()
    if source in (names := list_experiments()):
        path = RESULTS / source
    elif not path.is_dir():
        suggestion = format_suggestion(source, names) if names else ""
        raise OpenWorldError(f"{source!r} is not an experiment, a directory or a bundle. {suggestion}".strip())
    directories = list_datasets(path)
    if len(parents := {directory.parent for directory in directories}) != 1:
        raise OpenWorldError(f"{path} must hold the results of one experiment, but holds {len(parents)}.")
    check_published_files(parents.pop())
    config = read_published_config(directories[0]) or {}
    return Results(source, config, [Dataset.read(directory, config) for directory in directories])


def compare_results(first: Results, second: Results) -> list[DatasetComparison]:
    """Compare the data sets that have the same name. Two experiments on one data set each are compared anyway."""
    pairs = [(left, right) for left in first.datasets for right in second.datasets if left.name == right.name]
    if not pairs and len(first.datasets) == len(second.datasets) == 1:
        pairs = [(first.datasets[0], second.datasets[0])]
    if not pairs:
        raise OpenWorldError(f"{first.name} and {second.name} have no data set in common.")
    configs = [
        {key: value for key, value in results.config.items() if key not in IGNORED_CONFIG_KEYS}
        for results in (first, second)
    ]
    return [
        DatasetComparison(
            left.name if left.name == right.name else f"{left.name} and {right.name}",
            {
                "Settings": [*_iter_changes(configs[0], configs[1]), *_iter_model_changes(left, right, ("settings",))],
                "Data": list(_iter_changes(_describe_data(left), _describe_data(right))),
                "Code": list(_iter_code_changes(left, right)),
            },
            list(_iter_accuracy_differences(left, right)),
        )
        for left, right in pairs
    ]


def _iter_changes(first: object, second: object, key: str = "") -> Iterator[Change]:
    """Yield each value that differs between two nested records, under its dotted `key`."""
    if isinstance(first, dict) and isinstance(second, dict):
        for name in first | second:
            yield from _iter_changes(first.get(name), second.get(name), f"{key}.{name}" if key else str(name))
    elif first != second:
        yield key, _format_value(first), _format_value(second)


def _format_value(value: object) -> str:
    return ABSENT if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _iter_model_changes(first: Dataset, second: Dataset, fields: tuple[str, ...]) -> Iterator[Change]:
    """Yield the differences in the `fields` of the records of the models that both data sets have."""
    for prefix, first_runs, second_runs in (
        ("predictors", first.predictors, second.predictors),
        ("settings", first.methods, second.methods),
    ):
        first_records, second_records = (_get_first_records(runs) for runs in (first_runs, second_runs))
        for label in (label for label in first_records if label in second_records):
            for field in fields:
                key = {"settings": f"{prefix}.{label}", "code": f"code of {label}"}.get(field, field)
                yield from _iter_changes(first_records[label].get(field), second_records[label].get(field), key)


def _get_first_records(runs: list[Run]) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for run in runs:
        records.setdefault(run.label, dict(run.model))
    return records


def _iter_code_changes(first: Dataset, second: Dataset) -> Iterator[Change]:
    return iter(
        dict.fromkeys(_iter_model_changes(first, second, ("code", "commits", "versions", "device", "precision")))
    )


def _describe_data(dataset: Dataset) -> Record:
    manifest = read_publication(dataset.directory)
    digests = manifest["inputs"]["files"] if manifest else {}
    return {
        "graph": dataset.graph.get("fingerprint"),
        "queries": {split: dataset.queries.get(split, {}).get("digests", {}) for split in ("valid", "test")},
        "file": {Path(name).name: digest for name, digest in digests.items()},
    }


def _iter_accuracy_differences(first: Dataset, second: Dataset) -> Iterator[AccuracyDifference]:
    if not first.methods or not second.methods:
        return
    first_scores, second_scores = Scores(first), Scores(second)
    first_digests, second_digests = (dataset.queries["test"]["digests"] for dataset in (first, second))
    for group in first_scores.groups:
        shapes = tuple(shape for shape in group.shapes if shape in second_scores.sets)
        is_paired = first.graph["fingerprint"] == second.graph["fingerprint"] and all(
            first_digests[shape] == second_digests[shape] for shape in shapes
        )
        title = group.mean if shapes == group.shapes and group.mean.startswith("avg") else " ".join(shapes)
        for label in first_scores.runs:
            estimates = first_scores.estimate(label, shapes), second_scores.estimate(label, shapes)
            if estimates[0] and estimates[1]:
                interval = None
                if is_paired:
                    difference = second_scores.measure_difference(label, label, shapes, other_scores=first_scores)
                    interval = difference.compute_interval()
                yield AccuracyDifference(label, title, estimates[0].mean, estimates[1].mean, interval)
