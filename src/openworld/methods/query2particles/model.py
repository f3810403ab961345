"""`query2particles` represents a query by several vectors, as [batch, particles, d]."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.methods.base import Context
from openworld.methods.query2particles.settings import Query2ParticlesSettings
from openworld.methods.tree_executor import TreeMethod
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.layers import disable_autocast, table


class SelfAttention(nn.Module):
    """This layer applies single-head self-attention over the particles, then layer normalisation."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.maps = nn.Linear(dim, 3 * dim, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, particles: Tensor) -> Tensor:
        queries, keys, values = self.maps(self.dropout(particles)).float().chunk(3, dim=-1)
        # Tiny products are slower in bfloat16.
        with disable_autocast(particles):
            return self.norm((queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(dim=-1) @ values)


class AttentionBlock(nn.Module):
    """This block applies self-attention, a residual feed-forward network and layer normalisation."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(dim, dropout)
        self.feed_forward = nn.Sequential(nn.Linear(dim, dim), nn.GELU(), nn.Dropout(dropout), nn.Linear(dim, dim))
        self.norm = nn.LayerNorm(dim)

    def forward(self, particles: Tensor) -> Tensor:
        attended = self.attention(particles)
        return self.norm(attended + self.feed_forward(attended))


class Query2Particles(TreeMethod):
    """Query2Particles (Bai et al., 2022) scores an entity by its largest inner product with a query's particles.

    Args:
        settings: The width, the number of particles, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: Query2ParticlesSettings, context: Context) -> None:
        super().__init__(settings, context)
        dim, dropout = settings.dim, settings.dropout
        self.entities = table(context.entity_count, dim, settings.deviation)
        self.entity_biases = table(context.entity_count, 1, 0.0)
        self.relations = table(context.relation_count, dim, settings.deviation)
        # Equal offsets would leave the particles identical unless dropout broke the symmetry.
        self.offsets = nn.Parameter(0.1 * settings.deviation * torch.randn(settings.particles, dim))
        self.relation_gates = nn.Linear(dim, 3 * dim)
        self.particle_gates = nn.Linear(dim, 2 * dim, bias=False)
        self.transition = nn.Linear(dim, dim, bias=False)
        self.norm = nn.LayerNorm(dim)
        self.attention = SelfAttention(dim, dropout)
        self.chain_block, self.intersection_block, self.complement_block = (
            AttentionBlock(dim, dropout) for _ in range(3)
        )
        if settings.identity_start:
            self._initialize_near_identity()

    def _initialize_near_identity(self) -> None:
        """Initialise the value projections to the identity, because the attention has no residual connection."""
        blocks = self.chain_block, self.intersection_block, self.complement_block
        for attention in (self.attention, *(block.attention for block in blocks)):
            nn.init.eye_(attention.maps.weight.detach().chunk(3)[2])
        for block in blocks:
            block.feed_forward.get_parameter("3.weight").detach().mul_(0.1)

    def anchor(self, ids: Tensor) -> Tensor:
        return self.entities(ids)[:, None] + self.offsets

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        update, reset, target = self.relation_gates(self.relations(relations))[:, None].chunk(3, dim=-1)
        particle_update, particle_reset = self.particle_gates(sets).chunk(2, dim=-1)
        target = (target + self.transition((reset + particle_reset).sigmoid() * sets)).tanh()
        return self.attention(self.norm(sets + (update + particle_update).sigmoid() * (target - sets)))

    @property
    def continues_any_set(self) -> bool:
        return bool(self.settings.chain_block == "sets")

    def project_further(self, sets: Tensor, relations: Tensor) -> Tensor:
        return self.project(self.chain_block(sets), relations)

    def intersect(self, *operands: Tensor) -> Tensor:
        pooled = self.intersection_block(self.intersection_block(torch.cat(operands, dim=1)))
        return pooled[:, :: pooled.shape[1] // self.settings.particles]

    def union(self, *operands: Tensor) -> Tensor:
        return torch.cat(operands, dim=1)

    def complement(self, sets: Tensor) -> Tensor:
        return self.complement_block(self.complement_block(sets))

    def entity_vectors(self, ids: Tensor) -> Tensor:
        vectors = self.entities(ids)
        if self.settings.equal_norms:
            vectors = vectors * vectors.square().mean(dim=1, keepdim=True).rsqrt()
        return torch.cat([vectors, self.entity_biases(ids)], dim=1)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        scores = compute_inner_products(functional.pad(queries, (0, 1), value=1.0).flatten(1, 2), entities)
        by_particle = scores.unflatten(1, queries.shape[1:3]).unbind(dim=2)
        # The maximum, in a form whose gradient is three times as fast.
        return reduce(lambda best, other: best + (other - best).relu(), by_particle)
