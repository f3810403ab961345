"""This module defines methods that project a fuzzy set of entities by message passing over the graph."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from openworld.methods.tree_executor import FuzzySetMethod


class ProjectionNetwork(FuzzySetMethod):
    """A projection network has no per-entity weights, and reads the edges of each graph that it is bound to."""

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True

    @abstractmethod
    def compute_logits(self, sets: Tensor, relations: Tensor) -> Tensor:
        """Return the logits [batch, entities] of being reached from `sets`, of the same shape, by `relations`."""

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        """Project `sets` along `relations`. Duplicate rows are common in a batch, so each is computed once."""
        distinct, inverse_indices = torch.cat([relations[:, None], sets], dim=1).unique(dim=0, return_inverse=True)
        return self.compute_logits(distinct[:, 1:], distinct[:, 0].long()).sigmoid()[inverse_indices]
