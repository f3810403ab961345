"""`betae` represents a query by d Beta distributions, as [batch, 2d]: all α, then all β."""

import torch
from torch import Tensor, nn

from openworld.methods.base import Context
from openworld.methods.betae.gamma_functions import compute_digamma, compute_log_gamma
from openworld.methods.betae.settings import BetaESettings
from openworld.methods.embedding import apply_sqrt_scaling
from openworld.methods.tree_executor import TreeMethod
from openworld.nn.compile import compile_if_enabled
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.layers import OperandAttention, disable_autocast, perceptron, uniform_table


def _to_positive_parameters(raw: Tensor) -> Tensor:
    return (raw.float() + 1).clamp(0.05, 1e9)


def _compute_log_beta(parameters: Tensor) -> Tensor:
    """Return [..., 1]: ln B(α, β) of `parameters` [..., 2d], summed over the dimensions."""
    alpha, beta = parameters.chunk(2, dim=-1)
    return (compute_log_gamma(alpha) + compute_log_gamma(beta) - compute_log_gamma(alpha + beta)).sum(
        dim=-1, keepdim=True
    )


def _compute_expected_logs_and_entropy(parameters: Tensor) -> Tensor:
    alpha, beta = parameters.chunk(2, dim=1)
    digamma_total = compute_digamma(alpha + beta)
    expected_log, expected_log_complement = (
        compute_digamma(alpha) - digamma_total,
        compute_digamma(beta) - digamma_total,
    )
    entropy = _compute_log_beta(parameters) - ((alpha - 1) * expected_log + (beta - 1) * expected_log_complement).sum(
        dim=1, keepdim=True
    )
    return torch.cat([expected_log, expected_log_complement, entropy], dim=1)


class BetaE(TreeMethod):
    """BetaE (Ren and Leskovec, 2020) embeds entities and queries as distributions, and compares them by divergence.

    Args:
        settings: The widths, the kind of union, and the training.
        context: The graph, which gives the numbers of entities and relations.
    """

    def __init__(self, settings: BetaESettings, context: Context) -> None:
        super().__init__(settings, context)
        dim, spread = settings.dim, settings.initial_spread
        self.entities = uniform_table(context.entity_count, 2 * dim, -spread, spread)
        self.relations = uniform_table(context.relation_count, dim, -spread, spread)
        self.projection = perceptron(3 * dim, settings.hidden, settings.hidden, 2 * dim)
        self.dropout = nn.Dropout(settings.dropout)
        self.attention = OperandAttention(2 * dim, 2 * dim, dim)

    def anchor(self, ids: Tensor) -> Tensor:
        return _to_positive_parameters(self.entities(ids))

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        # Parameters lie around 1. Centring them only shifts the first layer's bias, and makes it far easier to train.
        inputs = torch.cat([sets - 1, self.settings.relation_scale * self.relations(relations)], dim=1)
        return _to_positive_parameters(self.projection(self.dropout(inputs)))

    def intersect(self, *operands: Tensor) -> Tensor:
        parameters = torch.stack(operands)  # [operands, batch, 2d]
        return (self.attention(parameters - 1).repeat(1, 1, 2) * parameters).sum(dim=0)

    def complement(self, sets: Tensor) -> Tensor:
        return 1 / sets

    def union(self, *operands: Tensor) -> Tensor:
        return self.complement(self.intersect(*map(self.complement, operands)))

    @property
    def embeds_unions(self) -> bool:
        return bool(self.settings.union == "de-morgan")

    def entity_vectors(self, ids: Tensor) -> Tensor:
        """Return [entities, 2d + 1]: E[ln x], E[ln(1 − x)] and the entropy of the distributions of `ids`."""
        return compile_if_enabled(_compute_expected_logs_and_entropy, self.settings.compile)(self.anchor(ids))

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        """Return γ − KL(entity ‖ query). It is linear in E[ln x] and E[ln(1 − x)], so it takes one matrix product."""
        with disable_autocast(queries):
            weights = torch.cat([queries - 1, torch.ones_like(queries[..., :1])], dim=-1)
            normalisers = compile_if_enabled(_compute_log_beta, self.settings.compile)(queries.flatten(0, 1)).unflatten(
                0, queries.shape[:2]
            )
            divergences = normalisers - compute_inner_products(weights, entities)
            return self.settings.margin - apply_sqrt_scaling(divergences, self.settings.root_scale)
