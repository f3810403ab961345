"""Builds the parameters, metrics and tags of MLflow runs from stored results."""

from collections.abc import Iterator, Mapping
from typing import Any

from openworld.artifacts.caveats import get_method_caveats, get_predictor_caveats
from openworld.artifacts.loading import Dataset, Run
from openworld.artifacts.manifests import Kind
from openworld.artifacts.records import Trial
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.utils.serialization import Record

# MLflow lists metrics alphabetically, and an underscore sorts before the letters.
TEST_SUMMARY = "_test_mrr"
VALID_SUMMARY = "_valid_mrr"
TRIAL_METRIC = f"{VALID_SUMMARY}/trial"


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of the nested `values` with its keys joined by slashes, after `prefix`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def list_summary_shapes(dataset: Dataset) -> list[str]:
    """Return the shape groups that a method of `dataset` was scored on, or the first shapes if no group is complete."""
    scored_shapes = list(dict.fromkeys(shape for run in dataset.methods for shape in run.metrics["test"]))
    return [group for group in SHAPE_GROUPS if group in scored_shapes] or scored_shapes[: len(SHAPE_GROUPS)]


def build_summary_metrics(dataset: Dataset, run: Run, kind: Kind) -> dict[str, float]:
    """Return the MRR of `run` on the summary shapes of `dataset`, or a predictor's on single links."""
    metrics = {}
    for prefix, values in ((TEST_SUMMARY, run.metrics["test"]), (VALID_SUMMARY, run.metrics["valid"])):
        if kind == "predictor":
            metrics[f"{prefix}/links"] = values["mrr"]
        else:
            shapes = (shape for shape in list_summary_shapes(dataset) if shape in values)
            metrics |= {f"{prefix}/{shape}": values[shape]["mrr"] for shape in shapes}
    return metrics


def build_metrics(dataset: Dataset, run: Run, kind: Kind) -> Record:
    """Return the final metrics of `run`, nested by the parts of their names."""
    metrics: Record = {"valid": run.metrics["valid"], "test": run.metrics["test"]}
    if not run.is_external:
        metrics["train"] = {"seconds": run.model["seconds"], "cpu_seconds": run.model.get("cpu_seconds")}
        metrics["cost"] = {
            "parameters": run.model["parameters"],
            "queries_per_second": run.metrics.get("queries_per_second"),
            "peak_memory_mb": run.peak_memory_mb,
        }
    return metrics | build_summary_metrics(dataset, run, kind)


def build_trial_metrics(trial: Trial) -> Record:
    """Return the final metrics of `trial`, nested by the parts of their names."""
    durations = {"seconds": trial["seconds"], "cpu_seconds": trial.get("cpu_seconds")}
    return {TRIAL_METRIC: trial["validation"], "train": durations}


def build_params(dataset: Dataset, run: Run, kind: Kind) -> Record:
    """Return the settings of `run`, and for a method the protocol and the digests of its evaluation queries."""
    if kind == "predictor":
        return run.model["settings"]
    queries = {
        "protocol": "balanced" if dataset.queries["test"].get("classes") else "betae",
        "observed": run.metrics["observed"],
        **{f"{split}_digest": digest for split, digest in run.metrics["queries"].items()},
    }
    return run.model["settings"] | dict(flatten(queries, "queries/"))


def build_tags(dataset: Dataset, run: Run, kind: Kind) -> dict[str, str]:
    """Return the tags of `run`. MLflow's commit column gets the commit of the user's project, or else openworld's."""
    model = run.model
    tags = {"graph": model["graph"], "device": model["device"], "folder": str(run.directory), "code": model["code"]}
    tags |= {f"version.{name}": version for name, version in model["versions"].items()}
    for name, commit in model.get("commits", {}).items():
        tags |= {f"commit.{name}": commit["id"], f"commit.{name}.changed": str(commit["changed"]).lower()}
        tags["mlflow.source.git.commit"] = commit["id"]
    if caveats := (get_method_caveats if kind == "method" else get_predictor_caveats)(dataset)[run.label]:
        tags["caveats"] = "; ".join(caveats)
    return tags | ({"family": model["method"]} if kind == "method" else {})
