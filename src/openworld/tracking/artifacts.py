"""Uploads run artifacts: each model's files, and the report with its tables and figures."""

import base64
import hashlib
import re
import shutil
import tempfile
from pathlib import Path

from mlflow import entities
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from openworld.artifacts.layout import METRICS_FILE, MODEL_FILES
from openworld.artifacts.loading import Run
from openworld.tracking.store import TrackingStore
from openworld.utils.hashing import hash_file

MODEL_ARTIFACT_PATH = "model"
REPORT_ARTIFACT_PATH = "report"
WEIGHTS_TAG = "openworld.weights"  # once the model's files are uploaded
REPORT_TAG = "openworld.report"  # the page's digest, once it is uploaded
REPORT_PAGE = "index.html"
SCROLL_SCRIPT = """addEventListener("click", event => {
  const link = event.target.closest("a[href^='#']");
  if (link) {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  }
});"""


def log_model_files(store: TrackingStore, run: Run, mlflow_run: entities.Run) -> None:
    """Upload the weights, settings, history and metrics of `run` to `mlflow_run`, unless it has them."""
    if WEIGHTS_TAG not in mlflow_run.data.tags:
        _upload_files(store, mlflow_run, MODEL_ARTIFACT_PATH, run.directory, [*MODEL_FILES, METRICS_FILE])
        store.client.set_tag(mlflow_run.info.run_id, WEIGHTS_TAG, run.model["fingerprint"])


def log_report(store: TrackingStore, report: Path) -> None:
    """Upload the page in the directory `report` and the files that it links, replacing those of the report's run."""
    if not (report / REPORT_PAGE).exists():
        return
    digest, tags = hash_file(report / REPORT_PAGE), {"kind": "report"}
    if store.find_runs(tags | {REPORT_TAG: digest}, entities.ViewType.ALL):
        return
    mlflow_run = next(iter(store.find_runs(tags)), None) or store.create_run(f"{store.name}/report", tags)
    run_id = mlflow_run.info.run_id
    store.client.set_terminated(run_id, end_time=mlflow_run.info.start_time)
    if REPORT_TAG in mlflow_run.data.tags:
        store.client.delete_tag(run_id, REPORT_TAG)
        repository = get_artifact_repository(mlflow_run.info.artifact_uri, store.client.tracking_uri)
        repository.delete_artifacts(REPORT_ARTIFACT_PATH)
    page = (report / REPORT_PAGE).read_text("utf-8")
    names = [*re.findall(r'<a href="((?:tables|figures)/[^"/]+)"', page), "metrics.csv", "caveats.csv", "config.yaml"]
    _upload_files(store, mlflow_run, REPORT_ARTIFACT_PATH, report, names)
    store.client.log_text(run_id, rewrite_for_sandbox(page), f"{REPORT_ARTIFACT_PATH}/{REPORT_PAGE}")
    store.client.set_tag(run_id, REPORT_TAG, digest)


def _upload_files(
    store: TrackingStore, mlflow_run: entities.Run, artifact_path: str, directory: Path, names: list[str]
) -> None:
    """Upload those of `names` that exist in `directory`. They are copied first, because MLflow preserves file modes."""
    with tempfile.TemporaryDirectory() as staging_directory:
        for name in (name for name in names if (directory / name).exists()):
            Path(staging_directory, name).parent.mkdir(exist_ok=True)
            shutil.copyfile(directory / name, Path(staging_directory, name))
        store.client.log_artifacts(mlflow_run.info.run_id, staging_directory, artifact_path)


def rewrite_for_sandbox(page: str) -> str:
    """Adapt the HTML `page` to MLflow's sandbox, which follows no links.

    A script handles fragment links, and links to files become plain text.
    """
    page = re.sub(r'<span class="forms"><a href="([^"]+)\.\w+">.*?</span>', r"<span>Artifacts: \1.*</span>", page)
    digest = base64.b64encode(hashlib.sha256(SCROLL_SCRIPT.encode()).digest()).decode()
    # A second `script-src` directive would be ignored, so the page's own sources are merged into this one.
    page = re.sub(
        r"(default-src 'none';)(?: script-src([^;]*);)?", rf"\1 script-src 'sha256-{digest}'\2;", page, count=1
    )
    return page.replace("</body>", f"<script>{SCROLL_SCRIPT}</script>\n</body>")
