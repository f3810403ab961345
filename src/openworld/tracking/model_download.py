"""Downloads logged models. It copies their files, and runs none of the code that a model may name or contain."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.runs_artifact_repo import RunsArtifactRepository

from openworld.errors import OpenWorldError
from openworld.tracking.artifacts import MODEL_ARTIFACT_PATH
from openworld.tracking.connection import convert_errors, create_client, find_missing_database
from openworld.tracking.logged_models import MODEL_URI_TAG
from openworld.utils.directories import create_staging_directory
from openworld.utils.hashing import compute_fingerprint

MANIFEST_FILE = "MLmodel"
DATA_DIRECTORY = "data"  # where MLflow saves the export, within a model


def download_model(uri: str, cache_directory: Path) -> Path:
    """Return the directory in `cache_directory` with the export of the model at the `models:/` or `runs:/` `uri`.

    The cache key is the model's manifest, which has its id, so an alias is resolved in every call.
    """
    if path := find_missing_database():
        raise OpenWorldError(f"{uri} needs an MLflow store, but {path} does not exist. Set MLFLOW_TRACKING_URI.")
    # Each kind of artifact store raises different errors, or lacks its library.
    with convert_errors(f"{uri} cannot be downloaded from MLflow.", (Exception,)):
        repository = get_artifact_repository(_resolve_model_uri(uri))
        with tempfile.TemporaryDirectory() as temporary_directory:
            manifest = Path(repository.download_artifacts(MANIFEST_FILE, temporary_directory)).read_text("utf-8")
        directory = cache_directory / f"model-{compute_fingerprint(manifest)}"
        if not directory.exists():
            try:
                with create_staging_directory(directory) as staging_directory:
                    staging_directory.mkdir(mode=0o700)  # a model holds a copy of its graph
                    repository.download_artifacts(DATA_DIRECTORY, str(staging_directory))
            except OSError:
                if not directory.exists():  # otherwise a concurrent process has downloaded it
                    raise
    with suppress(OSError):
        os.utime(directory)  # the cache evicts by modification time
    return directory


def _resolve_model_uri(uri: str) -> str:
    """Return `uri`, or the `models:/` URI of the model of the run that it names."""
    client = create_client()
    if not RunsArtifactRepository.is_runs_uri(uri):
        return uri
    run_id, artifact_path = RunsArtifactRepository.parse_runs_uri(uri)
    if (artifact_path or MODEL_ARTIFACT_PATH).rstrip("/") != MODEL_ARTIFACT_PATH:
        raise OpenWorldError(f"Expected runs:/{run_id}/{MODEL_ARTIFACT_PATH}.")
    if not (model_uri := client.get_run(run_id).data.tags.get(MODEL_URI_TAG)):
        raise OpenWorldError("The run has no logged model. Only the run of a trained method has one.")
    return str(model_uri)
