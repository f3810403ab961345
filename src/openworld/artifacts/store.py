"""Stores the finished jobs of all experiments, each in a directory whose name contains its fingerprint."""

import os
import shutil
import stat
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from openworld.artifacts.layout import RESULTS
from openworld.errors import OpenWorldError
from openworld.utils.dependencies import get_transitive_dependencies
from openworld.utils.hashing import compute_fingerprint, hash_file
from openworld.utils.serialization import read_json, write_json

STORE = RESULTS / ".store"
PLANS = STORE / "plans"
ARCHIVE = STORE / "earlier"  # whole result trees that this store did not produce
REPLACED = STORE / "replaced"  # results that a recomputation replaced

# In a job's directory, beside its results:
FINISHED_FILE = "finished.json"  # the manifest, which proves that the job finished
MARKER_FILE = ".done"  # the job's only output in Snakemake, which may delete it
FAILURE_FILE = "failure.txt"
LOG_FILE = "job.log"  # Snakemake deletes it before each start
RESULT_LOG_FILE = "finished.log"  # the log of the run that produced the result
COSTS_FILE = "job.tsv"
STATUS_FILE = "status.json"
CURVE_FILE = "progress.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
LOCK_FILE = ".lock"
STAGING_DIRECTORY = ".staging"
TRANSIENT_FILE_PATTERNS = (FAILURE_FILE, STATUS_FILE, CURVE_FILE, CHECKPOINT_FILE, "*.partial")
RECORD_FILES = (RESULT_LOG_FILE, COSTS_FILE, FINISHED_FILE)  # they describe a result; the manifest is written last
WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class JobManifest(TypedDict):
    """This record is the content of finished.json. Release 0.5.0 wrote only the first two keys."""

    files: dict[str, int]  # the size of each result file
    warnings: list[str]
    digests: NotRequired[dict[str, str]]  # of each result file
    result: NotRequired[str]  # the result's id, which changes when the job is forced or gives other files
    needs: NotRequired[dict[str, str]]  # the id of each result that it was computed from, by job
    forced_by: NotRequired[str | None]  # the id of the run that forced it


def get_job_fingerprint(directory: Path) -> str:
    """Return the fingerprint in the name of a job's `directory`."""
    return directory.name.rpartition("-")[2]


def list_result_files(directory: Path) -> list[Path]:
    """Return the files in a job's `directory` that its stage wrote as results."""
    patterns = (*TRANSIENT_FILE_PATTERNS, *RECORD_FILES, LOG_FILE, ".*")
    return [path for path in sorted(directory.iterdir()) if not any(map(path.match, patterns))]


def mark_finished(
    directory: Path, warnings: list[str], needs: dict[str, str] | None = None, forced_by: str | None = None
) -> None:
    """Make the results in a job's `directory` read-only, write their manifest, and delete the temporary files.

    `JobManifest` describes the other arguments.
    """
    paths = list_result_files(directory)
    for path in paths:
        path.chmod(path.stat().st_mode & ~WRITE_PERMISSIONS)
    digests = {path.name: hash_file(path) for path in paths}
    manifest = JobManifest(
        files={path.name: path.stat().st_size for path in paths},
        warnings=warnings,
        digests=digests,
        result=compute_fingerprint(digests, needs, forced_by),
        needs=needs or {},
        forced_by=forced_by,
    )
    write_json(directory / FINISHED_FILE, manifest)
    for temporary_file in [path for pattern in TRANSIENT_FILE_PATTERNS for path in directory.glob(pattern)]:
        temporary_file.unlink()


def read_manifest(directory: Path) -> JobManifest | None:
    """Return the manifest in a job's `directory` without checking its files, or None if there is none."""
    with suppress(OpenWorldError, OSError):
        return cast(JobManifest, read_json(directory / FINISHED_FILE))
    return None


def get_result_id(job: str) -> str | None:
    """Return the id of the stored result of `job`, a directory relative to the store, or None if it has none."""
    return manifest.get("result", "") if (manifest := read_manifest(STORE / job)) else None


def list_finished_files(directory: Path) -> list[str] | None:
    """Return the names of the results in `directory`, or None unless the job finished and they are unchanged."""
    with suppress(OSError):
        if (
            (manifest := read_manifest(directory))
            and all((directory / name).stat().st_size == size for name, size in manifest["files"].items())
            and all(hash_file(directory / name) == digest for name, digest in manifest.get("digests", {}).items())
        ):
            return list(manifest["files"])
    return None


def is_finished(directory: Path) -> bool:
    """Return whether the job in `directory` has finished and its files are unchanged."""
    return list_finished_files(directory) is not None


class StoreSnapshot:
    """This class caches which results are current. A result is outdated once anything upstream has been replaced."""

    def __init__(self) -> None:
        self._is_outdated: dict[str, bool] = {}

    def is_current(self, job: str) -> bool:
        """Return whether `job`, a directory relative to the store, is finished and not outdated."""
        needs: dict[str, dict[str, str]] = {}

        def read_needs(key: str) -> dict[str, str]:
            manifest = None if key in self._is_outdated else read_manifest(STORE / key)
            return needs.setdefault(key, manifest.get("needs", {}) if manifest else {})

        get_transitive_dependencies([job], read_needs)
        for key in (key for key in TopologicalSorter(needs).static_order() if key not in self._is_outdated):
            self._is_outdated[key] = any(
                self._is_outdated[dependency] or get_result_id(dependency) not in (None, result_id)
                for dependency, result_id in needs[key].items()
            )
        return not self._is_outdated[job] and is_finished(STORE / job)


def get_staging_directory(directory: Path) -> Path:
    """Return where the job in `directory` computes a result that replaces its stored one."""
    return directory / STAGING_DIRECTORY / directory.name


def install_staged_result(directory: Path) -> None:
    """Replace the result in a job's `directory` by its finished, staged one, and keep the former under `REPLACED`.

    If the process is killed, the staged result remains complete, and another call completes the replacement.
    """
    staging_directory = get_staging_directory(directory)
    if manifest := read_manifest(directory):
        backup_directory = REPLACED / f"{directory.parent.name}-{directory.name}-{compute_fingerprint(manifest)}"
        _link_result(directory, backup_directory)
    for path in (*(directory / name for name in reversed(RECORD_FILES)), *list_result_files(directory)):
        path.unlink(missing_ok=True)
    _link_result(staging_directory, directory)
    shutil.rmtree(staging_directory.parent)


def _link_result(source: Path, target: Path) -> None:
    for path in (*list_result_files(source), *(source / name for name in RECORD_FILES)):
        if path.exists():
            link_or_copy(path, target / path.name)


def read_failure(directory: Path) -> str | None:
    """Return the error message of the job in `directory`, or None if it recorded none."""
    with suppress(FileNotFoundError):
        return (directory / FAILURE_FILE).read_text("utf-8") or None
    return None


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Hard-link `source` to `target`, or copy it if the file system has no hard links.

    A hard link takes no space and survives the deletion of its source.
    """
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
