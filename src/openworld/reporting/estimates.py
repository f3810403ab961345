"""Defines the estimates and paired differences that the report shows."""

from dataclasses import dataclass

import numpy as np

from openworld.evaluation.statistics import SIGNIFICANCE_LEVEL, Measurement, Variance


@dataclass(frozen=True)
class Estimate:
    """An estimate is a mean with an optional standard deviation and confidence interval."""

    mean: float
    deviation: float | None = None  # over seeds
    interval: tuple[float, float] | None = None

    @classmethod
    def from_seeds(cls, by_seed: np.ndarray, query_variance: Variance | None = None) -> Estimate:
        """Return the mean of `by_seed`, with a confidence interval if `query_variance` is given."""
        mean, deviation = float(by_seed.mean()), float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
        if query_variance is None:
            return cls(mean, deviation)
        low, high = Measurement(mean, (query_variance, Variance.from_sample_mean(by_seed))).compute_interval()
        return cls(mean, deviation, (max(0.0, low), min(1.0, high)))


@dataclass(frozen=True)
class PairedDifference:
    """This class holds the paired difference of a method's metric from the reference method's."""

    difference: float
    interval: tuple[float, float]
    p_value: float  # Holm-adjusted
    unadjusted_p_value: float
    test_count: int  # the number of tests that the adjustment covers
    covers_seeds: bool  # if not, the difference holds only for these trained models

    @property
    def is_significant(self) -> bool:
        """Return whether the difference is significant."""
        return self.p_value < SIGNIFICANCE_LEVEL
