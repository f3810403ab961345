"""Preserves published results that the store does not hold, before a run replaces them.

They come from release 0.3.0, which had no store, or were copied from another project.
"""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from openworld.artifacts.layout import EXPERIMENT_FILE, REPORTS, RESULTS
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.migrations import is_legacy_directory
from openworld.artifacts.store import ARCHIVE, get_result_id, link_or_copy

logger = logging.getLogger(__name__)


def archive_unstored_results(experiment: str) -> None:
    """Hard-link each data set's directory of `experiment` that the store lacks into `ARCHIVE`, with the report."""
    experiment_directory = RESULTS / experiment
    directories = [path for path in sorted(experiment_directory.glob("[!.]*/")) if _is_unstored(path)]
    archives = sorted(ARCHIVE.glob(f"{experiment}-????????-??????*"))

    def is_archived(path: Path) -> bool:
        with suppress(FileNotFoundError):
            return bool(archives) and _has_same_stat(path, archives[-1] / path.relative_to(experiment_directory))
        return False

    if all(is_archived(path) for directory in directories for path in directory.rglob("*") if path.is_file()):
        return
    staging_directory = ARCHIVE / ".new"
    target = ARCHIVE / f"{experiment}-{time.strftime('%Y%m%d-%H%M%S')}-{len(archives) + 1}"
    shutil.rmtree(staging_directory, ignore_errors=True)
    for directory in directories:
        shutil.copytree(directory, staging_directory / directory.name, copy_function=link_or_copy, symlinks=True)
    if (experiment_directory / EXPERIMENT_FILE).exists():
        shutil.copy(experiment_directory / EXPERIMENT_FILE, staging_directory)
    if (REPORTS / experiment).is_dir():
        shutil.copytree(REPORTS / experiment, staging_directory / "report")
    staging_directory.rename(target)
    logger.warning("%s holds results that are not in this store. They are kept in %s.", experiment_directory, target)


def _is_unstored(directory: Path) -> bool:
    if not (manifest := read_publication(directory)):
        return is_legacy_directory(directory)
    return any(get_result_id(part["job"]) is None for part in manifest["parts"].values())


def _has_same_stat(first: Path, second: Path) -> bool:
    first_stat, second_stat = first.stat(), second.stat()
    return (first_stat.st_size, first_stat.st_mtime_ns) == (second_stat.st_size, second_stat.st_mtime_ns)
