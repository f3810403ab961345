"""This module samples a batch's shared negatives.

Frequent answers are the hardest negatives, so they can be sampled more often.
"""

import numpy as np
import torch
from torch import Tensor


def compute_inclusion_probabilities(weights: np.ndarray, count: int) -> np.ndarray:
    """Return probabilities that sum to `count` and are proportional to the positive `weights`, capped at 1."""
    descending = np.sort(weights)[::-1]
    suffix_sums = np.cumsum(descending[::-1])[::-1][:count]
    # One scale per number of entities with probability 1; use the first that keeps the next one at most 1.
    scales = (count - np.arange(count)) / suffix_sums
    return np.minimum(1, weights * scales[np.argmax(scales * descending[:count] <= 1)])


def draw_systematic_sample(probabilities: Tensor, count: int) -> Tensor:
    """Return `count` distinct ids by systematic sampling. The inclusion `probabilities` must sum to `count`."""
    device = probabilities.device
    order = torch.randperm(len(probabilities), device=device)
    sample_points = torch.arange(count, device=device) + torch.rand(1, dtype=probabilities.dtype, device=device)
    return order[torch.searchsorted(probabilities[order].cumsum(0), sample_points).clamp_max_(len(order) - 1)]
