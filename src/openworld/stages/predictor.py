"""Pretrains a link predictor, loads it, and evaluates it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from openworld.artifacts.layout import METRICS_FILE
from openworld.artifacts.model_files import get_checkpoint_files, get_predictor_entry, load_predictor, save_model
from openworld.artifacts.records import MetricsRecord, read_model_record
from openworld.artifacts.store import get_job_fingerprint
from openworld.errors import validate_with_key_prefix
from openworld.evaluation.evaluator import compute_link_metrics, rank_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.folds import build_fold_graph
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.predictors.registry import BUILT_IN, load_predictor_registry
from openworld.predictors.training import train_predictor
from openworld.queries.query_set import select_evenly_spaced
from openworld.settings import Fold, SettingsDict
from openworld.stages.placement import select_job_device
from openworld.stages.sweep import resolve_job_settings, tolerate_divergence
from openworld.training.device import run_on_device
from openworld.training.memory import estimate_gpu_bytes
from openworld.utils.progress import track_progress
from openworld.utils.serialization import Record, write_json


def pretrain(
    output: Path,
    graph: Path,
    model: str,
    overrides: SettingsDict,
    *,
    trial: int = 0,
    settings_source: Path | None = None,
    suggestions: Path | None = None,
    all_edges: bool = False,
    fold: Fold | None = None,
    others: Sequence[Path] = (),
    seed: int = 0,
    name: str | None = None,
    plugin: Path | None = None,
    device: str = "auto",
    code: str = "",
) -> None:
    """Train one link predictor, and save it.

    Args:
        output: The job's directory.
        graph: The graph's directory.
        model: The predictor's name in the registry.
        overrides: The user's settings.
        trial: The index in `suggestions`, or else in the recipe's sweep. Nothing is written if that is shorter.
        settings_source: The directory of a predictor whose settings a further seed or a refit reuses.
        suggestions: The directory of the suggested settings, if this is a trial of a search.
        all_edges: Whether to train on all splits.
        fold: The fold of the training edges to hide, if any. Nothing is written if it is empty.
        others: The directories of additional training graphs.
        seed: The training seed.
        name: The predictor's label in messages.
        plugin: The plugin file that defines it, if any.
        device: auto, cpu, cuda or cuda:N.
        code: The code fingerprint to record.
    """
    knowledge_graph, entry = KnowledgeGraph.load(graph), load_predictor_registry([plugin] if plugin else [])[model]
    if (
        settings := resolve_job_settings(
            entry.settings_type, overrides, knowledge_graph.training_graph.size, trial, settings_source, suggestions
        )
    ) is None:
        return
    learned_graph = build_fold_graph(knowledge_graph.training_graph, fold, seed) if fold else knowledge_graph
    if learned_graph is None:
        return
    size = knowledge_graph.training_graph.size
    variants = validate_with_key_prefix(
        f"predictors.{name or model}", entry.settings_type.build_variants, settings | {"model": model}, size
    )

    def estimate_bytes() -> int:
        edges = knowledge_graph.adjacency(TRAIN)
        return max(
            estimate_gpu_bytes(variant, knowledge_graph, build=partial(entry.load(), variant, edges))
            for variant in variants
        )

    def train_on(job_device: torch.device) -> None:
        predictor = train_predictor(
            learned_graph,
            model if model in BUILT_IN else entry.load(),
            variants[0].model_dump() if fold else settings,  # a fold's graph may have another size class
            seed=seed,
            device=job_device,
            all_edges=all_edges,
            extra_graphs=[
                KnowledgeGraph.load(graph_directory).training_graph.adjacency(TRAIN) for graph_directory in others
            ],
            name=name,
            checkpoint_files=get_checkpoint_files(output),
        )
        metadata: Record = {"seed": seed, "code": code, "plugin": plugin and str(plugin)}
        if settings_source and all_edges:
            metadata["base"] = read_model_record(settings_source)["fingerprint"]
        if fold:
            metadata["fold"] = fold.model_dump()
        save_model(output, predictor, knowledge_graph, job_device, metadata)

    with tolerate_divergence(is_search_trial=suggestions is not None):
        run_on_device(select_job_device(device, size, len(knowledge_graph.triples), variants), estimate_bytes, train_on)


def evaluate_predictor(
    output: Path,
    graph: Path,
    model: Path,
    *,
    max_links: int | None = None,
    name: str = "",
    plugin: Path | None = None,
    device: str = "auto",
) -> None:
    """Write a predictor's link prediction metrics. As in the literature, both splits are filtered by all three.

    Args:
        output: The job's directory.
        graph: The graph's directory.
        model: The predictor's directory.
        max_links: The most (head, relation) rows to rank in each split. They are those of the `1p` queries.
        name: The predictor's label in messages.
        plugin: The plugin file that defines it, if any.
        device: auto, cpu, cuda or cuda:N.
    """
    knowledge_graph = KnowledgeGraph.load(graph)
    known_edges, held_out = (
        knowledge_graph.adjacency(TRAIN, VALID, TEST),
        [knowledge_graph.adjacency(VALID), knowledge_graph.adjacency(TEST)],
    )
    record = read_model_record(model)
    plugins = [plugin] if plugin else []

    def estimate_bytes() -> int:
        settings = get_predictor_entry(model, record, plugins).settings_type.model_validate(record["settings"])
        return estimate_gpu_bytes(settings, knowledge_graph, [model])

    def rank_on(job_device: torch.device) -> list[tuple[np.ndarray, np.ndarray]]:
        row_count = sum(len(select_evenly_spaced(len(edges.row_relation), max_links)) for edges in held_out)
        with track_progress("query", row_count) as progress_task:
            predictor, _ = load_predictor(model, knowledge_graph, job_device, plugins=plugins)
            ranker = Ranker(
                predictor.score,
                name,
                knowledge_graph.entity_count,
                job_device,
                progress_task.advance,
                group_by_relation=True,
            )
            return [rank_links(ranker, edges, known_edges, max_links) for edges in held_out]

    requested_device = select_job_device(device, knowledge_graph.size, len(knowledge_graph.triples))
    (_, valid_counts), (relations, test_counts) = run_on_device(requested_device, estimate_bytes, rank_on)
    by_relation = []
    for relation in np.unique(relations).tolist():
        relation_counts = test_counts[relations == relation]
        by_relation.append(
            {"relation": relation, "triples": len(relation_counts), **compute_link_metrics(relation_counts)}
        )
    metrics = MetricsRecord(
        fingerprint=get_job_fingerprint(output),
        model=record["fingerprint"],
        graph=knowledge_graph.fingerprint,
        valid=compute_link_metrics(valid_counts),
        test=compute_link_metrics(test_counts),
        by_relation=by_relation,
    )
    if knowledge_graph.training:  # its validation edges select nothing, so ULTRA's protocol tests on them too
        metrics["valid_and_test"] = compute_link_metrics(np.concatenate([valid_counts, test_counts]))
    write_json(output / METRICS_FILE, metrics)
