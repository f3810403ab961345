"""Writes the report from the files under results/."""

from pathlib import Path

from openworld.artifacts.loading import Results
from openworld.artifacts.store import STORE
from openworld.errors import OpenWorldError, format_suggestion
from openworld.reporting.report import write_report_files
from openworld.utils.locks import acquire_file_lock


def write_report(name: str, compare_with: str | None = None) -> Results:
    """Write the report of the experiment `name`, and return its results. `compare_with` is the reference method."""
    results = Results.read(name)
    labels = {run.label for dataset in results.datasets for run in dataset.methods}
    if compare_with is not None and compare_with not in labels:
        raise OpenWorldError(
            f"{name} has no results of {compare_with!r}. {format_suggestion(compare_with, sorted(labels))}"
        )
    write_report_files(results, Path("reports", name), compare_with)
    return results


def ensure_report_file(name: str, file: str) -> None:
    """Write the report of the experiment `name` again if it lacks `file`, one of its tables or figures."""
    path = Path("reports", name, file)
    with acquire_file_lock(STORE / "exporting.lock"):
        if not path.exists():
            write_report(name)
    if not path.exists():
        suggestion = format_suggestion(path.name, sorted(other.name for other in path.parent.glob("*")))
        raise OpenWorldError(f"The report has no file {path}. {suggestion}")
