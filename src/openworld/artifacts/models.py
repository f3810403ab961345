"""Finds the trained methods in a directory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from openworld.artifacts.layout import SETTINGS_FILE, WEIGHTS_FILE, is_dataset
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.migrations import read_legacy_config
from openworld.artifacts.records import ModelRecord, read_metrics_record, read_model_record
from openworld.errors import OpenWorldError
from openworld.utils.serialization import Record


@dataclass(frozen=True)
class StoredModelInfo:
    """This class describes a stored method without loading its weights."""

    directory: Path  # <dataset>/<label>/seed<k>
    record: ModelRecord
    validation: dict[str, float]  # MRR by shape

    @property
    def label(self) -> str:
        """Return the method's label, which is the name of its parent directory."""
        return self.directory.parent.name

    @classmethod
    def read(cls, directory: Path) -> StoredModelInfo:
        """Read the record and the validation MRR of the method in `directory`."""
        record, metrics = read_model_record(directory), read_metrics_record(directory)
        by_shape = metrics["valid"] if metrics and metrics["model"] == record["fingerprint"] else {}
        return cls(directory, record, {shape: values["mrr"] for shape, values in by_shape.items()})


def list_datasets(directory: Path) -> list[Path]:
    """Return `directory` if it is a data set, or else the data sets up to two levels under it."""
    if is_dataset(directory):
        return [directory]
    return sorted(path for pattern in ("[!.]*", "[!.]*/*") for path in directory.glob(pattern) if is_dataset(path))


def find_dataset(directory: Path) -> Path:
    """Return `directory` if it is a data set, or else the only data set under it."""
    if not (datasets := list_datasets(directory)):
        raise OpenWorldError(
            f"{directory} holds no trained model. Run the workflow first, or name a directory with --model."
        )
    if len(datasets) > 1:
        raise OpenWorldError("\n  ".join(["Choose a data set with --model:", *map(str, datasets)]))
    return datasets[0]


def find_models(directory: Path | None, label: str | None = None) -> tuple[Path, list[StoredModelInfo]]:
    """Return the data set's directory for `directory`, and the first seed of each method, or only of `label`."""
    directory = directory.expanduser() if directory else Path("results")
    resolved = directory.resolve()
    is_seed_directory = (directory / SETTINGS_FILE).is_file() and is_dataset(resolved.parent.parent)
    if is_seed_directory or (any(directory.glob(f"seed*/{SETTINGS_FILE}")) and is_dataset(resolved.parent)):
        method_directory = resolved.parent if is_seed_directory else resolved
        if label not in (None, method_directory.name):
            raise OpenWorldError(
                f"{directory} holds {method_directory.name}, not {label}. Name the data set's folder instead."
            )
        if is_seed_directory and (directory / WEIGHTS_FILE).exists():
            return method_directory.parent, [StoredModelInfo.read(resolved)]
        directory, label = method_directory.parent, method_directory.name
    dataset = find_dataset(directory)
    by_label = _find_first_seeds(dataset, any_label=label is not None)
    if label and label not in by_label:
        raise OpenWorldError(f"{dataset} has no trained {label!r}. It has: {', '.join(sorted(by_label)) or 'none'}.")
    if not by_label:
        raise OpenWorldError(f"{dataset} holds no trained method yet. Run the workflow first.")
    return dataset, [StoredModelInfo.read(by_label[name]) for name in ([label] if label else sorted(by_label))]


def read_published_config(dataset: Path) -> Record | None:
    """Return the config of the results in the directory `dataset`, or None for an export."""
    if manifest := read_publication(dataset):
        return manifest["config"]
    return read_legacy_config(dataset)


def _find_first_seeds(dataset: Path, *, any_label: bool) -> dict[str, Path]:
    """Return the directory of each method's first seed in `dataset`, by label.

    A legacy directory also holds methods and seeds that are no longer in its config. `any_label` includes such methods.
    """
    config = read_published_config(dataset) or {}
    seeds = [f"seed{seed}" for seed in config.get("seeds", ())]

    def get_sort_key(directory: Path) -> tuple[int, int, str]:
        return (
            seeds.index(directory.name) if directory.name in seeds else len(seeds),
            len(directory.name),
            directory.name,
        )

    directories = sorted(
        (path.parent for path in dataset.glob(f"*/seed*/{WEIGHTS_FILE}")), key=get_sort_key, reverse=True
    )
    by_label = {directory.parent.name: directory for directory in directories}
    configured = {label: directory for label, directory in by_label.items() if label in config.get("methods", ())}
    return by_label if any_label else configured or by_label


def sort_by_preference(
    models: list[StoredModelInfo], priority: Callable[[StoredModelInfo], int]
) -> list[StoredModelInfo]:
    """Sort `models` by descending `priority`, then by validation MRR on the shapes that all were scored on."""
    shape_sets = [set(model.validation) for model in models if model.validation]
    common_shapes = set.intersection(*shape_sets) if shape_sets else set()

    def get_sort_key(model: StoredModelInfo) -> tuple[int, bool, float]:
        mrr_values = [model.validation.get(shape, 0.0) for shape in sorted(common_shapes or model.validation)]
        # A preferred method goes before its named variants.
        is_plain = priority(model) > 0 and model.label == model.record["method"]
        return priority(model), is_plain, fmean(mrr_values or [0.0])

    return sorted(models, key=get_sort_key, reverse=True)
