"""`gqe` represents a query by a vector, as [batch, d]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.methods.base import Context
from openworld.methods.gqe.settings import GQESettings
from openworld.methods.tree_executor import TreeMethod
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.layers import multiply_by_relation_matrices, perceptron, table


class GQE(TreeMethod):
    """GQE, as Hamilton et al. (2018) define it, represents a relation by a matrix and scores by cosine.

    Args:
        settings: The width, the intersection's pooling, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: GQESettings, context: Context) -> None:
        super().__init__(settings, context)
        dim = settings.dim
        self.entities = table(context.entity_count, dim, dim**-0.5)
        # Near the identity, so that a chain of projections neither vanishes nor explodes at first.
        matrices = torch.eye(dim) + 0.1 * dim**-0.5 * torch.randn(context.relation_count, dim, dim)
        self.matrices = nn.Parameter(matrices)
        self.transform = nn.Sequential(perceptron(dim, dim), nn.ReLU())
        self.mix = nn.Linear(dim, dim, bias=False)

    def anchor(self, ids: Tensor) -> Tensor:
        return self.entity_vectors(ids)

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        return multiply_by_relation_matrices(sets, relations, self.matrices)

    def intersect(self, *operands: Tensor) -> Tensor:
        features = self.transform(torch.stack(operands))  # [operands, batch, d]
        return self.mix(features.amin(dim=0) if self.settings.pooling == "min" else features.mean(dim=0))

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return functional.normalize(self.entities(ids), dim=-1)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return compute_inner_products(functional.normalize(queries, dim=-1), entities)

    def paper_loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        return (self.settings.margin - positive[:, :, None] + negative[:, None]).relu().mean(dim=(1, 2))
