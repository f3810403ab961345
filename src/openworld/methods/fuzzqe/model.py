"""`fuzzqe` represents a query by a fuzzy set over d cells, as [batch, d] in [0, 1]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.logic.tnorms import LOGICS
from openworld.methods.base import Context
from openworld.methods.fuzzqe.settings import FuzzQESettings
from openworld.methods.tree_executor import TreeMethod
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.layers import disable_autocast, table, uniform_table


class FuzzQE(TreeMethod):
    """FuzzQE (Chen, Hu and Sun, 2022) uses parameter-free fuzzy logic, so the projection is its only learned operator.

    Args:
        settings: The width, the projection's bases, the logic, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: FuzzQESettings, context: Context) -> None:
        super().__init__(settings, context)
        dim, bases = settings.dim, settings.bases
        self.logic = LOGICS[settings.logic]
        self.entities = uniform_table(context.entity_count, dim, *settings.initial_range)
        if settings.basis_rank == "one":
            # Equal factors and coefficients with a positive mean give each initial matrix an identity component.
            factors = nn.init.orthogonal_(torch.empty(bases, dim))
            self.inputs, self.outputs = nn.Parameter(factors), nn.Parameter(factors.clone())
            self.coefficients = uniform_table(context.relation_count, bases, -0.2, 0.8)
            self.relation_biases = table(context.relation_count, dim, 0.0)
        else:
            self.coefficients = table(context.relation_count, bases, (2 / (context.relation_count + bases)) ** 0.5)
            self.matrices = nn.Parameter(torch.cat([nn.init.orthogonal_(torch.empty(dim, dim)) for _ in range(bases)]))
            self.biases = nn.Parameter(torch.zeros(bases, dim))

    def to_unit_interval(self, values: Tensor) -> Tensor:
        """Map `values` to [0, 1] with the function that `squash` selects."""
        return values.clamp(0, 1) if self.settings.squash == "clamp" else values.sigmoid()

    def anchor(self, ids: Tensor) -> Tensor:
        raw = self.entities(ids)
        return raw.softmax(dim=-1) if self.settings.entities == "simplex" else self.to_unit_interval(raw)

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        if self.settings.centred:
            # This is part of W_r. Without it the mean membership, which every set has, dominates the gradient.
            sets = sets - sets.mean(dim=1, keepdim=True)
        mapped = self._apply_affine(sets, relations).float()
        gain, shift = (mapped.new_full(mapped.shape[-1:], value) for value in self.settings.norm_affine)
        return self.to_unit_interval(functional.layer_norm(mapped, mapped.shape[-1:], gain, shift, eps=1e-9))

    def _apply_affine(self, sets: Tensor, relations: Tensor) -> Tensor:
        """Return W_r q + b_r over the shared bases, without building a matrix for each query."""
        coefficients = self.coefficients(relations)  # [batch, bases]
        if self.settings.basis_rank == "one":
            return (coefficients * (sets @ self.inputs.T)) @ self.outputs + self.relation_biases(relations)
        return (coefficients[:, :, None] * sets[:, None]).flatten(1) @ self.matrices + coefficients @ self.biases

    def intersect(self, *operands: Tensor) -> Tensor:
        return self.logic.reduce_and(operands)

    def union(self, *operands: Tensor) -> Tensor:
        return self.logic.reduce_or(operands)

    def complement(self, sets: Tensor) -> Tensor:
        return 1 - sets

    def entity_vectors(self, ids: Tensor) -> Tensor:
        cells = self.anchor(ids)
        return cells if self.settings.entities == "simplex" else functional.normalize(cells, dim=-1)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Return ⟨q, e⟩ / ‖q‖. The divisor comes from the paper's loss, and changes no ranking."""
        with disable_autocast(queries):
            return compute_inner_products(functional.normalize(queries, dim=-1), entities)

    def paper_loss(self, positive: Tensor, negative: Tensor) -> Tensor:
        score_differences = (positive[:, :, None] - negative[:, None]) / self.settings.temperature
        return -functional.logsigmoid(score_differences - self.settings.margin).mean(dim=(1, 2))
