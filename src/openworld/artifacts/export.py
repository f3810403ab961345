"""Exports a data set's models, or its graph and queries in BetaE's format, to a separate directory."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openworld.artifacts.layout import (
    QA_FILE,
    RANKS_FILE,
    SYSTEM_METRICS_FILE,
    get_predictor_directory,
    get_queries_path,
)
from openworld.artifacts.models import StoredModelInfo, find_dataset, find_models
from openworld.artifacts.staleness import get_staleness_warning
from openworld.errors import OpenWorldError
from openworld.utils.directories import create_staging_directory
lazy from openworld.artifacts.hit_counts import save_test_hit_counts
lazy from openworld.datasets.betae import write_betae_graph
lazy from openworld.graph.knowledge_graph import SPLITS, TRAIN, KnowledgeGraph
lazy from openworld.queries.betae import write_betae_queries
lazy from openworld.queries.query_set import EvaluationQueries, TrainingQueries

logger = logging.getLogger(__name__)


@contextmanager
def _create_export_directory(target: Path) -> Iterator[Path]:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OpenWorldError(f"{target} already holds something. Name a new or empty directory.")
    with create_staging_directory(target.resolve()) as staging_directory:
        staging_directory.mkdir()
        yield staging_directory


def export_models(directory: Path, target: Path) -> list[str]:
    """Copy the trained methods in `directory` to `target`, and return their labels.

    The export includes the whole graph, because its edges are the known facts.
    """
    dataset, models = find_models(directory)
    if warning := get_staleness_warning(dataset):
        logger.warning(warning)
    with _create_export_directory(target) as staging_directory:
        copy_models(dataset, models, staging_directory)
    return [model.label for model in models]


def copy_models(dataset: Path, models: list[StoredModelInfo], target: Path) -> None:
    """Copy `models`, their predictors and the graph from the directory `dataset` to `target`, without file modes."""
    source_directories = {dataset / "graph"}
    for model in models:
        source_directories.add(model.directory)
        if name := model.record["settings"].get("predictor"):
            source_directories.add(get_predictor_directory(dataset, name, model.record["seed"]))
    ignore = shutil.ignore_patterns(RANKS_FILE, SYSTEM_METRICS_FILE, "checkpoint-*", ".*")
    for source in source_directories:
        shutil.copytree(source, target / source.relative_to(dataset), ignore=ignore, copy_function=shutil.copyfile)
    for model in models:
        save_test_hit_counts(model.directory, target / model.directory.relative_to(dataset))
    if (dataset / QA_FILE).exists():
        shutil.copyfile(dataset / QA_FILE, target / QA_FILE)


def export_betae(directory: Path, target: Path) -> list[str]:
    """Write the graph and queries in `directory` to `target`, and return the shapes that BetaE's format cannot hold."""
    dataset = find_dataset(directory)
    if missing_files := [str(path) for split in SPLITS if not (path := get_queries_path(dataset, split)).exists()]:
        raise OpenWorldError(f"Sample the queries first: openworld run {' '.join(missing_files)} [--configfile FILE]")
    if warning := get_staleness_warning(dataset):
        logger.warning(warning)
    graph = KnowledgeGraph.load(dataset / "graph")
    if graph.training:
        raise OpenWorldError(f"{dataset} has a separate training graph, and BetaE's format holds only one graph.")
    train_edges, skipped_shapes = graph.adjacency(TRAIN), []
    with _create_export_directory(target) as staging_directory:
        write_betae_graph(graph, staging_directory)
        for split in SPLITS:
            query_sets = (TrainingQueries if split == "train" else EvaluationQueries).load(
                get_queries_path(dataset, split)
            )
            skipped_shapes += write_betae_queries(staging_directory, split, query_sets, train_edges)
    return list(dict.fromkeys(skipped_shapes))
