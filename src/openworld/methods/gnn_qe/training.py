"""This module trains GNN-QE with traversal dropout, against all entities."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openworld.methods.gnn_qe.settings import GNNQESettings
from openworld.methods.objective import QueryObjective
from openworld.methods.tree_executor import FuzzySetMethod
from openworld.nn.message_passing import MessageGraph
lazy from openworld.methods.gnn_qe.model import GNNQE

SMOOTHING = 1e-10
MASKED_LOGIT = -1e9
CROSS_ENTROPY_WEIGHT = 0.1  # added to the softmax loss, which is invariant to a shift of the logits


class TraversalDropout(FuzzySetMethod):
    """This wrapper runs an exact traversal alongside the network, and drops some traversed edges from both.

    Without that the network would learn to copy known edges. A set is [batch, 3, entities]: the network's memberships,
    the exact ones without the hidden edges, and the exact ones on the whole graph, which are the training targets.
    """

    def __init__(self, method: GNNQE) -> None:
        super().__init__(method.settings, method.context)
        self.network, self.graph = method.network, method.graph

    @cached_property
    def inverse_edge_indices(self) -> Tensor:
        """Return [edges]: the index of each edge's inverse."""
        receivers, relations, senders = self.graph.edges
        return ((senders * self.graph.relation_count + (relations ^ 1)) * self.graph.node_count + receivers).argsort()

    @cached_property
    def drop_probabilities(self) -> Tensor:
        """Return [edges]: the probability that a traversed edge is dropped. It is 0 for an entity's only edge."""
        degrees = self.graph.in_degrees
        return self.settings.traversal_dropout * (
            degrees[self.graph.receivers].minimum(degrees[self.graph.senders]) > 1
        )

    def drop_edges(self, members: Tensor, relations: Tensor) -> MessageGraph:
        """Return one masked graph for all rows of `members` [batch, entities]. An inverse edge has its own draw."""
        graph = self.graph
        sources = members.new_zeros(graph.relation_count, graph.node_count).index_add_(0, relations, members)
        followed = sources.take(graph.relations * graph.node_count + graph.senders) > 0
        followed |= followed[self.inverse_edge_indices]
        return graph.mask_edges(~followed | (torch.rand_like(self.drop_probabilities) >= self.drop_probabilities))

    def anchor(self, ids: Tensor) -> Tensor:
        return super().anchor(ids)[:, None].expand(-1, 3, -1)

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        fuzzy, exact, targets = sets.detach().unbind(dim=1)  # so only a query's last projections get gradients
        masked = self.drop_edges(exact, relations)
        one_hot = (torch.arange(masked.relation_count, device=relations.device)[:, None] == relations).float()
        reached = (
            graph.sum_messages(members.T, one_hot, torch.zeros_like(members.T)).T.clamp_max(1)
            for graph, members in ((masked, exact), (self.graph, targets))
        )
        return torch.stack([self.network(masked, fuzzy, relations).sigmoid(), *reached], dim=1)


def _compute_log_probabilities(memberships: Tensor) -> tuple[Tensor, Tensor]:
    return (memberships + SMOOTHING).log(), (1 - memberships + SMOOTHING).log()


def compute_weighted_cross_entropy(memberships: Tensor, answers: Tensor, temperature: float) -> Tensor:
    """Return the binary cross-entropy [batch] of `memberships` against the mask `answers`.

    The answers share half of the weight evenly. The non-answers share the other half by a softmax of their logits at
    `temperature`.
    """
    log_true, log_false = _compute_log_probabilities(memberships)
    weights = ((log_true - log_false).detach() / temperature).masked_fill(answers, MASKED_LOGIT).softmax(dim=1)
    weights = weights.where(~answers, 1 / answers.sum(dim=1, keepdim=True))
    return -(weights * log_true.where(answers, log_false)).sum(dim=1) / 2


def compute_softmax_loss(memberships: Tensor, answers: Tensor) -> Tensor:
    """Return losses [batch] that contrast each of `answers` with all non-answers, by the logits of `memberships`."""
    logits = torch.sub(*_compute_log_probabilities(memberships))
    negative_log_sum = logits.masked_fill(answers, MASKED_LOGIT).logsumexp(dim=1, keepdim=True)
    return (functional.softplus(negative_log_sum - logits) * answers).sum(dim=1) / answers.sum(dim=1)


class DropoutObjective(QueryObjective):
    """This objective evaluates all shapes of a step together, so that each tree level samples one edge mask."""

    model: GNNQE
    settings: GNNQESettings

    @cached_property
    def traversal(self) -> TraversalDropout:
        return TraversalDropout(self.model)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        batches, _ = self.draw_batches()
        results = torch.cat([sets for (sets,) in self.traversal.embed(batches)])
        memberships, answers = results[:, 0], results[:, 2] > 0
        losses = compute_weighted_cross_entropy(memberships, answers, self.settings.temperature)
        if self.settings.loss == "softmax":
            losses = compute_softmax_loss(memberships, answers) + CROSS_ENTROPY_WEIGHT * losses
        return losses.mean()
