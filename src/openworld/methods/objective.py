"""This module defines the objectives of methods that are trained on queries."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.evaluation.evaluator import compute_mean_mrr
from openworld.evaluation.ranks import Ranker
from openworld.logic.formula import collect_atoms
from openworld.methods.settings import TrainingSettings
from openworld.queries.batch import QueryBatch, to_long_tensor
from openworld.queries.query_set import EvaluationQueries, QuerySet, TrainingQueries, select_evenly_spaced
lazy from openworld.methods.base import Method
lazy from openworld.queries.engine import compute_dense_answers


class QueryObjective(ABC):
    """This objective samples every training shape at each step, and selects checkpoints by validation MRR.

    Args:
        model: The method to train.
        name: The method's name in messages.
        train: The training queries of each shape.
        valid: The validation queries of each shape.
    """

    def __init__(
        self, model: Method, name: str, train: Sequence[TrainingQueries], valid: Sequence[EvaluationQueries]
    ) -> None:
        self.model = model
        self.name = name
        self.settings: TrainingSettings = model.settings
        self.steps = self.settings.steps
        self.device = device = model.context.device
        self.entity_count = model.context.entity_count
        self.valid = [
            queries.select_rows(select_evenly_spaced(len(queries), self.settings.validation_queries))
            for queries in valid
        ]
        weights = np.array([self._get_shape_weight(queries) for queries in train])
        self.shape_batch_sizes = np.maximum(1, np.round(self.settings.batch_size * weights / weights.sum())).astype(int)

        self.query_sets = [QueryBatch.from_query_set(queries, np.arange(len(queries)), device) for queries in train]
        sizes = np.array(list(map(len, train)))
        # [batch]: for each batch row, the offset of its shape among all queries, and that shape's query count.
        self.set_starts = to_long_tensor(np.repeat(sizes.cumsum() - sizes, self.shape_batch_sizes), device)
        self.set_sizes = to_long_tensor(np.repeat(sizes, self.shape_batch_sizes), device)

    def _get_shape_weight(self, queries: TrainingQueries) -> float:
        if queries.formula.has_negation:
            return self.settings.negation_weight
        return self.settings.link_weight if len(collect_atoms(queries.formula.body)) == 1 else 1.0

    def _sample_indices(self, limits: Tensor, count: int) -> Tensor:
        """Return uniform integers [len(limits), count], each below its row's entry of `limits`."""
        return torch.randint(2**62, (len(limits), count), device=self.device) % limits[:, None]

    def draw_batches(self) -> tuple[list[QueryBatch], Tensor]:
        """Return a random batch of each shape, and [batch]: each query's index among those of all shapes."""
        query_indices = self._sample_indices(self.set_sizes, 1)[:, 0]
        batches = [
            queries[rows]
            for queries, rows in zip(self.query_sets, query_indices.split(self.shape_batch_sizes.tolist()), strict=True)
        ]
        return batches, query_indices + self.set_starts

    @abstractmethod
    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return the scalar loss of training step `step`. `rng` is the generator for sampling on the host."""

    def validate(self) -> float:
        """Return the mean MRR on the validation queries."""
        if not self.valid:
            raise OpenWorldError(
                f"There is no validation query of a shape that {self.name} trains on. Hold out more edges."
            )
        return compute_mean_mrr(Ranker(self.model.score, self.name, self.entity_count, self.device), self.valid)


class AnswerSetObjective(QueryObjective):
    """This objective calls the method's `loss`.

    Stored answers may be a sample, so the exact engine computes the complete answer sets.
    """

    def compute_answer_mask(self, batch: QueryBatch) -> Tensor:
        """Return a mask [batch, entities] of the answers to `batch` on the visible edges."""
        queries = QuerySet("", batch.formula, batch.anchors.cpu().numpy(), batch.relations.cpu().numpy())
        return torch.from_numpy(compute_dense_answers(queries, self.model.context.edges)).to(self.device)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        total = torch.zeros((), device=self.device)
        for batch in self.draw_batches()[0]:
            total = total + len(batch) * self.model.loss(batch, self.compute_answer_mask(batch)).mean()
        return total / int(self.shape_batch_sizes.sum())
