"""Publishes a consistent set of a plan's finished results under results/<name>/, as hard links into the store."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from openworld.artifacts import store
from openworld.artifacts.archiving import archive_unstored_results
from openworld.artifacts.layout import (
    DERIVED_FILE,
    EXPERIMENT_FILE,
    METRICS_FILE,
    PUBLISHED_FILE,
    QA_FILE,
    RESULTS,
    TABLES_FILE,
    get_dataset_directory,
    is_dataset,
)
from openworld.artifacts.manifests import PlanRecord, Publication, PublishedPart, read_publication
from openworld.artifacts.migrations import list_managed_files
from openworld.artifacts.store import STORE, StoreSnapshot, link_or_copy
from openworld.errors import OpenWorldError
from openworld.utils.dependencies import get_transitive_dependencies
from openworld.utils.directories import swap_directory
from openworld.utils.hashing import compute_fingerprint, hash_file
from openworld.utils.locks import acquire_file_lock
from openworld.utils.serialization import write_json, write_text

PUBLISH_LOCK = STORE / "publishing.lock"
EXTERNAL_PREFIX = "outside"  # starts the names of the parts that `openworld evaluate` adds


def get_marker_path(experiment: str, plan: str) -> Path:
    """Return the path of a file that exists only while all of the plan with the fingerprint `plan` is published."""
    return RESULTS / experiment / f".published-{plan}"


def is_published(plan: PlanRecord, snapshot: StoreSnapshot) -> bool:
    """Return whether the current results of all of `plan` are published, and no published file has changed."""

    def is_complete(directory: Path) -> bool:
        manifest = read_publication(directory)
        return (
            manifest is not None
            and manifest.get("results") == _read_result_ids(manifest["parts"])
            and all(snapshot.is_current(part["job"]) for part in manifest["parts"].values())
            and all((directory / name).exists() for name in manifest["files"])
            and not any(_iter_modified_files(directory, manifest))
        )

    return get_marker_path(plan["name"], plan["fingerprint"]).exists() and all(
        is_complete(get_dataset_directory(plan["name"], name)) for name in plan["datasets"]
    )


def is_file_published(directory: Path, path: Path, job: str) -> bool:
    """Return whether `path`, in a data set's `directory`, is a file of the stored result of `job`."""
    manifest, stored_path = read_publication(directory), STORE / job / path.name
    is_listed = manifest is not None and job in manifest.get("results", {})
    return is_listed and path.exists() and stored_path.exists() and hash_file(path) == hash_file(stored_path)


def check_published_files(experiment_directory: Path) -> None:
    """Raise if a result file under `experiment_directory` differs from its digest."""
    for directory in (path.parent for path in experiment_directory.glob(f"*/{PUBLISHED_FILE}")):
        if (manifest := read_publication(directory)) and (
            path := next(_iter_modified_files(directory, manifest), None)
        ):
            raise OpenWorldError(f"{path} has been modified since it was computed. Run the workflow again.")


def _iter_modified_files(directory: Path, manifest: Publication) -> Iterator[Path]:
    for name, digest in manifest.get("digests", {}).items():
        if (path := directory / name).exists() and hash_file(path) != digest:
            yield path


def _read_result_ids(parts: dict[str, PublishedPart]) -> dict[str, str | None]:
    return {part["job"]: store.get_result_id(part["job"]) for part in parts.values()}


def record_run(plan: PlanRecord) -> None:
    """Record `plan` as its experiment's last run, after archiving any results that the store lacks."""
    with acquire_file_lock(PUBLISH_LOCK):
        archive_unstored_results(plan["name"])
        write_json(RESULTS / plan["name"] / EXPERIMENT_FILE, {"config": plan["config"], "plan": plan["fingerprint"]})


def publish(plan: PlanRecord, *, ended: bool, force: bool = False) -> bool:
    """Publish the finished results of `plan`, and return whether any data set's directory was replaced.

    A run that has `ended` replaces the published results if it evaluated some method. An interrupted run replaces them
    only if no result would be lost. `force` skips both conditions. Replaced results stay in the store.
    """
    with acquire_file_lock(PUBLISH_LOCK):
        archive_unstored_results(plan["name"])
        snapshot = StoreSnapshot()
        published_datasets = [name for name in plan["datasets"] if _publish_dataset(plan, name, snapshot, ended, force)]
        if not published_datasets:
            return False
        experiment = RESULTS / plan["name"]
        marker, is_complete = get_marker_path(plan["name"], plan["fingerprint"]), False
        if len(published_datasets) == len(plan["datasets"]):
            for directory in (
                path for path in experiment.iterdir() if is_dataset(path) and path.name not in published_datasets
            ):
                _replace_directory(directory, None)
            parts = (part for dataset_plan in plan["datasets"].values() for part in dataset_plan["parts"].values())
            is_complete = all(part.get("optional") or snapshot.is_current(part["job"]) for part in parts)
        for old_marker in set(experiment.glob(".published-*")) - ({marker} if is_complete else set()):
            old_marker.unlink()
        if is_complete:
            # Snakemake rewrites the report only if the marker's content differs.
            manifests = (read_publication(experiment / name) for name in published_datasets)
            write_text(marker, compute_fingerprint([manifest and manifest["results"] for manifest in manifests]))
        return True


def add_part(directory: Path, name: str, part: PublishedPart) -> None:
    """Publish `part` as `name` in a data set's `directory`. It stays for as long as its dependencies do."""
    with acquire_file_lock(PUBLISH_LOCK):
        if manifest := read_publication(directory):
            manifest["parts"][f"{EXTERNAL_PREFIX} {name}"] = part
            manifest["uses"].append(part["job"])
            _replace_directory(directory, manifest)
        else:
            for file in store.list_finished_files(STORE / part["job"]) or ():
                link_or_copy(STORE / part["job"] / file, directory / part["place"] / file)


def _publish_dataset(plan: PlanRecord, dataset: str, snapshot: StoreSnapshot, ended: bool, force: bool) -> bool:
    directory, planned = get_dataset_directory(plan["name"], dataset), plan["datasets"][dataset]["parts"]
    _finish_swap(directory)
    previous_manifest = read_publication(directory)
    parts = {name: part for name, part in planned.items() if snapshot.is_current(part["job"])}
    if any(part["place"] == "graph" and name not in parts for name, part in planned.items()):
        return False
    previous_parts = previous_manifest["parts"] if previous_manifest else {}
    current_parts = {name: part for name, part in previous_parts.items() if snapshot.is_current(part["job"])}
    retained_parts = dict(_iter_reusable_parts(current_parts, parts, planned))
    parts |= retained_parts

    previous_labels = (
        _get_evaluated_labels(previous_manifest["parts"])
        if previous_manifest
        else {path.parts[-3] for path in directory.glob(f"*/*/{METRICS_FILE}")}
    )
    lost_labels = (previous_labels & _get_evaluated_labels(planned)) - _get_evaluated_labels(parts)
    loses_all_results = previous_labels and not _get_evaluated_labels(
        {name: part for name, part in parts.items() if name in planned}
    )
    if not force and (loses_all_results or (lost_labels and not ended)):
        return False
    manifest = Publication(
        plan=plan["fingerprint"],
        config=plan["config"],
        inputs=plan["datasets"][dataset]["inputs"],
        parts=parts,
        earlier=[name for name in retained_parts if not name.startswith(EXTERNAL_PREFIX)],
        missing=list(_describe_missing_results(plan, planned, retained_parts, snapshot)),
        files=[],
        uses=sorted(
            {
                *_get_required_jobs(plan, [part["job"] for part in parts.values()]),
                *_get_retained_jobs(previous_manifest, retained_parts),
            }
        ),
    )
    _replace_directory(directory, manifest)
    return True


def _get_retained_jobs(previous_manifest: Publication | None, retained_parts: dict[str, PublishedPart]) -> list[str]:
    return (
        previous_manifest["uses"]
        if previous_manifest and any(not name.startswith(EXTERNAL_PREFIX) for name in retained_parts)
        else []
    )


def _get_evaluated_labels(parts: dict[str, PublishedPart]) -> set[str]:
    return {part["label"] for part in parts.values() if (part.get("kind"), part.get("role")) == ("method", "metrics")}


def _iter_reusable_parts(
    previous: dict[str, PublishedPart], finished: dict[str, PublishedPart], planned: dict[str, PublishedPart]
) -> Iterator[tuple[str, PublishedPart]]:
    """Yield the `previous` parts that can substitute for unfinished ones. A model's seeds are all old or all new."""

    def get_model_keys(parts: dict[str, PublishedPart]) -> set[tuple[str, str]]:
        return {(part["kind"], part["label"]) for part in parts.values() if part.get("role") == "model"}

    available, pending_models = dict(finished), get_model_keys(planned) - get_model_keys(finished)
    planned_paths = {part["place"] for part in planned.values()}
    for name, part in previous.items():
        if name.startswith(EXTERNAL_PREFIX):
            is_needed = part["place"] not in planned_paths
        elif (part.get("kind"), part.get("label")) in pending_models:
            is_needed = True
        else:
            is_needed = name in planned and part.get("role") != "model"
        has_dependencies = all(
            dependency in available and available[dependency]["job"] == job
            for dependency, job in part["rests_on"].items()
        )
        if is_needed and has_dependencies and name not in available:
            available[name] = part
            yield name, part


def _get_required_jobs(plan: PlanRecord, jobs: list[str]) -> list[str]:
    """Return `jobs` and their transitive dependencies. A job that `plan` does not list has none."""
    return get_transitive_dependencies(jobs, lambda job: plan["jobs"][job]["needs"] if job in plan["jobs"] else ())


def _describe_missing_results(
    plan: PlanRecord,
    planned: dict[str, PublishedPart],
    retained_parts: dict[str, PublishedPart],
    snapshot: StoreSnapshot,
) -> Iterator[str]:
    trained = {
        part["place"] for part in planned.values() if part.get("role") == "model" and snapshot.is_current(part["job"])
    }
    retained_labels = {part.get("label") for part in retained_parts.values() if part.get("role") == "metrics"}
    for part in planned.values():
        if part.get("role") == "metrics" and not snapshot.is_current(part["job"]):
            line = f"{part['label']}, seed {part['seed']}: not {'evaluated' if part['place'] in trained else 'trained'}"
            if part["label"] in retained_labels:
                line += " as configured, so its earlier results are shown"
            causes = filter(None, (store.read_failure(STORE / job) for job in _get_required_jobs(plan, [part["job"]])))
            yield f"{line}. {cause}" if (cause := next(causes, None)) else line


def _replace_directory(directory: Path, manifest: Publication | None) -> None:
    """Build `manifest` in a staging directory, and swap that with `directory`, keeping user files."""
    sources = dict(_iter_published_files(manifest["parts"])) if manifest else {}
    record = manifest and manifest | {
        "files": [*sources, QA_FILE],
        "digests": {name: hash_file(source) for name, source in sources.items() if not name.startswith("logs/")},
        "results": _read_result_ids(manifest["parts"]),
    }
    if manifest and record == read_publication(directory):
        is_whole = all((directory / name).exists() for name in (*sources, QA_FILE))
        if is_whole and not any(_iter_modified_files(directory, cast(Publication, record))):
            return
    staging_directory, backup_directory = _get_staging_directories(directory)
    shutil.rmtree(staging_directory, ignore_errors=True)
    managed_files = set(list_managed_files(directory))
    for path in (path for path in directory.rglob("*") if path.is_symlink() or path.is_file()):
        if (name := path.relative_to(directory).as_posix()) not in managed_files and path.name != TABLES_FILE:
            (target := staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(path.readlink()) if path.is_symlink() else link_or_copy(path, target)
    if manifest and record:
        for name, source in sources.items():
            link_or_copy(source, staging_directory / name)
        write_json(staging_directory / QA_FILE, {"refit": any(name.startswith("refit") for name in manifest["parts"])})
        write_json(staging_directory / PUBLISHED_FILE, record)
    swap_directory(staging_directory, directory, backup_directory)


def _get_staging_directories(directory: Path) -> tuple[Path, Path]:
    """Return paths beside `directory`, because the store may be on another file system."""
    (swap_root := directory.parent / ".swapping").mkdir(parents=True, exist_ok=True)
    return swap_root / f"{directory.name}-new", swap_root / f"{directory.name}-old"


def _finish_swap(directory: Path) -> None:
    """Restore `directory` if a process was killed between the two renames of a swap."""
    _, backup_directory = _get_staging_directories(directory)
    if backup_directory.exists() and not directory.exists():
        backup_directory.rename(directory)
    shutil.rmtree(backup_directory, ignore_errors=True)


def _iter_published_files(parts: dict[str, PublishedPart]) -> Iterator[tuple[str, Path]]:
    for part in parts.values():
        job_directory = STORE / part["job"]
        file_names = (name for name in store.list_finished_files(job_directory) or () if name != DERIVED_FILE)
        yield from ((f"{part['place']}/{name}", job_directory / name) for name in file_names)
        logs = {f"{part['log']}-trial{number}": STORE / job for number, job in enumerate(part.get("trials", ()), 1)}
        for log, directory in ({part["log"]: job_directory} | logs).items():
            for name in (name for name in (store.RESULT_LOG_FILE, store.COSTS_FILE) if (directory / name).exists()):
                yield f"logs/{log}{Path(name).suffix}", directory / name
