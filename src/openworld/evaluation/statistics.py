"""Computes intervals and tests that cover the query sample, the shared held-out edges and the training seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

SIGNIFICANCE_LEVEL = 0.05
MIN_P_VALUE = 1e-12
EDGE_GROUP_COUNT = 20  # of the jackknife over held-out edges


@dataclass(frozen=True)
class Variance:
    """The variance of a figure from one source of noise, with its degrees of freedom."""

    value: float
    degrees_of_freedom: float  # the degrees of freedom of its estimate

    @classmethod
    def from_sample_mean(cls, values: np.ndarray) -> Variance:
        """Return the variance of the mean of independent `values`, or 0 for a single value."""
        count = len(values)
        return cls(float(values.var(ddof=1)) / count, count - 1) if count > 1 else cls(0.0, 1)

    @classmethod
    def from_mean_difference(cls, first: np.ndarray, second: np.ndarray) -> Variance:
        """Return the variance of the difference between the means of `first` and `second`, as in Welch's test."""
        parts = cls.from_sample_mean(first), cls.from_sample_mean(second)
        if not (total := sum(part.value for part in parts)):
            return cls(0.0, 1)
        return cls(total, 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts))


@dataclass(frozen=True)
class Measurement:
    """A value with its variances. Each has its own Student's t, so many queries cannot compensate for few seeds."""

    value: float
    variances: tuple[Variance, ...]

    def compute_margin(self, level: float = SIGNIFICANCE_LEVEL) -> float:
        """Return the half-width of the confidence interval at the significance `level`."""
        return math.sqrt(
            sum(variance.value * stdtrit(variance.degrees_of_freedom, level / 2) ** 2 for variance in self.variances)
        )

    def compute_interval(self) -> tuple[float, float]:
        """Return the bounds of the 95% confidence interval."""
        margin = self.compute_margin()
        return self.value - margin, self.value + margin

    def compute_p_value(self) -> float:
        """Return the two-sided p-value, which is the level at which the interval reaches 0."""
        if abs(self.value) < 1e-9:
            return 1.0
        if self.compute_margin(MIN_P_VALUE) <= abs(self.value):
            return MIN_P_VALUE
        return math.exp(
            brentq(lambda log: self.compute_margin(math.exp(log)) - abs(self.value), math.log(MIN_P_VALUE), 0)
        )


@dataclass(frozen=True)
class QueryNoise:
    """The sampling variance of a mean over queries, including that from the held-out edges that they share."""

    query_count: int
    independent_variance: float  # the variance if the queries shared no edge
    shifts: np.ndarray  # [groups]: the jackknife's change in the mean when a group of edges goes, centred and scaled
    diagonal_variance: float  # the part of the shifts' squares that is each query's with itself

    @classmethod
    def from_answers(cls, values: np.ndarray, query: np.ndarray, lost: np.ndarray) -> QueryNoise:
        """Estimate the variance for one shape's hard answers, ignoring those whose value is NaN.

        Args:
            values: [answers], averaged within each query and then over the queries.
            query: [answers], counted from 0.
            lost: [2, pairs]: an answer's index, and a group of held-out edges without which it is no answer.
        """
        present, count = ~np.isnan(values), int(query.max()) + 1
        values, (answer, group) = np.where(present, values, 0), lost
        sums, sizes = (np.bincount(query, weights, count) for weights in (values, present))
        cells, has_answers = query[answer] * EDGE_GROUP_COUNT + group, sizes > 0
        left_sums, left_sizes = (  # [queries, groups]
            (totals[:, None] - np.bincount(cells, weights[answer], count * EDGE_GROUP_COUNT).reshape(count, -1))[
                has_answers
            ]
            for totals, weights in ((sums, values), (sizes, present))
        )
        means = sums[has_answers] / sizes[has_answers]
        has_remaining = left_sizes > 0
        after = np.where(has_remaining, left_sums / np.maximum(left_sizes, 1), means.mean())
        changes = (after - means[:, None]) / np.maximum(has_remaining.sum(axis=0), 1)
        changes = (changes - changes.mean(axis=1, keepdims=True)) * math.sqrt(1 - 1 / EDGE_GROUP_COUNT)
        independent = Variance.from_sample_mean(means).value if len(means) > 1 else float(means[0] ** 2)
        return cls(len(means), independent, changes.sum(axis=0), float(np.square(changes).sum()))

    @staticmethod
    def compute_mean_variance(shapes: Sequence[QueryNoise]) -> Variance:
        """Return the variance of the equally weighted mean over `shapes`, whose queries also share edges."""
        shared = np.square(sum(shape.shifts for shape in shapes)).sum() - sum(
            shape.diagonal_variance for shape in shapes
        )
        total = sum(shape.independent_variance for shape in shapes) + max(0.0, float(shared))
        freedom = min(EDGE_GROUP_COUNT, sum(shape.query_count for shape in shapes)) - 1
        return Variance(total / len(shapes) ** 2, max(1, freedom))


def apply_holm_correction(p_values: Sequence[float], test_count: int | None = None) -> list[float]:
    """Return `p_values` with Holm's adjustment, which bounds the family-wise error rate.

    `among` is the number of tests, if these were picked from more.
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(
        np.array(p_values)[order] * ((test_count or len(order)) - np.arange(len(order)))
    )
    return [min(1.0, float(value)) for value in adjusted]
