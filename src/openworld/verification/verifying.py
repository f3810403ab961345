"""Recomputes a bundle's test figures in an empty store, and judges whether they agree with the bundle's."""

import csv
import importlib.machinery
import json
import math
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from openworld.artifacts.loading import Dataset, Run
from openworld.artifacts.records import MetricsRecord, ModelRecord, read_metrics_record, read_model_record
from openworld.config.experiment import parse_experiment
from openworld.config.overlays import load_merged_config
from openworld.errors import OpenWorldError, format_suggestion
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.pipeline.jobs import Job
from openworld.pipeline.plan import Plan
from openworld.utils.hashing import hash_source_tree
from openworld.utils.paths import PACKAGE_DIRECTORY
from openworld.utils.serialization import Record
from openworld.verification.bundle_format import INPUTS_DIRECTORY, Bundle, get_config_name

BASE_TOLERANCE = 0.02  # in another environment; the term 1/sqrt(queries) is added to it
LINK_SHAPE = "links"  # names a link predictor's figures


@dataclass(frozen=True)
class FigureCheck:
    """This class holds one model's test metrics on one shape, from the bundle and recomputed."""

    label: str
    seed: int
    shape: str
    bundled: dict[str, float]
    recomputed: dict[str, float]
    tolerance: float

    @property
    def agrees(self) -> bool:
        """Return whether both have the same metrics, and none differs by more than `tolerance`."""
        return self.bundled.keys() == self.recomputed.keys() and all(
            abs(value - self.recomputed[metric]) <= self.tolerance for metric, value in self.bundled.items()
        )


@dataclass
class DatasetVerification:
    """This class holds the outcome of verifying one data set."""

    checks: list[FigureCheck]
    environment_differences: list[str]
    errors: list[str]  # other reasons for which it fails

    @property
    def passed(self) -> bool:
        """Return whether every figure agrees and there is no error."""
        return not self.errors and all(check.agrees for check in self.checks)


def list_code_files(bundle: Bundle) -> list[str]:
    """Return the paths in `bundle` of all files that Python could import while it is verified."""
    suffixes = tuple(importlib.machinery.all_suffixes())
    return [name for name in bundle.manifest["files"] if name.endswith(suffixes)]


def select_runs(datasets: list[Dataset], methods: Collection[str], seeds: Collection[int]) -> dict[str, list[Run]]:
    """Return the runs of `methods` and `seeds` by data set. An empty filter selects all, with the link predictors."""
    runs = [run for dataset in datasets for run in dataset.methods if not run.is_external]
    for label in (label for label in methods if label not in {run.label for run in runs}):
        suggestion = format_suggestion(label, (run.label for run in runs))
        raise OpenWorldError(f"--method: the bundle cannot recompute {label!r}. {suggestion}")
    for seed in (seed for seed in seeds if seed not in {run.seed for run in runs}):
        raise OpenWorldError(f"--seed: the bundle has no seed {seed}. It has {sorted({run.seed for run in runs})}.")
    selected_runs = {
        dataset.name: [
            run
            for run in (*dataset.methods, *(() if methods else dataset.predictors))
            if not run.is_external and (not methods or run.label in methods) and (not seeds or run.seed in seeds)
        ]
        for dataset in datasets
    }
    if not any(selected_runs.values()):
        raise OpenWorldError("The bundle has no results that can be recomputed.")
    return {name: dataset_runs for name, dataset_runs in selected_runs.items() if dataset_runs}


def verify_dataset(bundle: Bundle, dataset: Dataset, runs: list[Run]) -> DatasetVerification:
    """Recompute `runs` of `dataset` through the workflow, and compare them with `bundle`. This runs its plugins."""
    config = load_merged_config([bundle.directory / get_config_name(dataset.name)])
    listed_files = list_code_files(bundle)
    for plugin in (plugin for plugin in config.get("plugins") or () if plugin not in listed_files):
        raise OpenWorldError(f"The bundle's config names the plugin {plugin!r}, which is not in the bundle.")
    # Python and Snakemake load files from the working directory, so that holds only what is written here.
    (working_directory := bundle.directory.parent / "project").mkdir(exist_ok=True)
    with chdir(working_directory):
        if not Path(INPUTS_DIRECTORY).is_symlink():
            Path(INPUTS_DIRECTORY).symlink_to(bundle.directory / INPUTS_DIRECTORY)
        plan = Plan(parse_experiment(config))
        jobs = [_find_jobs(plan, dataset, run) for run in runs]
        _run_workflow(plan, [evaluation for _, evaluation in jobs])
        verification = DatasetVerification([], [], list(_iter_report_errors(bundle, dataset)))
        is_same_package = bundle.manifest["source_digest"] == hash_source_tree(PACKAGE_DIRECTORY)
        for run, (training, evaluation) in zip(runs, jobs, strict=True):
            if not (metrics := read_metrics_record(evaluation.directory)):
                verification.errors.append(f"{run.label}, seed {run.seed}: it was not recomputed.")
                continue
            model = read_model_record(training.directory)
            differences = list(_iter_environment_differences(run, model, metrics, is_same_package=is_same_package))
            verification.environment_differences += differences
            verification.errors += _iter_input_errors(run, model, metrics, is_same_package=is_same_package)
            verification.checks += _iter_checks(dataset, run, metrics, is_exact=not differences)
    verification.environment_differences = list(dict.fromkeys(verification.environment_differences))
    return verification


def _find_jobs(plan: Plan, dataset: Dataset, run: Run) -> tuple[Job, Job]:
    """Return the jobs of `plan` that train and evaluate `run`."""
    key = "method" if run in dataset.methods else "predictor", run.label, run.seed
    jobs_by_role = {
        fields.get("role"): job
        for name, dataset_jobs in plan.datasets.items()
        for job, fields in dataset_jobs.parts.values()
        if name == dataset.name and (fields.get("kind"), fields.get("label"), fields.get("seed")) == key
    }
    if not jobs_by_role:
        raise OpenWorldError(f"The bundle has figures of {run.label}, seed {run.seed}, which its config lacks.")
    return jobs_by_role["model"], jobs_by_role["metrics"]


def _run_workflow(plan: Plan, jobs: list[Job]) -> None:
    Path("config.json").write_text(json.dumps(plan.experiment.to_config()))
    command = [sys.executable, "-m", "openworld", "run", *(str(job.marker) for job in jobs)]
    subprocess.run([*command, "--configfile", "config.json"], stdout=sys.__stderr__, check=False)


def _iter_environment_differences(
    run: Run, model: ModelRecord, metrics: MetricsRecord, *, is_same_package: bool
) -> Iterator[str]:
    def describe(record: ModelRecord, metrics_record: MetricsRecord) -> Record:
        devices = dict.fromkeys([record["device"], metrics_record.get("device", record["device"])])
        return record["versions"] | {"device": " and ".join(devices), "precision": record["precision"]}

    bundled, current = describe(run.model, run.metrics), describe(model, metrics)
    for key in (key for key in bundled | current if bundled.get(key) != current.get(key)):
        yield f"{key}: {bundled.get(key)} in the bundle, {current.get(key)} here"
    if run.model["code"] != model["code"] and not is_same_package:
        yield "openworld's code differs from the bundle's"
    if "gpu" in run.model["peak_memory_mb"] or "gpu" in run.metrics.get("peak_memory_mb", {}):
        yield "the bundle's figures come from a GPU, whose sums have no fixed order"


def _iter_input_errors(run: Run, model: ModelRecord, metrics: MetricsRecord, *, is_same_package: bool) -> Iterator[str]:
    subject = f"{run.label}, seed {run.seed}"
    if run.model["graph"] != model["graph"] or run.metrics.get("queries") != metrics.get("queries"):
        yield f"{subject}: the bundle's figures are from another graph or other queries than its config gives."
    if run.model["code"] != model["code"] and is_same_package:
        yield f"{subject}: the bundle's figures are from other plugin code than it contains."


def _iter_report_errors(bundle: Bundle, dataset: Dataset) -> Iterator[str]:
    """Yield an error if the report's metrics.csv differs from the stored figures, which are the ones recomputed."""
    with (bundle.directory / "report" / "metrics.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset.name]
    stored = {
        (run.label, str(run.seed), shape, metric): repr(value)
        for run in dataset.methods
        for shape, values in run.metrics["test"].items()
        for metric, value in values.items()
    }
    for row in rows:
        if stored.get(key := (row["method"], row["seed"], row["shape"], row["metric"])) != row["value"]:
            yield f"report/metrics.csv has {row['value']} for {', '.join(key)}, and the results have {stored.get(key)}."


def _iter_checks(dataset: Dataset, run: Run, metrics: MetricsRecord, *, is_exact: bool) -> Iterator[FigureCheck]:
    if run in dataset.methods:
        bundled, recomputed, counts = run.metrics["test"], metrics["test"], dataset.queries["test"]["counts"]
    else:
        bundled, recomputed = {LINK_SHAPE: run.metrics["test"]}, {LINK_SHAPE: metrics["test"]}
        counts = {LINK_SHAPE: sum(relation["triples"] for relation in metrics["by_relation"])}
    for shape in bundled | recomputed:
        query_count = sum(counts.get(member, 0) for member in SHAPE_GROUPS.get(shape, [shape]))
        tolerance = 0.0 if is_exact else BASE_TOLERANCE + 1 / math.sqrt(max(1, query_count))
        yield FigureCheck(run.label, run.seed, shape, bundled.get(shape, {}), recomputed.get(shape, {}), tolerance)
