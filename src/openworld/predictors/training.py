"""Train a link predictor on an in-memory graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from openworld.errors import validate_with_key_prefix
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.plugins import resolve_model_class
from openworld.predictors.base import LinkPredictor
from openworld.predictors.registry import BUILT_IN
from openworld.predictors.settings import DEFAULT_PREDICTOR, PredictorSettings
from openworld.training.device import select_device
from openworld.training.model_selection import CheckpointFiles, minimize_objective, select_best_model


def train_predictor(
    graph: KnowledgeGraph,
    model: str | type[LinkPredictor] = DEFAULT_PREDICTOR,
    settings: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    all_edges: bool = False,
    extra_graphs: Sequence[Adjacency] = (),
    name: str | None = None,
    checkpoint_files: CheckpointFiles | None = None,
) -> LinkPredictor:
    """Train a link predictor on the graph's training edges, and return it frozen.

    Args:
        graph: A graph with its splits. If it has a training graph, the predictor learns there, and is then bound to it.
        model: A built-in predictor's name, or a subclass of `LinkPredictor`.
        settings: The keys of `predictors.<name>` in the config. A sweep returns its best variant on validation.
        seed: The seed of the initial weights and the batches.
        device: auto, cpu, cuda or cuda:N.
        all_edges: Whether to train on the held-out edges too, for answering questions. The last checkpoint is kept.
        extra_graphs: The training edges of further graphs, for a predictor that is pretrained on several.
        name: The predictor's name in log and error messages.
        checkpoint_files: Where to write the checkpoint from which an interrupted call resumes.
    """
    model_name, predictor_type, settings_type = resolve_model_class(model, BUILT_IN, PredictorSettings)
    name, torch_device = name or model_name, select_device(device)
    predictor_type.check_inductive(model_name, graph)
    inference_graph, graph = graph, graph.training_graph
    variants = validate_with_key_prefix(
        f"predictors.{name}", settings_type.build_variants, {**(settings or {}), "model": model_name}, graph.size
    )
    splits = (TRAIN, VALID, TEST) if all_edges else (TRAIN,)
    edges = graph.adjacency(*splits)

    def fit_predictor(predictor: LinkPredictor) -> None:
        if objective := predictor.objective(graph.adjacency(VALID), seed, extra_graphs):
            graph.require_split()
            minimize_objective(
                predictor, objective, name=name, seed=seed, checkpoint_files=checkpoint_files, keep_last=all_edges
            )

    best_predictor = select_best_model(
        variants,
        lambda variant: predictor_type(variant, edges),
        fit_predictor,
        key=f"predictors.{name}",
        graph=graph,
        seed=seed,
        device=torch_device,
    ).requires_grad_(False)
    return best_predictor if inference_graph is graph else best_predictor.bind(inference_graph.adjacency(*splits))
