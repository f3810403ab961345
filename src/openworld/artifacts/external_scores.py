"""Evaluates, stores and publishes scores that external code has computed."""

from pathlib import Path

from openworld.artifacts import store
from openworld.artifacts.layout import (
    EXTERNAL_METHOD,
    HISTORY_FILE,
    SETTINGS_FILE,
    get_method_directory,
    get_queries_path,
)
from openworld.artifacts.manifests import PublishedPart, read_publication
from openworld.artifacts.publishing import add_part
from openworld.artifacts.records import (
    MetricsRecord,
    ModelRecord,
    read_metrics_record,
    read_model_record,
    save_evaluation,
)
from openworld.errors import OpenWorldError
from openworld.evaluation.external_scores import ExternalScores
from openworld.evaluation.metrics import add_group_means
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.queries.query_set import EvaluationQueries
from openworld.settings import Observed
from openworld.utils.hashing import compute_fingerprint, hash_file
from openworld.utils.serialization import read_table_metadata, write_json

SPLITS = ("valid", "test")


def evaluate_external_scores(
    dataset: Path, scores: Path, label: str, *, seed: int, observed: Observed, fitted_on_validation: bool
) -> MetricsRecord:
    """Evaluate a file of external scores, publish the result, and return its metrics.

    The result stays published for as long as the data set's graph and queries are unchanged.

    Args:
        dataset: The directory results/<name>/<dataset>.
        scores: The file of scores or ranks.
        label: The method's name in the report.
        seed: The training seed to record.
        observed: The splits that the external method read as facts.
        fitted_on_validation: Whether it was fitted on the validation edges.
    """
    for seed_directory in (path.parent for path in (dataset / label).glob(f"seed*/{SETTINGS_FILE}")):
        if read_model_record(seed_directory)["method"] != EXTERNAL_METHOD:
            raise OpenWorldError(f"{label} is a method of this experiment. Choose another --name.")
    files = {split: path for split in SPLITS if (path := get_queries_path(dataset, split)).exists()}
    if "test" not in files:
        raise OpenWorldError(f"Sample the queries first: openworld run {get_queries_path(dataset, 'test')}")
    graph = KnowledgeGraph.load(dataset / "graph")
    external_scores = ExternalScores(scores, graph, observed)
    ranked = {
        split: external_scores.evaluate_split(EvaluationQueries.load(path), split) for split, path in files.items()
    }
    by_shape = {split: add_group_means(ranked[split][0]) if split in ranked else {} for split in SPLITS}
    if not by_shape["test"]:
        raise OpenWorldError(f"{scores} covers no test query.")
    _check_same_shapes(dataset / label, seed, set(by_shape["test"]))

    queries = {split: read_table_metadata(path)["fingerprint"] for split, path in files.items()}
    fingerprint = compute_fingerprint(
        hash_file(scores), graph.fingerprint, queries, seed, observed, fitted_on_validation
    )
    directory = store.STORE / EXTERNAL_METHOD / f"{label}-{fingerprint}"
    model = ModelRecord(
        fingerprint=fingerprint,
        method=EXTERNAL_METHOD,
        graph=graph.fingerprint,
        seed=seed,
        settings={"file": scores.name},
        fitted_on_validation=fitted_on_validation,
        # The provenance of external scores is unknown.
        code="",
        sweep=[],
        seconds=0.0,
        parameters=0,
        device="",
        precision="",
        peak_memory_mb={"host": 0},
        versions={},
    )
    metrics = MetricsRecord(
        fingerprint=fingerprint,
        model=fingerprint,
        queries=queries,
        observed=observed,
        valid=by_shape["valid"],
        test=by_shape["test"],
        answer_counts={},
        examples={},
    )
    write_json(directory / SETTINGS_FILE, model)
    write_json(directory / HISTORY_FILE, {"fingerprint": fingerprint, "history": []})
    save_evaluation(directory, metrics, [table for _, table in ranked.values()])
    store.mark_finished(directory, [])

    parts = manifest["parts"] if (manifest := read_publication(dataset)) else {}
    name = f"{label}-seed{seed}"
    part = PublishedPart(
        job=directory.relative_to(store.STORE).as_posix(),
        place=str(get_method_directory(Path(), label, seed)),
        log=name,
        rests_on={"queries-test": parts["queries-test"]["job"]} if "queries-test" in parts else {},
        role="metrics",
        kind="method",
        label=label,
        seed=seed,
    )
    add_part(dataset, name, part)
    return metrics


def _check_same_shapes(method_directory: Path, seed: int, shapes: set[str]) -> None:
    """Raise if another seed in `method_directory` covers other `shapes`, because the report averages over seeds."""
    for directory in (path for path in method_directory.glob("seed*") if path.name != f"seed{seed}"):
        if (metrics := read_metrics_record(directory)) and set(metrics["test"]) != shapes:
            raise OpenWorldError(f"The file covers other shapes than {directory} does. Give it another --name.")
