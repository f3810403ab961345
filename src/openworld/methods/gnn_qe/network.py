"""This module implements NBFNet (Zhu et al., 2021) with a fuzzy set as its boundary condition."""

import torch
from torch import Tensor, nn

from openworld.methods.gnn_qe.settings import GNNQESettings
from openworld.nn.message_passing import MessageGraph
from openworld.nn.node_layers import NodeUpdate, apply_readout
from openworld.predictors.layers import perceptron, table

AGGREGATE_COUNTS = {"sum": 1, "pna": 12}


def aggregate_messages(
    kind: str, graph: MessageGraph, states: Tensor, vectors: Tensor, boundary: Tensor
) -> list[Tensor]:
    """Return the aggregates of each node's incoming messages, each [nodes, queries, dim].

    Args:
        kind: `sum`, or `pna` (Corso et al., 2020) for the mean, extremes and deviation at three degree scales.
        graph: The edges that carry the messages.
        states: The node states [nodes, queries, dim].
        vectors: The relation vectors [relations, queries, dim].
        boundary: The boundary condition [nodes, queries, dim], which counts as one more message.
    """
    total = graph.sum_messages(states, vectors, boundary)
    if kind == "sum":
        return [total]
    counts = graph.in_degrees[:, None, None] + 1.0
    mean, squares = total / counts, graph.sum_messages(states.square(), vectors.square(), boundary.square()) / counts
    statistics = [
        mean,
        *graph.compute_message_extremes(states, vectors, boundary),
        (squares - mean.square()).clamp_min(1e-6).sqrt(),
    ]
    scale = counts.log() / counts.log().mean().clamp_min(1e-6)
    return [*statistics, *(values * factor for factor in (scale, 1 / scale.clamp_min(0.01)) for values in statistics)]


class NBFNet(nn.Module):
    """This network projects fuzzy sets along relations by message passing."""

    def __init__(self, settings: GNNQESettings, relation_count: int) -> None:
        super().__init__()
        self.dim, self.aggregation = settings.dim, settings.aggregation
        self.queries = table(relation_count, self.dim, 1.0)
        self.relation_vectors = nn.ModuleList(
            nn.Linear(self.dim, relation_count * self.dim) for _ in range(settings.layers)
        )
        self.updates = nn.ModuleList(
            NodeUpdate(self.dim, AGGREGATE_COUNTS[self.aggregation]) for _ in range(settings.layers)
        )
        self.read_out = perceptron(2 * self.dim, 2 * self.dim, 1)

    def forward(self, graph: MessageGraph, sets: Tensor, relations: Tensor) -> Tensor:
        """Return logits [queries, entities] from `sets` of that shape and `relations` [queries]."""
        chunk_size, queries = graph.get_queries_per_pass(self.dim), self.queries(relations)
        # Each layer's vectors are [relations, queries, dim].
        vectors = [
            layer(queries).float().unflatten(1, (-1, self.dim)).transpose(0, 1) for layer in self.relation_vectors
        ]
        passes = zip(
            sets.split(chunk_size),
            queries.split(chunk_size),
            *(layer_vectors.split(chunk_size, dim=1) for layer_vectors in vectors),
            strict=True,
        )
        return torch.cat([self._propagate(graph, *chunk) for chunk in passes])

    def _propagate(self, graph: MessageGraph, sets: Tensor, queries: Tensor, *vectors: Tensor) -> Tensor:
        states = boundary = sets.T.contiguous()[..., None] * queries
        for update, layer_vectors in zip(self.updates, vectors, strict=True):
            states = update(states, *aggregate_messages(self.aggregation, graph, states, layer_vectors, boundary))
        return apply_readout(self.read_out, states, queries)
