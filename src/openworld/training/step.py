"""Splits a training step into what the host prepares and the update that runs on the device."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from openworld.settings import OptimiserSettings
from openworld.training.device import make_autocast_context
from openworld.training.sparse_adam import RowGradients, SparseRowAdam

MIN_SPARSE_TABLE_ROWS = 2000  # a step touches most of a smaller table anyway

# The learning rate's factor, by the fraction of training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: min(1.0, 2 * (1 - done)),
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    # Step decay: by 5 at the half and again at three quarters, or by 10 at the half.
    "fifths": lambda done: 0.2 ** ((done >= 0.5) + (done >= 0.75)),
    "tenth": lambda done: 0.1 if done >= 0.5 else 1.0,
}


class Objective(Protocol):
    """The model and the loss that the trainer minimises.

    An objective may also define `select_batch(step)`, which is called before each step and outside any CUDA graph.
    It writes what depends on the step's number into tensors that `loss` reads.
    """

    @property
    def model(self) -> nn.Module: ...

    @property
    def steps(self) -> int: ...

    def loss(self, step: int, rng: np.random.Generator, /) -> Tensor:
        """Return the loss. It may depend only on the arguments, the weights and PyTorch's seeded random numbers.

        A loss that reads `step` or `rng` cannot be captured as a CUDA graph, and is computed eagerly.
        """

    def validate(self) -> float:
        """Return a figure from validation data, usually the MRR. Higher is better."""


class Gradients(NamedTuple):
    """The result of a forward and a backward pass. Both lists follow the order of the optimiser's parameters."""

    loss: Tensor
    dense: list[Tensor | None]
    rows: list[RowGradients | None]  # of the tables that are updated sparsely


def make_optimiser(
    model: nn.Module, settings: OptimiserSettings, sparse_rows: int | None = None
) -> torch.optim.Optimizer:
    """Return an optimiser whose learning rates are tensors on the device, so that a captured step can read them.

    With `settings.sparse_updates`, tables of at least `sparse_rows` rows are updated only where a step looks them up.
    """
    tables: dict[Tensor, nn.Embedding] = {
        module.weight: module for module in model.modules() if isinstance(module, nn.Embedding)
    }
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    device = trainable[0].device
    rates = {True: settings.learning_rate, False: settings.network_learning_rate or settings.learning_rate}
    groups = [
        {"params": members, "lr": torch.full((), rate, device=device), "peak_lr": rate}
        for is_table, rate in rates.items()
        if (members := [parameter for parameter in trainable if (parameter in tables) == is_table])
    ]
    fused = device.type in ("cpu", "cuda")
    if settings.optimiser == "adagrad":
        return torch.optim.Adagrad(groups, weight_decay=settings.weight_decay, fused=fused)
    min_rows = sparse_rows or MIN_SPARSE_TABLE_ROWS
    sparse_tables = [table for table in tables.values() if settings.sparse_updates and len(table.weight) >= min_rows]
    return SparseRowAdam(
        groups, sparse_tables, weight_decay=settings.weight_decay, fused=fused, capturable=device.type == "cuda"
    )


class TrainingStep:
    """Updates an objective's model, one step for each call of `run`.

    Args:
        objective: The model and its loss.
        settings: The optimiser, its schedule and the precision.
        seed: With a step's number, it determines all random numbers of that step.
        sparse_rows: As for `make_optimiser`.
    """

    def __init__(
        self, objective: Objective, settings: OptimiserSettings, seed: int, sparse_rows: int | None = None
    ) -> None:
        self.objective = objective
        self.settings = settings
        self.seed = seed
        self.optimiser = make_optimiser(objective.model, settings, sparse_rows)
        self.parameters: list[Tensor] = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        self.device = self.parameters[0].device
        # `accelerate_step` replaces this by a replay of what it does.
        self.update: Callable[[int, np.random.Generator], Tensor] = self.update_eagerly

    def run(self, step: int) -> Tensor:
        """Take the step with this number, and return its loss on the device. The next call may overwrite the loss."""
        return self.update(step, self.prepare(step))

    def prepare(self, step: int) -> np.random.Generator:
        """Set the learning rates, the seed and the batch of `step`, and return its NumPy generator."""
        settings = self.settings
        warmup_factor = min(1, (step + 1) / (settings.warmup_steps + 1))
        factor = SCHEDULES[settings.schedule](step / self.objective.steps) * warmup_factor
        for group in self.optimiser.param_groups:
            group["lr"].fill_(group["peak_lr"] * factor)
        rng = np.random.default_rng([self.seed, step])
        on_gpu = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        generator.manual_seed(int(rng.integers(2**62)))
        if select_batch := getattr(self.objective, "select_batch", None):
            select_batch(step)
        return rng

    def update_eagerly(self, step: int, rng: np.random.Generator) -> Tensor:
        """Run the operators of a prepared step one by one, and return its loss."""
        return self.apply_gradients(self.compute_gradients(step, rng))

    def compute_gradients(self, step: int, rng: np.random.Generator) -> Gradients:
        """Run the forward and the backward pass of a prepared step."""
        row_adam = self.optimiser if isinstance(self.optimiser, SparseRowAdam) else None
        for weight in self.parameters:
            weight.grad = None
        with (
            make_autocast_context(self.device, self.settings.precision),
            row_adam.record_lookups() if row_adam else nullcontext(),
        ):
            loss = self.objective.loss(step, rng)
        loss.backward()
        rows = [row_adam.pop_row_gradients(weight) if row_adam else None for weight in self.parameters]
        return Gradients(loss.detach(), [weight.grad for weight in self.parameters], rows)

    def apply_gradients(self, gradients: Gradients) -> Tensor:
        """Update the weights and the optimiser's state, and return the loss."""
        for weight, gradient in zip(self.parameters, gradients.dense, strict=True):
            weight.grad = gradient
        self.optimiser.step()
        if isinstance(self.optimiser, SparseRowAdam):
            self.optimiser.update_rows(gradients.rows)
        return gradients.loss
