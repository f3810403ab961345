"""`query2box` represents a query by a box, as [batch, 2, d]: centre and half-width."""

import torch
from torch import Tensor
from torch.nn import functional

from openworld.methods.base import Context
from openworld.methods.pairwise import pairwise
from openworld.methods.query2box.settings import Query2BoxSettings
from openworld.methods.tree_executor import TreeMethod
from openworld.predictors.layers import OperandAttention, perceptron, uniform_table


class Query2Box(TreeMethod):
    """Query2Box (Ren, Hu and Leskovec, 2020) translates and widens a box for each relation. Answers lie in the box.

    Args:
        settings: The width, the weight of the distance inside a box, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: Query2BoxSettings, context: Context) -> None:
        super().__init__(settings, context)
        dim, spread = settings.dim, settings.initial_spread
        self.entities = uniform_table(context.entity_count, dim, -spread, spread)
        self.shifts = uniform_table(context.relation_count, dim, -spread, spread)
        self.widenings = uniform_table(context.relation_count, dim, 0, spread)
        self.attention = OperandAttention(dim, dim, dim)
        self.width_features = perceptron(dim, dim)
        self.width_gate = perceptron(dim, dim)

    def anchor(self, ids: Tensor) -> Tensor:
        return functional.pad(self.entities(ids)[:, None], (0, 0, 0, 1))

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        # The absolute value keeps the half-widths non-negative.
        return sets + torch.stack([self.shifts(relations), self.widenings(relations).abs()], dim=1)

    def intersect(self, *operands: Tensor) -> Tensor:
        centres, widths = torch.stack(operands).unbind(dim=2)  # [operands, batch, d]
        shrink = self.width_gate(self.width_features(widths).relu().mean(dim=0)).sigmoid()
        return torch.stack([(self.attention(centres) * centres).sum(dim=0), widths.amin(dim=0) * shrink], dim=1)

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return self.entities(ids)

    def compute_distance(self, boxes: Tensor, entities: Tensor) -> Tensor:
        """Return outside + α · inside, where outside + inside is the L1 distance from `entities` to the box centres."""
        offsets = (entities - boxes[..., 0, :]).abs()
        outside = (offsets - boxes[..., 1, :]).relu().sum(dim=-1)
        return torch.lerp(outside, offsets.sum(dim=-1), self.settings.inside_weight)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return self.settings.margin - pairwise(self.compute_distance, queries, entities, compiled=self.settings.compile)
