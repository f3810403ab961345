"""Finds store entries that no experiment publishes or plans. Only pruning deletes finished results."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from openworld.artifacts import manifests, store
from openworld.artifacts.layout import EXPERIMENT_FILE, PUBLISHED_FILE, RESULTS
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.store import ARCHIVE, PLANS, REPLACED, STORE


@dataclass(frozen=True)
class UnreferencedResult:
    """This class describes an unreferenced directory in the store."""

    path: Path
    description: str
    size_bytes: int  # the bytes that deleting it frees


def find_unreferenced_results() -> list[UnreferencedResult]:
    """Return the directories in the store that no manifest and no experiment's last plan references."""
    latest_plans = filter(
        None, (manifests.read_last_plan(path.parent.name) for path in RESULTS.glob(f"*/{EXPERIMENT_FILE}"))
    )
    manifests_in_use = filter(None, (read_publication(path.parent) for path in RESULTS.glob(f"*/*/{PUBLISHED_FILE}")))
    referenced_jobs = {job for plan in latest_plans for job in plan["jobs"]} | {
        job for manifest in manifests_in_use for job in manifest["uses"]
    }
    titles = {
        job: f"{planned_job['title']}, from {plan['name']}"
        for plan in (manifests.read_plan(path.stem) for path in sorted(PLANS.glob("*.json")))
        for job, planned_job in plan["jobs"].items()
    }
    descriptions = {}
    directories = (path for path in STORE.glob("[!.]*/[!.]*/") if path.parent.name not in (PLANS.name, "swapping"))
    for directory in sorted(directories):
        if directory.parent == ARCHIVE:
            descriptions[directory] = "the results of an earlier release or of another project"
        elif directory.parent == REPLACED:
            descriptions[directory] = "replaced by a recomputation"
        elif (job := directory.relative_to(STORE).as_posix()) not in referenced_jobs:
            descriptions[directory] = titles.get(job, directory.parent.name) + (
                "" if store.is_finished(directory) else ", unfinished"
            )
    return [
        UnreferencedResult(directory, description, size)
        for (directory, description), size in zip(
            descriptions.items(), _iter_freed_bytes(list(descriptions)), strict=True
        )
    ]


def _iter_freed_bytes(directories: list[Path]) -> Iterator[int]:
    """Yield the bytes that deleting each of `directories` frees. A file counts only with its last hard link."""
    remaining_links: dict[int, int] = {}
    for directory in directories:
        freed_bytes = 0
        for stat_result in (path.lstat() for path in directory.rglob("*") if not path.is_dir()):
            remaining_links[stat_result.st_ino] = remaining_links.get(stat_result.st_ino, stat_result.st_nlink) - 1
            freed_bytes += 0 if remaining_links[stat_result.st_ino] else stat_result.st_size
        yield freed_bytes
