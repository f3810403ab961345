"""This module defines the commands that operate on results: `report`, `evaluate`, `track` and `prune`."""

import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Literal

import typer

from openworld.cli.options import ConfigFiles, list_config_files
from openworld.errors import OpenWorldError
from openworld.utils.text_tables import format_table_row
lazy from openworld.artifacts import manifests, store
lazy from openworld.artifacts.external_scores import evaluate_external_scores
lazy from openworld.artifacts.layout import RESULTS
lazy from openworld.artifacts.loading import list_experiments
lazy from openworld.artifacts.models import find_dataset
lazy from openworld.artifacts.pruning import find_unreferenced_results
lazy from openworld.artifacts.publishing import check_published_files, is_published, publish
lazy from openworld.artifacts.run_lock import RunLock
lazy from openworld.config.experiment import validate_method_name
lazy from openworld.config.overlays import load_merged_config
lazy from openworld.evaluation.metrics import METRICS
lazy from openworld.stages.report import write_report
lazy from openworld.stages.tracking import track_experiment
lazy from openworld.tracking.live_metrics import LiveMetricsLogger


def get_default_experiment(overlays: list[Path] | None) -> str:
    """Return the name in the config. Without `overlays`, if that has no results, return the latest experiment's."""
    name = str(load_merged_config(list_config_files(overlays)).get("name") or "default")
    return names[-1] if not overlays and name not in (names := list_experiments()) and names else name


def report(
    name: Annotated[str | None, typer.Argument(help="The experiment. By default that of config.yaml.")] = None,
    configfile: ConfigFiles = None,
    compare_with: Annotated[
        str | None, typer.Option(help="The method to test the others against. By default the config's, or the best.")
    ] = None,
) -> None:
    """Write the report from the last complete results, or from whatever has finished, and list what has not."""
    if name and configfile:
        raise OpenWorldError("Give either a name or --configfile.")
    name = name or get_default_experiment(configfile)
    if (plan := manifests.read_last_plan(name)) and not is_published(plan, store.StoreSnapshot()):
        publish(plan, ended=False)
    check_published_files(RESULTS / name)
    for dataset in write_report(name, compare_with).datasets:
        for line in filter(None, [dataset.staleness_warning, *dataset.missing]):
            print(f"{dataset.name}: {line}")
    print(Path("reports", name, "index.html"))


def evaluate(
    file: Annotated[Path, typer.Argument(help="Parquet: each query's best candidates, or each answer's rank.")],
    name: Annotated[
        str | None, typer.Option(help="The method's name in the report. By default the file's name.")
    ] = None,
    results: Annotated[
        Path, typer.Option("--results", "--model", help="results/<name>/<dataset>. By default the only one.")
    ] = Path("results"),
    seed: Annotated[int, typer.Option(min=0, help="Evaluate each seed's file under the same name.")] = 0,
    observed: Annotated[
        Literal["train", "train+valid"], typer.Option(help="The splits that the method used as facts.")
    ] = "train",
    fitted_on_validation: Annotated[
        bool, typer.Option("--fitted-on-validation", help="The method was fitted on validation edges.")
    ] = False,
) -> None:
    """Evaluate externally computed scores for an experiment's queries, and add them to its report."""
    label, scores_path, dataset_directory = (
        validate_method_name(name or file.stem),
        file.resolve(),
        find_dataset(results).resolve(),
    )
    if dataset_directory.parent.parent.name != "results":
        raise OpenWorldError(f"{results} is not a data set of an experiment. Expected results/<name>/<dataset>.")
    report_path = Path(
        os.path.relpath(dataset_directory.parents[2] / "reports" / dataset_directory.parent.name / "index.html")
    )
    with chdir(dataset_directory.parents[2]):
        relative_directory = dataset_directory.relative_to(dataset_directory.parents[2])
        metrics = evaluate_external_scores(
            relative_directory,
            scores_path,
            label,
            seed=seed,
            observed=observed,
            fitted_on_validation=fitted_on_validation,
        )
        write_report(dataset_directory.parent.name)
    widths = [12, *[10] * len(METRICS)]
    print(format_table_row(["test, in %", *METRICS], widths))
    for shape, values in metrics["test"].items():
        cells = (f"{100 * values[metric]:.1f}" if metric in values else "" for metric in METRICS)
        print(format_table_row([shape, *cells], widths))
    print(f"Report: {report_path}")


def track(
    name: Annotated[str | None, typer.Argument(help="The experiment. By default all under results/.")] = None,
    follow: Annotated[bool, typer.Option("--follow", hidden=True)] = False,
) -> None:
    """Copy results/ into MLflow. This rebuilds a lost store, and catches up after an outage."""
    if follow and name and (plan := manifests.read_last_plan(name)):
        LiveMetricsLogger(plan).poll_until_closed(sys.stdin)
        return
    if not (names := [name] if name else sorted(list_experiments())):
        raise OpenWorldError("results/ contains no experiment.")
    for experiment_name in names:
        print(f"{experiment_name}: {track_experiment(experiment_name)} runs")


def prune(
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the results without deleting them.")] = False,
) -> None:
    """List the stored results that no experiment references, and delete them after confirmation."""
    if not store.STORE.is_dir():
        raise OpenWorldError(f"Result store not found: {store.STORE}")
    lock = RunLock()
    try:
        if not lock.try_acquire_exclusive():
            raise OpenWorldError("A run is in progress in this directory. Prune once it has ended.")
        unreferenced = find_unreferenced_results()
        for result in unreferenced:
            print(f"{result.size_bytes / 1e6:10,.1f} MB  {result.path}  ({result.description})")
        summary = f"{len(unreferenced)} results, {sum(result.size_bytes for result in unreferenced) / 1e6:,.1f} MB"
        if not unreferenced:
            print("Nothing to prune.")
        elif not dry_run and (yes or (sys.stdin.isatty() and typer.confirm(f"Delete these {summary}?"))):
            for result in unreferenced:
                shutil.rmtree(result.path)
            print(f"Deleted {summary}.")
        else:
            print(f"Nothing was deleted. `openworld prune --yes` deletes these {summary}.")
    finally:
        lock.release()
