"""Formats a run's final summary: the leaderboard, the report's path and the MLflow address."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

from openworld.artifacts.caveats import get_method_caveats
from openworld.artifacts.layout import MLFLOW_FILE, RESULTS
from openworld.artifacts.loading import Dataset, Results, group_by_label, list_experiments
from openworld.artifacts.manifests import PlanRecord, read_publication
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.utils.serialization import Record, read_json
from openworld.utils.text_tables import format_table_row

MLFLOW_SERVER_ENVIRONMENT = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"
LOCAL_SERVER_URL = "http://127.0.0.1:5000"


def iter_summary_lines(plan: PlanRecord) -> Iterator[str]:
    """Yield the lines of the summary of `plan`."""
    name = plan["name"]
    if name not in list_experiments():
        return
    datasets = [dataset for dataset in Results.read(name).datasets if dataset.methods or dataset.not_applicable]
    current_datasets = [
        dataset
        for dataset in datasets
        if (manifest := read_publication(dataset.directory)) and manifest["plan"] == plan["fingerprint"]
    ]
    for dataset in current_datasets:
        yield from ("", *_format_leaderboard(dataset))
    if len(current_datasets) < len(datasets):
        yield f"\nThe earlier results are still in {RESULTS / name}."
    if current_datasets and (page := Path("reports", name, "index.html")).exists():
        yield f"\nReport: {page}"
    if current_datasets and (mlflow_path := RESULTS / name / MLFLOW_FILE).exists():
        yield from _format_mlflow_lines(read_json(mlflow_path))


def _format_leaderboard(dataset: Dataset) -> Iterator[str]:
    """Yield the leaderboard of `dataset`. Its columns are the shape groups, or the shapes if no group is complete."""
    mrr_by_label: dict[str, dict[str, float]] = {}
    for label, runs in group_by_label(dataset.methods).items():
        mrr_by_label[label] = {
            key: 100 * fmean(run.metrics["test"][key]["mrr"] for run in runs) for key in runs[0].metrics["test"]
        }
    mrr_by_label |= {label: {} for label in dataset.not_applicable}
    scored_keys = list(dict.fromkeys(key for mrr_values in mrr_by_label.values() for key in mrr_values))
    columns = list(SHAPE_GROUPS) if set(SHAPE_GROUPS) & set(scored_keys) else scored_keys
    heading = f"{dataset.name}, test MRR in %"
    widths = [max(map(len, [heading, *mrr_by_label])), *[8] * len(columns)]
    yield format_table_row([heading, *columns], widths)
    for label in sorted(mrr_by_label, key=lambda label: [-mrr_by_label[label].get(column, 0) for column in columns]):
        cells = (f"{mrr_by_label[label][column]:.1f}" if column in mrr_by_label[label] else "n/a" for column in columns)
        yield format_table_row([label, *cells], widths)
    yield from dict.fromkeys(f"n/a: {reason}" for reason in dataset.not_applicable.values())
    for label, caveats in get_method_caveats(dataset).items():
        if caveats and label not in dataset.not_applicable:
            yield f"{label}: {'; '.join(caveats)}."


def _format_mlflow_lines(record: Record) -> Iterator[str]:
    """Yield the address of the run list in `record`, the content of mlflow.json, and how to serve a local store."""
    if not record.get("experiment"):
        yield "MLflow: nothing was logged, because its experiment is deleted. `openworld track` has the details."
        return
    uri = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    page = f"/#/experiments/{record['experiment']}/runs?workflowType=machine_learning"
    page += f"&viewStateShareKey={record['view']}" if "view" in record else ""
    if uri.scheme in ("http", "https"):
        # Without the user's name and password, if the address holds them.
        yield f"MLflow: {uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path.rstrip('/')}{page}"
        return
    executable = Path(sys.executable).with_name("mlflow")
    display_path = executable.relative_to(Path.cwd()) if executable.is_relative_to(Path.cwd()) else executable
    program = "mlflow" if shutil.which("mlflow") == str(executable) else shlex.quote(str(display_path))
    store_option = ' --backend-store-uri "$MLFLOW_TRACKING_URI"' if uri.geturl() else ""
    yield f"MLflow: {MLFLOW_SERVER_ENVIRONMENT} {program} ui --workers 1{store_option}"
    yield f"        then open {LOCAL_SERVER_URL}{page}"
