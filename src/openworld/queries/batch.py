"""Defines the batch that a method scores: one formula, with ids for its slots."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from openworld.logic.formula import Formula
from openworld.queries.query_set import QuerySet


def _to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy `values` to `device`. A copy to a GPU goes through pinned memory, so that it does not block."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_long_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    """Return `values` as an int64 tensor on `device`."""
    return _to_device(values.astype(np.int64), device)


def to_float_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    """Return `values` as a float32 tensor on `device`."""
    return _to_device(values.astype(np.float32), device)


@dataclass(frozen=True)
class QueryBatch:
    """Queries that share `formula`, with their anchor and relation ids on one device."""

    formula: Formula
    anchors: Tensor  # [batch, anchor slots]
    relations: Tensor  # [batch, relation slots]

    @classmethod
    def from_query_set(cls, queries: QuerySet, rows: np.ndarray, device: torch.device) -> QueryBatch:
        """Return the `rows` of `queries` as a batch on `device`."""
        return cls(
            queries.formula,
            to_long_tensor(queries.anchors[rows], device),
            to_long_tensor(queries.relations[rows], device),
        )

    def __len__(self) -> int:
        return len(self.relations)

    def __getitem__(self, rows: slice | Tensor) -> QueryBatch:
        return QueryBatch(self.formula, self.anchors[rows], self.relations[rows])
