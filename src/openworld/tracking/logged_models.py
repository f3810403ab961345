"""Logs each trained method as an MLflow model, which `openworld.pyfunc` loads."""

import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from mlflow import entities
from mlflow.utils import mlflow_tags
lazy import pandas as pd
lazy from mlflow import pyfunc
lazy from mlflow.models import Model, ModelSignature
lazy from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from openworld.artifacts.loading import Dataset, Run
from openworld.tracking.artifacts import MODEL_ARTIFACT_PATH
from openworld.tracking.run_data import build_summary_metrics
from openworld.tracking.store import SUPERSEDED_TAG, TrackingStore
lazy from openworld.artifacts.export import copy_models
lazy from openworld.artifacts.models import StoredModelInfo
lazy from openworld.graph.knowledge_graph import KnowledgeGraph
lazy from openworld.logic.text import quote_name

MODEL_URI_TAG = "model_uri"  # on the run, once its model is completely logged
INHERITED_TAGS = (
    *("dataset", "method", "family", "seed", "experiment", "caveats", SUPERSEDED_TAG),
    *(mlflow_tags.MLFLOW_USER, mlflow_tags.MLFLOW_SOURCE_NAME, mlflow_tags.MLFLOW_SOURCE_TYPE),
    mlflow_tags.MLFLOW_GIT_COMMIT,
)
INPUT_COLUMNS = {"query": "string"}
OUTPUT_COLUMNS = INPUT_COLUMNS | {"key": "string", "name": "string", "score": "double", "known": "boolean"}
# The name, type and default of each inference parameter. An empty string stands for None.
INFERENCE_PARAMS = (("top", "long", 10), ("new", "boolean", False), ("type", "string", ""), ("exclude", "string", ""))


def log_model(store: TrackingStore, dataset: Dataset, run: Run, mlflow_run: entities.Run) -> None:
    """Log the method `run` of `dataset` as the model of `mlflow_run`, unless it has one. It resumes an upload."""
    if MODEL_URI_TAG in mlflow_run.data.tags:
        return
    client, run_id = store.client, mlflow_run.info.run_id
    tags = {key: mlflow_run.data.tags[key] for key in INHERITED_TAGS if key in mlflow_run.data.tags}
    # With the name of the run's artifact directory, `runs:/<run id>/model` resolves to the model.
    model = store.find_model(mlflow_run) or client.create_logged_model(
        store.experiment_id, MODEL_ARTIFACT_PATH, run_id, tags, mlflow_run.data.params
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_directory, model_directory = Path(temporary_directory, dataset.name), Path(temporary_directory, ".model")
        copy_models(dataset.directory, [StoredModelInfo.read(run.directory)], export_directory)
        pyfunc.save_model(
            str(model_directory),
            loader_module="openworld.pyfunc",
            data_path=str(export_directory),
            mlflow_model=Model(model.artifact_location, run_id, model_uuid=model.model_id, model_id=model.model_id),
            signature=_build_signature(),
            input_example=pd.DataFrame({"query": [_build_example_query(dataset.directory, run.model["graph"])]}),
            pip_requirements=[get_package_requirement()],
            model_config={"plugin": None, "device": "cpu"},
        )
        client.log_model_artifacts(model.model_id, str(model_directory))
    # With the timestamp of the run's own metrics, so that the run gets no second point.
    metrics = [
        entities.Metric(key, value, mlflow_run.info.end_time, 0, model.model_id, dataset.name, run.model["graph"])
        for key, value in build_summary_metrics(dataset, run, "method").items()
    ]
    client.log_batch(run_id, metrics)
    if not (mlflow_run.outputs and mlflow_run.outputs.model_outputs):
        client.log_outputs(run_id, [entities.LoggedModelOutput(model.model_id, step=0)])
    client.finalize_logged_model(model.model_id, "READY")
    client.set_tag(run_id, MODEL_URI_TAG, model.model_uri)


def _build_signature() -> ModelSignature:
    inputs, outputs = (
        Schema([ColSpec(dtype, name) for name, dtype in columns.items()]) for columns in (INPUT_COLUMNS, OUTPUT_COLUMNS)
    )
    return ModelSignature(inputs, outputs, ParamSchema([ParamSpec(*param) for param in INFERENCE_PARAMS]))


@cache
def _build_example_query(dataset: Path, graph_fingerprint: str) -> str:
    """Return the one-hop query of the first edge in the directory `dataset`. `graph_fingerprint` is a cache key."""
    graph = KnowledgeGraph.load(dataset / "graph")
    head, relation, _ = graph.triples[0].tolist()
    relation_key, head_key = graph.relations["key"][relation // 2].as_py(), graph.entities["key"][head].as_py()
    return f"?y : {quote_name(relation_key)}({quote_name(head_key)}, ?y)"


def get_package_requirement() -> str:
    """Return a pip requirement for openworld from where it was installed, since an index may hold another package."""
    package = distribution("openworld")
    if not (origin := package.origin):
        return f"openworld=={package.version}"
    if vcs_info := getattr(origin, "vcs_info", None):
        return f"openworld @ {vcs_info.vcs}+{origin.url}@{vcs_info.commit_id}"
    return f"openworld @ {origin.url}"
