"""This module computes ln Γ and ψ by Stirling's series, to float32 precision for arguments from 0.001 to 1e9.

PyTorch's own digamma is a scalar loop, and took half of a BetaE step. These are plain arithmetic, which fuses.
"""

import math

from torch import Tensor

SHIFT = 4  # Γ(x + 4) = x (x + 1) (x + 2) (x + 3) Γ(x), and from 4 on the series converges quickly


def compute_log_gamma(values: Tensor) -> Tensor:
    """Return ln Γ of each element of `values`."""
    shifted = values + SHIFT
    inverse = shifted.reciprocal()
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square / 1260))
    outer_factors = values * (values + 3)
    return (
        (shifted - 0.5) * shifted.log()
        - shifted
        + series
        - (outer_factors * (outer_factors + 2)).log()
        + math.log(2 * math.pi) / 2
    )


def compute_digamma(values: Tensor) -> Tensor:
    """Return the digamma function ψ of each element of `values`."""
    shifted = values + SHIFT
    inverse = shifted.reciprocal()
    square = inverse * inverse
    series = inverse / 2 + square * (1 / 12 - square * (1 / 120 - square / 252))
    outer_factors = values * (values + 3)
    return shifted.log() - series - (2 * values + 3) * (outer_factors.reciprocal() + (outer_factors + 2).reciprocal())
