"""Reports the inputs, commits and software versions that produced the results."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from openworld.artifacts.git_metadata import find_uncommitted_files, has_commit
from openworld.artifacts.loading import Dataset, Run
from openworld.artifacts.manifests import read_publication
from openworld.datasets.catalogue import find_catalogue_entry
from openworld.reporting.presentation import Presentation
from openworld.reporting.tables import Cell, Table
from openworld.reporting.tuning_tables import collect_caveats
from openworld.utils.serialization import Record

REPORT_PACKAGES = ("python", "openworld", "snakemake", "mlflow", "matplotlib")
NOT_RECORDED = "not recorded"


@dataclass(frozen=True)
class CommitStatus:
    """This class holds the commits that some models were trained at, and the inputs that those commits lack."""

    commits: str
    uncommitted_files: list[str]
    has_unlisted_changes: bool  # tracked files had changed, and the record does not name them
    is_verified: bool  # whether the config and the input files could be compared with the commits


def get_fingerprints(dataset: Dataset) -> dict[str, str]:
    """Return the fingerprints of the graph and the query files of `dataset`."""
    metadata_by_name = {"graph": dataset.graph} | {
        f"{split} queries": metadata for split, metadata in dataset.queries.items()
    }
    return {name: metadata["fingerprint"] for name, metadata in metadata_by_name.items() if metadata}


def _get_graph_source(name: str, config: Record) -> Record:
    return config.get("graphs", {}).get(name) or find_catalogue_entry(name) or {}


def is_split_by_config(name: str, config: Record) -> bool:
    """Return whether the `split` of `config` applies to the data set `name`."""
    source = _get_graph_source(name, config)
    parts = (source, source.get("inference") or {})
    return any(part.get("triples") for part in parts) or bool(config.get("split", {}).get("entities"))


def get_effective_config(config: Record) -> Record:
    """Return `config`, without `split` if no data set uses it."""
    is_used = any(is_split_by_config(name, config) for name in config.get("datasets", ()))
    return {key: value for key, value in config.items() if key != "split" or is_used}


def _iter_source_files(source: Record) -> Iterator[str]:
    for key in ("triples", "train", "valid", "test", "betae"):
        paths = source.get(key) or []
        yield from [paths] if isinstance(paths, str) else paths
    if source.get("inference"):
        yield from _iter_source_files(source["inference"])


def describe_sources(dataset: Dataset, config: Record) -> list[str]:
    """Return the sources of `dataset` under `config`: the user's files with their digests, or the download URLs."""
    source = _get_graph_source(dataset.name, config)
    if dataset.name in config.get("graphs", {}):
        digests = manifest["inputs"]["files"] if (manifest := read_publication(dataset.directory)) else {}
        return [
            f"{path} (SHA-256 {digests[path]}…)" if path in digests else path for path in _iter_source_files(source)
        ]
    if "embedded" in source:
        return [f"data/{source['embedded']}, which comes with openworld"]
    downloads = source.get("files", {}) | source.get("inference", {}).get("files", {})
    return [download["url"] for download in downloads.values()] or [NOT_RECORDED]


def _format_finish_time(run: Run) -> str:
    return run.model.get("finished", "")[:16].replace("T", " ")


def _list_runs(datasets: list[Dataset]) -> list[Run]:
    return [run for dataset in datasets for run in (*dataset.predictors, *dataset.methods)]


def _format_commits(run: Run) -> str:
    return ", ".join(f"{name} {commit['id'][:12]}" for name, commit in run.model.get("commits", {}).items())


def _check_commits(runs: list[Run], datasets: list[Dataset]) -> CommitStatus:
    """Return the status of the commits that `runs` share, including the config and input files of `datasets`."""
    commits = runs[0].model.get("commits", {})
    recorded_commits = [commit for run in runs for commit in run.model.get("commits", {}).values()]
    files = [file for commit in recorded_commits for file in commit.get("changed_files", ())]
    files += [file for run in runs for file in run.model.get("uncommitted_plugin_files", ())]
    inputs = [manifest["inputs"] for dataset in datasets if (manifest := read_publication(dataset.directory))]
    if is_verified := bool(inputs and commits) and all(has_commit(*entry) for entry in commits.items()):
        paths = [path for record in inputs for path in (*record["config_files"], *record["files"])]
        paths += filter(None, (run.model.get("plugin") for run in runs if "uncommitted_plugin_files" not in run.model))
        files = [*find_uncommitted_files(map(Path, paths), commits), *files]
    has_unlisted_changes = any(commit["changed"] and "changed_files" not in commit for commit in recorded_commits)
    return CommitStatus(_format_commits(runs[0]), list(dict.fromkeys(files)), has_unlisted_changes, is_verified)


def list_commits(datasets: list[Dataset]) -> list[CommitStatus]:
    """Return the status of each distinct set of commits that trained models of `datasets`."""
    runs_by_commits = defaultdict(list)
    for run in (run for run in _list_runs(datasets) if not run.is_external):
        runs_by_commits[_format_commits(run)].append(run)
    return [_check_commits(runs, datasets) for runs in runs_by_commits.values()]


def get_date_range(datasets: list[Dataset]) -> list[str]:
    """Return the finish times of the first and the last model of `datasets`."""
    finish_times = sorted(filter(None, map(_format_finish_time, _list_runs(datasets))))
    return list(dict.fromkeys([*finish_times[:1], *finish_times[-1:]]))


def build_runs_table(dataset: Dataset, presentation: Presentation) -> Table:
    """Build the table of each run's date, commit, fingerprints and device on `dataset`, named by `presentation`."""
    rows = []
    for run in _list_runs([dataset]):
        recorded_values = (run.model["fingerprint"], run.model["code"], run.model["precision"], run.model["device"])
        texts = (_format_finish_time(run) or NOT_RECORDED, _format_commits(run) or NOT_RECORDED, *recorded_values)
        rows.append((run.label, [Cell.from_number(run.seed), *(Cell(text) for text in texts)]))
    columns = ["Model", "Seed", "Finished (UTC)", "Commit", "Fingerprint", "Code", "Products", "Trained on"]
    return presentation.apply(Table("runs", "Each run", columns, rows, caveats=collect_caveats(dataset)))


@cache
def get_installed_version(package: str) -> str:
    """Return the installed version of `package`, which may be `python`, or "none"."""
    try:
        return platform.python_version() if package == "python" else version(package)
    except PackageNotFoundError:
        return "none"


def collect_stored_versions(datasets: list[Dataset]) -> dict[str, list[str]]:
    """Return the versions of each package that trained the models of `datasets`."""
    versions = defaultdict(set)
    for run in _list_runs(datasets):
        for package, number in run.model["versions"].items():
            versions[package].add(number)
    return {package: sorted(numbers) for package, numbers in versions.items()}


def list_version_differences(datasets: list[Dataset]) -> list[str]:
    """Describe each package that trained a model of `datasets` in another version than the installed one."""
    return [
        f"{package} {' and '.join(other_numbers)} (installed: {get_installed_version(package)})"
        for package, numbers in collect_stored_versions(datasets).items()
        if (other_numbers := [number for number in numbers if number != get_installed_version(package)])
    ]
