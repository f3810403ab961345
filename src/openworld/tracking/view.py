"""Saves the view of MLflow's run list that the summary links."""

import json

from openworld.artifacts.loading import Results
from openworld.tracking.run_data import TEST_SUMMARY, TRIAL_METRIC, list_summary_shapes
from openworld.tracking.store import SCOPE_TAG, SUPERSEDED_TAG, TrackingStore

VIEW_TAG_PREFIX = "mlflow.sharedViewState."
COLUMN_WIDTH_PIXELS = 180  # the default truncates the names


def save_view(store: TrackingStore, results: Results) -> str:
    """Save a view of the current runs of `results`, sorted by their summary metrics, and return its share key."""
    shapes = dict.fromkeys(shape for dataset in results.datasets for shape in list_summary_shapes(dataset))
    metrics = [f"{TEST_SUMMARY}/{shape}" for shape in shapes]
    if any(run.model["sweep"] for dataset in results.datasets for run in (*dataset.methods, *dataset.predictors)):
        metrics.append(TRIAL_METRIC)
    metric_columns = [f"metrics.`{metric}`" for metric in metrics]
    columns = [*metric_columns, "tags.`caveats`"]
    view = {
        "searchFilter": f"tags.`{SCOPE_TAG}` = '{store.scope}' and tags.{SUPERSEDED_TAG} = 'false'",
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": dict.fromkeys(columns, COLUMN_WIDTH_PIXELS),
        **({"orderByKey": metric_columns[0], "orderByAsc": False} if metric_columns else {}),
    }
    store.client.set_experiment_tag(store.experiment_id, VIEW_TAG_PREFIX + store.scope, json.dumps(view))
    return store.scope
