"""Trains a predictor or a method, and selects the best of several settings on validation data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.settings import Settings
from openworld.training.checkpoint import Checkpoint
from openworld.training.memory import check_memory_limit
from openworld.training.model import GraphModel, TrainingOutcome
from openworld.training.step import Objective
from openworld.training.trainer import train
from openworld.utils.serialization import Record, write_json


@dataclass(frozen=True)
class CheckpointFiles:
    """The files to which training writes its checkpoint and its history so far."""

    checkpoint: Checkpoint
    history_path: Path


def minimize_objective(
    model: GraphModel,
    objective: Objective,
    *,
    name: str,
    seed: int,
    checkpoint_files: CheckpointFiles | None,
    keep_last: bool = False,
) -> None:
    """Train `model` on `objective`, and store the result in `model.outcome`.

    `name`, `seed` and `keep_last` are passed to `train`. With `checkpoint_files`, an interrupted call resumes.
    """

    def write_history(history: list[Record]) -> None:
        if checkpoint_files:
            write_json(
                checkpoint_files.history_path, {"settings": model.settings.model_dump(mode="json"), "history": history}
            )

    progress = train(
        objective,
        model.settings,
        name=name,
        seed=seed,
        checkpoint=checkpoint_files.checkpoint if checkpoint_files else None,
        on_validation=write_history,
        keep_last=keep_last,
    )
    best, history = progress.best, progress.history
    model.outcome = TrainingOutcome(
        best["validation"], history[-1]["seconds"], history, {"best_step": best["step"]}, history[-1]["cpu_seconds"]
    )


def select_best_model[Model: GraphModel](
    variants: Sequence[Settings],
    build: Callable[[Settings], Model],
    fit: Callable[[Model], None],
    *,
    key: str,
    graph: KnowledgeGraph,
    seed: int,
    device: torch.device,
) -> Model:
    """Return the model with the best validation score, after calling `build` and `fit` for each of `variants`.

    Each variant is first checked to fit in memory on `graph` and `device`; `key` is its config key, for the error
    message. Each starts from `seed`.
    """
    for settings in variants:
        check_memory_limit(key, settings, partial(build, settings), graph, device)

    def run_trial(settings: Settings) -> Model:
        torch.manual_seed(seed)
        model = build(settings)
        model.initialise(graph.entities["key"].to_pylist(), graph.relations["key"].to_pylist())
        fit(model.to(device))
        return model.eval()

    return max(map(run_trial, variants), key=lambda model: model.outcome.validation)
