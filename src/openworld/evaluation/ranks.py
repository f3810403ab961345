"""Computes filtered ranks: for each answer, how many non-answers score above it and how many tie with it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.queries.batch import QueryBatch, to_long_tensor
from openworld.queries.query_set import QuerySet
from openworld.queries.ragged import Ragged
from openworld.utils.work_sizes import get_work_sizes

Scorer = Callable[[QueryBatch], Tensor]

MAX_BATCH_SIZE = 4096


class Ranker:
    """Ranks the answers of queries under a scoring function.

    `name` is for error messages, and `on_batch` is told how many more queries have been ranked. With
    `group_by_relation`, queries are scored in the order of their relations, so that a scorer's caches are hit.
    """

    def __init__(
        self,
        score: Scorer,
        name: str,
        entity_count: int,
        device: torch.device,
        on_batch: Callable[[int], None] = lambda count: None,
        *,
        group_by_relation: bool = False,
    ) -> None:
        self.group_by_relation = group_by_relation
        self.score = score
        self.name = name
        self.device = device
        self.entity_count = entity_count
        self.on_batch = on_batch
        sizes = get_work_sizes(device)
        self.batch_size = max(sizes.min_rows, min(MAX_BATCH_SIZE, sizes.batch_scores // entity_count))

    def get_scoring_order(self, queries: QuerySet) -> np.ndarray:
        """Return the indices of `queries` in the order in which they are scored."""
        return np.lexsort(queries.relations.T[::-1]) if self.group_by_relation else np.arange(len(queries))

    def rank(self, queries: QuerySet, answers: Sequence[Ragged], ranked: Sequence[Ragged]) -> list[np.ndarray]:
        """Return, for each list of `ranked`, the counts [entries, 2] of entities outside `answers` above and tied."""
        return self.rank_with_filters(queries, [answers], ranked)[0]

    @torch.no_grad()
    def rank_with_filters(
        self, queries: QuerySet, filters: Sequence[Sequence[Ragged]], ranked: Sequence[Ragged]
    ) -> list[list[np.ndarray]]:
        """Return what `rank` gives after each of `filters` is applied cumulatively. Each query is scored once."""
        counts: list[list[list[Tensor]]] = [[[] for _ in ranked] for _ in filters]
        order = self.get_scoring_order(queries)
        for start in range(0, len(queries), self.batch_size):
            rows = order[start : start + self.batch_size]
            scores = self._compute_finite_scores(QueryBatch.from_query_set(queries, rows, self.device), queries.shape)
            pairs = [self._to_index_pairs(entities, rows) for entities in ranked]
            thresholds = [scores[pair] for pair in pairs]
            for filtered, filter_counts in zip(filters, counts, strict=True):
                for entities in filtered:
                    scores[self._to_index_pairs(entities, rows)] = -torch.inf
                for batch_counts, (row, _), threshold in zip(filter_counts, pairs, thresholds, strict=True):
                    batch_counts.append(_count_non_answers(scores, row, threshold))
            self.on_batch(len(rows))
        # Each entry's position among the counts, which are in the scoring order.
        positions = [order.repeat(entities.lengths[order]).argsort(kind="stable") for entities in ranked]
        return [
            [torch.cat(parts).cpu().numpy()[indices] for parts, indices in zip(filter_counts, positions, strict=True)]
            for filter_counts in counts
        ]

    def _compute_finite_scores(self, batch: QueryBatch, shape: str) -> Tensor:
        scores = torch.as_tensor(self.score(batch), device=self.device)
        if scores.shape != (len(batch), self.entity_count):
            raise OpenWorldError(
                f"{self.name} gave scores of the shape {list(scores.shape)} for {len(batch)} queries "
                f"and {self.entity_count} entities."
            )
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        # Scores become finite, so that -inf is left to mark the filtered entities.
        scores = scores.clamp(torch.finfo(scores.dtype).min, torch.finfo(scores.dtype).max)
        if scores.amax().isnan():
            raise OpenWorldError(
                f"{self.name} gave a NaN score on a {shape} query. If it is trained, lower its learning_rate."
            )
        return scores

    def _to_index_pairs(self, entities: Ragged, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        taken = entities.select_rows(rows)
        return to_long_tensor(taken.rows, self.device), to_long_tensor(taken.values, self.device)


def get_rows_per_tile(scores: Tensor) -> int:
    """Return how many rows of `scores` to compare at once."""
    return max(1, get_work_sizes(scores.device).tile_elements // (2 * scores.shape[1]))


def _count_non_answers(scores: Tensor, rows: Tensor, thresholds: Tensor) -> Tensor:
    """Return counts [pairs, 2] of the scores in each pair's row that exceed its threshold, and that equal it."""
    tile = get_rows_per_tile(scores)
    counts = scores.new_empty(2, len(rows))
    for start in range(0, len(rows), tile):
        span = slice(start, start + tile)
        selected, limits = scores.index_select(0, rows[span]), thresholds[span, None]
        # Comparisons are summed as floats, which is exact up to 2^24 entities and much faster than booleans.
        torch.sum(torch.gt(selected, limits, out=torch.empty_like(selected)), dim=1, out=counts[0, span])
        torch.sum(selected.eq_(limits), dim=1, out=counts[1, span])
    return counts.T.to(torch.int32)
