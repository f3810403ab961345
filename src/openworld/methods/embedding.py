"""This module defines methods that embed a query and compare the embedding with each entity's."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from openworld.methods.base import Context, Method
from openworld.methods.contrastive import ContrastiveObjective
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries, TrainingQueries
from openworld.training.step import Objective
from openworld.utils.work_sizes import get_work_sizes

MIN_ROWS_PER_TILE = 128  # each tile reloads its entity vectors, so smaller tiles are inefficient
ROOT_SMOOTHING = 0.01  # keeps the gradient finite at 0


def call_batched(function: Callable[..., Tensor], calls: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Return `function(*arguments)` for each of `calls`. Calls that differ only in row count run as one batch."""
    groups = defaultdict(list)
    for index, arguments in enumerate(calls):
        groups[tuple(argument.shape[1:] for argument in arguments)].append(index)
    results: dict[int, Tensor] = {}
    for group in groups.values():
        if len(group) == 1:
            results[group[0]] = function(*calls[group[0]])
        else:
            batched_output = function(*map(torch.cat, zip(*(calls[index] for index in group), strict=True)))
            results.update(zip(group, batched_output.split([len(calls[index][0]) for index in group]), strict=True))
    return [results[index] for index in range(len(calls))]


def apply_sqrt_scaling(divergences: Tensor, scale: float | None) -> Tensor:
    """Return `scale` times the square root of `divergences`, or `divergences` if `scale` is None.

    The ranking is unchanged, but distant entities still contribute to the softmax.
    """
    return divergences if scale is None else scale * (divergences.relu() + ROOT_SMOOTHING).sqrt()


class EmbeddingMethod(Method):
    """An embedding method scores an entity by comparing its vector with the query's embedding."""

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        self._entity_cache: tuple[object, Tensor, Tensor | None] | None = None

    @abstractmethod
    def embed(self, batches: Sequence[QueryBatch]) -> list[list[Tensor]]:
        """Return an embedding [batch, ...] for each branch of each of `batches`.

        An entity's score is its maximum over the branches.
        """

    @abstractmethod
    def entity_vectors(self, ids: Tensor) -> Tensor:
        """Return the vectors [entities, width] that `compare` takes for the entities `ids`."""

    @abstractmethod
    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Return scores [groups, queries, entities].

        `queries` is [groups, queries, ...] and `entities` is [groups, entities, width].
        """

    def objective(self, name: str, train: Sequence[TrainingQueries], valid: Sequence[EvaluationQueries]) -> Objective:
        overrides_loss = type(self).loss is not Method.loss
        return (
            super().objective(name, train, valid) if overrides_loss else ContrastiveObjective(self, name, train, valid)
        )

    def paper_loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        """Return losses [batch] from the scores `positive` [batch, positives] and `negative` [batch, negatives].

        The default is the loss of Query2Box and BetaE.
        """
        return -(functional.logsigmoid(positive).mean(1) + functional.logsigmoid(-negative).mean(1)) / 2

    def score_all(self, batch: QueryBatch) -> Tensor:
        return self.score_embeddings(self.embed([batch])[0])

    def score_embeddings(self, branches: Sequence[Tensor]) -> Tensor:
        """Return [batch, entities]: each entity's maximum score over the query embeddings `branches`."""
        vectors, inverse_indices = self._get_distinct_entity_vectors()
        scores_per_tile = get_work_sizes(vectors.device).pass_elements
        row_count = max(MIN_ROWS_PER_TILE, scores_per_tile // len(vectors))
        entity_tiles = vectors.split(scores_per_tile // row_count)

        def score_all_entities(queries: Tensor) -> Tensor:
            parts = [self.compare(queries[None], tile[None])[0] for tile in entity_tiles]
            return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

        scores = reduce(
            torch.maximum, (torch.cat(list(map(score_all_entities, branch.split(row_count)))) for branch in branches)
        )
        return scores if inverse_indices is None else scores[:, inverse_indices]

    def compute_training_scores(
        self, batches: Sequence[QueryBatch], shared_ids: Tensor, per_query_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the scores of `shared_ids` [candidates] and `per_query_ids` [queries, candidates].

        Both results have one row for each query of `batches`.
        """
        vectors = self.entity_vectors(torch.cat([shared_ids, per_query_ids.flatten()]))
        shared_vectors, per_query_vectors = vectors.split([len(shared_ids), per_query_ids.numel()])
        per_query_vectors = per_query_vectors.unflatten(0, per_query_ids.shape)

        def score_candidates(queries: Tensor, entities: Tensor) -> Tensor:
            parts = [self.compare(queries[None], shared_vectors[None])[0]] if len(shared_ids) else []
            if per_query_ids.shape[1]:
                parts.append(self.compare(queries[:, None], entities)[:, 0])
            return torch.cat(parts, dim=1)

        embedded = self.embed(batches)
        by_batch = zip(embedded, per_query_vectors.split(list(map(len, batches))), strict=True)
        branch_scores = iter(
            call_batched(
                score_candidates, [(branch, entities) for branches, entities in by_batch for branch in branches]
            )
        )
        scores = torch.cat(
            [reduce(torch.maximum, [next(branch_scores) for _ in branches]) for branches in embedded]
        ).float()
        return scores[:, : len(shared_ids)], scores[:, len(shared_ids) :]

    def train(self, mode: bool = True) -> Self:
        self._entity_cache = None
        return super().train(mode)

    def _get_distinct_entity_vectors(self) -> tuple[Tensor, Tensor | None]:
        """Return the distinct entity vectors and, if there are duplicates, each entity's index into them.

        A matrix product may round equal columns differently, which would break their tie.
        """
        ids = torch.arange(self.context.entity_count, device=self.context.device)
        if self.training or torch.is_grad_enabled():
            return self.entity_vectors(ids), None
        versions = [parameter._version for parameter in self.parameters()]
        if self._entity_cache is None or self._entity_cache[0] != versions:
            vectors = self.entity_vectors(ids)
            inverse_indices, checksums = None, vectors.view(torch.int32).sum(dim=1)
            if len(checksums.unique()) < len(ids) and not vectors.isnan().any():
                vectors, inverse_indices = vectors.unique(dim=0, return_inverse=True)
            self._entity_cache = versions, vectors, inverse_indices
        return self._entity_cache[1:]
