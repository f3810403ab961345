"""ConE (Zhang et al., 2021) as a plugin: a query is a sector in each of d planes, held as [batch, 2, d]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.methods.base import Context
from openworld.methods.pairwise import pairwise
from openworld.methods.settings import MarginSettings
from openworld.methods.tree_executor import TreeMethod
from openworld.predictors.layers import OperandAttention, perceptron, uniform_table


class ConESettings(MarginSettings):
    dim: int = 32
    hidden: int = 128
    inside_weight: float = 0.02
    temperature: float = 0.2


class ConE(TreeMethod):
    name = "cone"
    settings_type = ConESettings

    def __init__(self, settings: ConESettings, context: Context) -> None:
        super().__init__(settings, context)
        dim, spread = settings.dim, settings.initial_spread
        self.entities = uniform_table(context.entity_count, dim, -spread, spread)
        self.relations = uniform_table(context.relation_count, 2 * dim, -spread, spread)
        self.projection = perceptron(2 * dim, settings.hidden, settings.hidden, 2 * dim)
        self.attention = OperandAttention(2 * dim, dim, dim)
        self.gate_features, self.gate = perceptron(2 * dim, dim), perceptron(dim, dim)
        self.dropout = nn.Dropout(0.1)
        self.scale = nn.Parameter(torch.tensor(spread / 2))

    def angles(self, raw: Tensor) -> Tensor:
        return math.pi * (raw / self.settings.initial_spread).tanh()

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return self.angles(self.entities(ids))

    def anchor(self, ids: Tensor) -> Tensor:
        """An axis, and a half-aperture of 0."""
        return functional.pad(self.entity_vectors(ids)[:, None], (0, 0, 0, 1))

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        axis, aperture = self.projection(sets.flatten(1) + self.angles(self.relations(relations))).chunk(2, dim=1)
        return torch.stack([math.pi * axis.tanh(), math.pi / 2 * (1 + (2 * aperture).tanh())], dim=1)

    def intersect(self, *operands: Tensor) -> Tensor:
        axes, apertures = torch.stack(operands).unbind(dim=2)  # [operands, batch, d]
        bounds = torch.cat([axes - apertures, axes + apertures], dim=-1)
        weights = self.attention(bounds)
        x, y = (weights * axes.cos()).sum(dim=0), (weights * axes.sin()).sum(dim=0)
        # atan2 has no gradient at the origin.
        axis = torch.atan2(y, torch.where(x.abs() < 1e-3, 1e-3, x))
        shrink = self.gate(self.gate_features(bounds).relu().mean(dim=0)).sigmoid()
        return torch.stack([axis, self.dropout(apertures).amin(dim=0) * shrink], dim=1)

    def complement(self, sets: Tensor) -> Tensor:
        axis, aperture = sets.unbind(dim=1)
        return torch.stack([torch.where(axis >= 0, axis - math.pi, axis + math.pi), math.pi - aperture], dim=1)

    def distance(self, cones: Tensor, entities: Tensor) -> Tensor:
        def chord(angle: Tensor) -> Tensor:
            return (angle / 2).sin().abs()

        turn, aperture = entities - cones[..., 0, :], cones[..., 1, :]
        to_axis, reach = chord(turn), chord(aperture)
        outside = torch.where(to_axis < reach, 0, chord(turn - aperture).minimum(chord(turn + aperture)))
        return (outside + self.settings.inside_weight * to_axis.minimum(reach)).sum(dim=-1)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return self.settings.margin - self.scale * pairwise(self.distance, queries, entities)
