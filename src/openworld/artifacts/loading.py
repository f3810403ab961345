"""Loads an experiment's finished results from its files."""

from dataclasses import dataclass, field
from pathlib import Path

from openworld.artifacts.layout import (
    CASES_FILE,
    EXPERIMENT_FILE,
    EXTERNAL_METHOD,
    HISTORY_FILE,
    NOT_APPLICABLE_FILE,
    RESULTS,
    SETTINGS_FILE,
    get_dataset_directory,
    get_method_directory,
    get_predictor_directory,
    get_queries_path,
    is_dataset,
)
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.migrations import list_legacy_runs
from openworld.artifacts.models import read_published_config
from openworld.artifacts.records import MetricsRecord, ModelRecord, read_metrics_record, read_model_record
from openworld.artifacts.staleness import get_staleness_warning
from openworld.errors import OpenWorldError, format_suggestion
from openworld.utils.serialization import Record, read_json, read_table_metadata


@dataclass(frozen=True)
class Run:
    """A run is one evaluated method or predictor with one seed."""

    label: str
    seed: int
    directory: Path
    model: ModelRecord
    metrics: MetricsRecord
    history: list[Record]
    cases: Record  # for each case study that it can answer, the result of each query

    @property
    def is_external(self) -> bool:
        """Return whether the scores are external, in which case the costs are unknown."""
        return self.model.get("method") == EXTERNAL_METHOD

    @property
    def peak_memory_mb(self) -> int:
        """Return the peak host memory over training and evaluation."""
        return max(self.model["peak_memory_mb"]["host"], self.metrics.get("peak_memory_mb", {}).get("host", 0))


def group_by_label(runs: list[Run]) -> dict[str, list[Run]]:
    """Group `runs` by label, preserving their order."""
    grouped: dict[str, list[Run]] = {}
    for run in runs:
        grouped.setdefault(run.label, []).append(run)
    return grouped


@dataclass
class Dataset:
    """This class holds the published results of one data set."""

    name: str
    directory: Path
    graph: Record = field(default_factory=dict)  # the metadata of triples.parquet
    queries: dict[str, Record] = field(default_factory=dict)  # the metadata of each split's file
    cases: Record = field(default_factory=dict)  # queries/cases.json
    methods: list[Run] = field(default_factory=list)
    predictors: list[Run] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # jobs without a current result, each with the reason
    not_applicable: dict[str, str] = field(default_factory=dict)  # methods that cannot run on it, each with the reason
    predictors_not_applicable: dict[str, str] = field(default_factory=dict)
    staleness_warning: str | None = None  # a warning, if the results are stale

    @classmethod
    def read(cls, directory: Path, config: Record) -> Dataset:
        """Load the results in `directory`. `config` orders the runs, and selects them in a legacy directory."""
        dataset = cls(directory.name, directory)
        if not is_dataset(directory):
            dataset.missing.append("the graph has not been read")
            return dataset
        dataset.graph = read_table_metadata(directory / "graph" / "triples.parquet")
        dataset.staleness_warning = get_staleness_warning(directory, include_missing=False)
        files = {split: get_queries_path(directory, split) for split in ("train", "valid", "test")}
        dataset.queries = {split: read_table_metadata(path) for split, path in files.items() if path.exists()}
        if (cases := directory / "queries" / CASES_FILE).exists():
            dataset.cases = read_json(cases)
        if manifest := read_publication(directory):
            dataset.missing = list(manifest["missing"])
            parts = [part for part in manifest["parts"].values() if part.get("role") == "metrics"]
            run_keys = [(part["kind"], part["label"], part["seed"]) for part in parts]
        else:
            run_keys = list_legacy_runs(directory, config)
        for kind, label, seed in run_keys:
            runs, get_directory = (
                (dataset.methods, get_method_directory)
                if kind == "method"
                else (dataset.predictors, get_predictor_directory)
            )
            if (path := get_directory(directory, label, seed) / NOT_APPLICABLE_FILE).exists():
                reasons = dataset.not_applicable if kind == "method" else dataset.predictors_not_applicable
                reasons[label] = read_json(path)["reason"]
            elif run := dataset._read_run(get_directory(directory, label, seed), label, seed):
                runs.append(run)
        order = {label: index for index, label in enumerate(config.get("methods", ()))}
        dataset.methods.sort(key=lambda run: order.get(run.label, len(order)))
        return dataset

    def _read_run(self, directory: Path, label: str, seed: int) -> Run | None:
        is_trained = (directory / SETTINGS_FILE).exists() and (directory / HISTORY_FILE).exists()
        if not is_trained or not (metrics := read_metrics_record(directory)):
            self.missing.append(f"{label}, seed {seed}: {'not evaluated' if is_trained else 'not trained'}")
            return None
        model = read_model_record(directory)
        is_current = model["graph"] == self.graph["fingerprint"] and metrics["model"] == model["fingerprint"]
        if "queries" in metrics:
            is_current &= metrics["queries"]["test"] == self.queries.get("test", {}).get("fingerprint")
        if not is_current:
            self.missing.append(f"{label}, seed {seed}: its results are from another graph, model or set of queries")
            return None
        cases = read_json(directory / CASES_FILE) if (directory / CASES_FILE).exists() else {}
        if (cases.get("model"), cases.get("queries")) != (model["fingerprint"], self.cases.get("fingerprint")):
            cases = {}
        return Run(
            label,
            seed,
            directory,
            model,
            metrics,
            read_json(directory / HISTORY_FILE)["history"],
            cases.get("cases", {}),
        )


@dataclass(frozen=True)
class Results:
    """This class holds the published results of one experiment."""

    name: str
    config: Record  # the config that produced them; empty if none is recorded
    datasets: list[Dataset]

    @classmethod
    def read(cls, name: str) -> Results:
        """Load the last complete results of the experiment `name`."""
        if name not in (names := list_experiments()):
            hint = format_suggestion(name, names) if names else "Run the workflow first."
            raise OpenWorldError(f"results/ holds no experiment {name!r}. {hint}")
        directories = sorted(path for path in (RESULTS / name).iterdir() if is_dataset(path))
        newest = max(directories, key=lambda directory: directory.stat().st_mtime)
        config = read_published_config(newest) or {}
        dataset_directories = [
            get_dataset_directory(name, dataset_name) for dataset_name in config.get("datasets", ())
        ] or directories
        return cls(name, config, [Dataset.read(directory, config) for directory in dataset_directories])


def list_experiments() -> list[str]:
    """Return the names of the experiments that have results, ordered by the time of their last run."""

    def get_last_run_time(name: str) -> float:
        return (path if (path := RESULTS / name / EXPERIMENT_FILE).exists() else path.parent).stat().st_mtime

    return sorted({path.parent.name for path in RESULTS.glob("[!.]*/*") if is_dataset(path)}, key=get_last_run_time)
