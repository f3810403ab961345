"""Saves and restores the state that a resumed run needs in order to repeat an uninterrupted one."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from openworld.errors import OpenWorldError
from openworld.training.weights import load_tensors, save_tensors
from openworld.utils.serialization import Record

logger = logging.getLogger(__name__)


@dataclass
class TrainingProgress:
    """The validation history of a run, and the weights of its best validation."""

    history: list[Record] = field(default_factory=list)  # step, loss, validation, seconds, cpu_seconds
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    @property
    def best(self) -> Record:
        return max(self.history, key=lambda point: point["validation"])

    @property
    def validations_since_best(self) -> int:
        return len(self.history) - 1 - self.history.index(self.best) if self.history else 0


@dataclass(frozen=True)
class Checkpoint:
    """A file at `path` that holds the training state of the job with `fingerprint`."""

    path: Path
    fingerprint: str  # of the data, settings, seed and code

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, progress: TrainingProgress) -> None:
        """Write the weights of `model`, the state of `optimiser` and `progress` atomically."""
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in progress.best_weights.items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
        save_tensors(self.path, tensors, {"fingerprint": self.fingerprint, "history": progress.history})

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> TrainingProgress:
        """Load the stored state into `model` and `optimiser`, and return the progress so far.

        If the file is missing, corrupt or from another job, nothing is loaded and the progress is empty.
        """
        if not self.path.exists():
            return TrainingProgress()
        try:
            tensors, record = load_tensors(self.path)
        except OpenWorldError as error:
            logger.warning("Starting afresh. %s", error)
            return TrainingProgress()
        if record["fingerprint"] != self.fingerprint:
            logger.info("Starting afresh: %s is from other settings, data or code.", self.path)
            return TrainingProgress()

        def select_by_prefix(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        model.load_state_dict(select_by_prefix("model/"))
        parameter_indices = {int(name.split("/")[0]) for name in select_by_prefix("optimiser/")}
        state = {index: select_by_prefix(f"optimiser/{index}/") for index in parameter_indices}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        logger.info("Resuming from step %d.", record["history"][-1]["step"])
        return TrainingProgress(record["history"], select_by_prefix("best/"))
