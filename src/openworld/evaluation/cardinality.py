"""Predicts how many answers a query has from truth values, as QTO does, and measures the error."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openworld.evaluation.ranks import Scorer, get_rows_per_tile
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries
from openworld.utils.serialization import Record

# The count of entities at or above a threshold, or the sum of all the truths.
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
ESTIMATORS = (*(f"at least {threshold}" for threshold in THRESHOLDS), "sum")


def estimate_counts(truths: Tensor) -> Tensor:
    """Return answer-count estimates [batch, estimators] from `truths` [batch, entities]."""
    estimates = []
    for tile in truths.split(get_rows_per_tile(truths)):
        # The mask is summed as floats, which is far faster than as booleans.
        mask = torch.empty_like(tile)
        counts = [torch.ge(tile, threshold, out=mask).sum(dim=1) for threshold in THRESHOLDS]
        estimates.append(torch.stack([*counts, tile.sum(dim=1)], dim=1))
    return torch.cat(estimates)


class CountingScorer:
    """Wraps the scorer `score` and records its count estimates, so that no query is solved twice."""

    def __init__(self, score: Scorer) -> None:
        self.score = score
        self._estimates: list[Tensor] = []

    def __call__(self, batch: QueryBatch) -> Tensor:
        truths = self.score(batch)
        self._estimates.append(estimate_counts(truths))
        return truths

    def get_estimates(self, query_sets: Sequence[EvaluationQueries]) -> dict[str, np.ndarray]:
        """Return the estimates [queries, estimators] by shape. Exactly `query_sets` must have been scored, in order."""
        by_shape = torch.cat(self._estimates).cpu().split(list(map(len, query_sets))) if self._estimates else ()
        return {queries.shape: estimates.numpy() for queries, estimates in zip(query_sets, by_shape, strict=True)}


def _compute_relative_errors(estimates: np.ndarray, queries: EvaluationQueries) -> np.ndarray:
    actual = (queries.easy.lengths + queries.hard.lengths)[:, None]
    return (np.abs(estimates - actual) / actual).mean(axis=0)


def select_best_estimator(estimates: np.ndarray, queries: EvaluationQueries) -> int:
    """Return the index of the column of `estimates` with the lowest relative error on `queries`."""
    return int(_compute_relative_errors(estimates, queries).argmin())


def compute_cardinality_error(estimates: np.ndarray, queries: EvaluationQueries, estimator: int) -> Record:
    """Return the mean relative error and Spearman's correlation of one `estimator` column of `estimates`.

    The true count of each of `queries` is its number of easy and hard answers.
    """
    ranks = [
        _compute_mid_ranks(values) for values in (estimates[:, estimator], queries.easy.lengths + queries.hard.lengths)
    ]
    varies = all(values.std() > 0 for values in ranks)
    return {
        "estimator": ESTIMATORS[estimator],
        "mape": float(_compute_relative_errors(estimates, queries)[estimator]),
        "spearman": float(np.corrcoef(np.stack(ranks))[0, 1]) if varies else None,
    }


def _compute_mid_ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
