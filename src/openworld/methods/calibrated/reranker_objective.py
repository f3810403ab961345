"""This module fits the edge model to rank held-out edges first, and to estimate each edge's probability."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.methods.calibrated.examples import Examples, compute_held_out_log_odds
from openworld.methods.calibrated.reranker import EdgeModel
from openworld.methods.calibrated.reranker_settings import CalibrationSettings
from openworld.predictors.paths.network import MASKED_SCORE
from openworld.training.trainer import train
from openworld.utils.work_sizes import MIN_CHUNK_ROWS

VALIDATION_FRACTION = 0.1  # of the rows; excluded from training if there are several checkpoints
MAX_VALIDATION_ROWS = 1000  # of each group


class HeldOutModel(nn.Module):
    """This module predicts which candidates are held out, from the `reranker` and the number of unlabelled true edges.

    That number is unknown, so a factor on its assumed value is learned. It sets the held-out rate of a certain edge.
    """

    def __init__(self, reranker: EdgeModel) -> None:
        super().__init__()
        self.reranker = reranker
        self.log_unlabelled_factor = nn.Parameter(reranker.means.new_zeros(()))

    def forward(self, batch: Examples) -> Tensor:
        """Return the log odds [rows, samples] that each candidate of `batch` is held out."""
        logits = self.reranker(batch.relations, batch.row_features, batch.pair_features.float())
        shift = self.log_unlabelled_factor
        return compute_held_out_log_odds(logits + shift, batch.link_offsets) - shift


class CalibrationObjective:
    """This objective is a weighted logistic loss over all rows' candidates, plus a softmax for each held-out edge.

    Args:
        model: The model to fit, on the device of the examples.
        groups: Examples in groups, each with one number of candidates per row.
        settings: The settings of the loss and the batches.
        seed: Determines which rows validate.
    """

    def __init__(self, model: EdgeModel, groups: Sequence[Examples], settings: CalibrationSettings, seed: int) -> None:
        self.model, self.settings = HeldOutModel(model), settings
        self.device = groups[0].relations.device
        self.groups = groups = [group for group in groups if len(group.relations)]
        generator = torch.Generator().manual_seed(seed)
        orders = [torch.randperm(len(group.relations), generator=generator).to(self.device) for group in groups]
        validation_sizes = [min(MAX_VALIDATION_ROWS, int(VALIDATION_FRACTION * len(rows))) for rows in orders]
        self.validation_examples = [
            group.select_rows(rows[: size or None])
            for group, rows, size in zip(groups, orders, validation_sizes, strict=True)
        ]
        # A single validation selects no checkpoint, so its rows are also used for training.
        self.training_rows = [
            rows[size * (settings.validations > 1) :] for rows, size in zip(orders, validation_sizes, strict=True)
        ]
        self.edge_count = max(1.0, sum(map(_estimate_edge_count, groups)))
        pair_count = sum(group.is_held_out.numel() for group in groups)
        self.steps = max(settings.least_steps, math.ceil(settings.epochs * pair_count / settings.batch_size))
        self.batch_fraction = settings.batch_size / pair_count
        model.fit_standardization(
            torch.cat([group.row_features for group in self.validation_examples]),
            torch.cat([group.pair_features.flatten(0, 1) for group in self.validation_examples]).float(),
        )

    def _compute_row_losses(self, batch: Examples) -> Tensor:
        log_odds, weights = self.model(batch), batch.pair_weights
        losses = functional.binary_cross_entropy_with_logits(log_odds, batch.is_held_out.float(), reduction="none")
        rivals = (log_odds + weights.log()).masked_fill(batch.is_held_out | (weights == 0), MASKED_SCORE)
        ranking = functional.softplus(rivals.logsumexp(dim=1, keepdim=True) - log_odds) * batch.is_held_out
        return ((losses + self.settings.ranking_weight * ranking) * weights).sum(dim=1) * batch.row_weights

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return the loss per held-out edge. Batches have a fixed shape and come from the device's generator."""
        total = torch.zeros((), device=self.device)
        for examples, rows in zip(self.groups, self.training_rows, strict=True):
            indices = torch.randint(len(rows), (math.ceil(self.batch_fraction * len(rows)),), device=self.device)
            total = total + len(rows) * self._compute_row_losses(examples.select_rows(rows[indices])).mean()
        return total / self.edge_count

    @torch.no_grad()
    def validate(self) -> float:
        """Return the negated validation loss per held-out edge."""
        total = 0.0
        for examples, group in zip(self.validation_examples, self.groups, strict=True):
            starts = range(0, len(examples.relations), MIN_CHUNK_ROWS)
            chunks = (examples.select_rows(slice(start, start + MIN_CHUNK_ROWS)) for start in starts)
            total += len(group.relations) * float(torch.cat(list(map(self._compute_row_losses, chunks))).mean())
        return -total / self.edge_count


def _estimate_edge_count(examples: Examples) -> float:
    return float((examples.is_held_out * examples.pair_weights).sum(dim=1) @ examples.row_weights)


def fit_edge_model(model: EdgeModel, groups: Sequence[Examples], settings: CalibrationSettings, seed: int) -> None:
    """Train `model` on the examples in `groups`, with `settings` and `seed`."""
    with torch.no_grad():
        objective = CalibrationObjective(model, groups, settings, seed)
    with torch.enable_grad():
        train(objective, settings, name="edge probabilities", seed=seed)
