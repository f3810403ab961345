"""Select the top k values. The three functions differ in their inputs and in how they break ties.

`select_top_k` takes a dense matrix and breaks ties arbitrarily. `mask_top_k_per_row` takes the entries of a sparse
matrix, and `select_top_k_indices` one NumPy vector; both prefer the earliest of equal values.
"""

import math

import numpy as np
lazy import torch
lazy from torch import Tensor

SAMPLE_STRIDE = 8


def select_top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest of each row of `values`, and their column indices, unsorted.

    Only the `count` column groups with the largest maxima are searched, because they contain the result.
    """
    row_count, column_count = values.shape
    if count == column_count:
        return values.clone(), torch.arange(column_count, device=values.device).expand(row_count, -1)
    group_size = math.isqrt(column_count // count)
    if group_size < 3:
        return values.topk(count, dim=1, sorted=False)
    group_count = column_count // group_size
    grouped = values[:, : group_count * group_size].unflatten(1, (group_size, group_count))
    best_groups = grouped.amax(dim=1).topk(count, dim=1, sorted=False).indices
    members = best_groups[:, None] + group_count * torch.arange(group_size, device=values.device)[:, None]
    remainder = torch.arange(group_count * group_size, column_count, device=values.device).expand(row_count, -1)
    shortlist = torch.cat([members.flatten(1), remainder], dim=1)
    top_k = values.gather(1, shortlist).topk(count, dim=1, sorted=False)
    return top_k.values, shortlist.gather(1, top_k.indices)


def mask_top_k_per_row(rows: Tensor, values: Tensor, count: int | None) -> Tensor:
    """Return a mask of the `count` largest positive `values` in each row. Ties go to the earlier entry.

    `rows` holds the row index of each value. If `count` is None, all positive values are selected.
    """
    if count is None:
        return values > 0
    # Positive floats sort as their bits do, so one integer sort orders by row and then by value.
    keys, order = ((rows << 32) - values.view(torch.int32)).sort(stable=True)
    sorted_rows = rows[order]
    ranks = torch.arange(len(keys), device=keys.device) - torch.searchsorted(sorted_rows, sorted_rows)
    return torch.empty_like(values, dtype=torch.bool).scatter_(0, order, ranks < count) & (values > 0)


def select_top_k_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest values, the earliest among equals.

    A sample estimates a threshold that about twice `count` values exceed, so that only those are partitioned.
    """
    if count == len(values):
        return np.arange(count)
    sample, sample_rank = values[::SAMPLE_STRIDE], 2 * count // SAMPLE_STRIDE + 1
    if 2 * sample_rank < len(sample):
        candidate_indices = (values > np.partition(sample, -sample_rank)[-sample_rank]).nonzero()[0]
        if len(candidate_indices) >= count:
            return candidate_indices[_partition_top_k(values[candidate_indices], count)]
    return _partition_top_k(values, count)


def _partition_top_k(values: np.ndarray, count: int) -> np.ndarray:
    threshold = np.partition(values, -count)[-count]
    indices = (values >= threshold).nonzero()[0]
    if len(indices) > count:
        indices = np.delete(indices, (values[indices] == threshold).nonzero()[0][count - len(indices) :])
    return indices
