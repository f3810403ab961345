"""`gqe-l1` represents a query by a vector, as [batch, d]."""

import torch
from torch import Tensor

from openworld.methods.base import Context
from openworld.methods.gqe_l1.settings import GQEL1Settings
from openworld.methods.pairwise import pairwise
from openworld.methods.tree_executor import TreeMethod
from openworld.predictors.layers import OperandAttention, uniform_table


def compute_l1_distance(queries: Tensor, entities: Tensor) -> Tensor:
    """Return the L1 distance between `queries` and `entities` along the last dimension."""
    return (entities - queries).abs().sum(dim=-1)


class GQEL1(TreeMethod):
    """GQE, as the published tables run it (Ren et al., 2020), uses translations and the L1 distance.

    Args:
        settings: The width, the margin, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: GQEL1Settings, context: Context) -> None:
        super().__init__(settings, context)
        dim, spread = settings.dim, settings.initial_spread
        self.entities = uniform_table(context.entity_count, dim, -spread, spread)
        self.relations = uniform_table(context.relation_count, dim, -spread, spread)
        self.attention = OperandAttention(dim, dim, dim)

    def anchor(self, ids: Tensor) -> Tensor:
        return self.entities(ids)

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        return sets + self.relations(relations)

    def intersect(self, *operands: Tensor) -> Tensor:
        points = torch.stack(operands)  # [operands, batch, d]
        return (self.attention(points) * points).sum(dim=0)

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return self.entities(ids)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return self.settings.margin - pairwise(compute_l1_distance, queries, entities, compiled=self.settings.compile)
