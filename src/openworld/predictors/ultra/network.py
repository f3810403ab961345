"""Define ULTRA's two networks. Modules are named as in the published checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from openworld.graph.adjacency import Adjacency
from openworld.nn.message_passing import MessageGraph
from openworld.nn.node_layers import NodeUpdate, apply_readout
from openworld.predictors.layers import perceptron

WIDTH = 64
LAYER_COUNT = 6
INTERACTION_COUNT = 4  # two relations share a head, share a tail, or the head of one is the tail of the other


class UltraGraphs(NamedTuple):
    """These are the entity graph, in which an edge's head receives from its tail, and the graph of its relations."""

    entities: MessageGraph
    relations: MessageGraph

    @classmethod
    def from_edges(cls, edges: Adjacency, device: torch.device) -> Self:
        """Build both graphs from `edges` on `device`."""
        heads = sparse.csr_array(
            (np.ones(len(edges.row_relation), bool), edges.row_relation, edges.first_row),
            shape=(edges.entity_count, edges.relation_count),
        )
        first, second = (heads.T @ heads).nonzero()
        # A relation's tails are the heads of its inverse.
        pairs = [(first, second), (first ^ 1, second ^ 1), (first, second ^ 1), (first ^ 1, second)]
        interactions = [
            np.stack([receivers, np.full_like(receivers, kind), senders], axis=1)
            for kind, (receivers, senders) in enumerate(pairs)
        ]
        return cls(
            MessageGraph.from_triples(edges.triples(), edges.entity_count, edges.relation_count, device),
            MessageGraph.from_triples(np.concatenate(interactions), edges.relation_count, INTERACTION_COUNT, device),
        )


class RelationLayer(NodeUpdate):
    """This layer of the relation network has one vector for each type of interaction."""

    def __init__(self) -> None:
        super().__init__(WIDTH)
        self.relation = nn.Embedding(INTERACTION_COUNT, WIDTH)


class EntityLayer(NodeUpdate):
    """This layer of the entity network has its own projection of the relation states."""

    def __init__(self) -> None:
        super().__init__(WIDTH)
        self.relation_projection = perceptron(WIDTH, WIDTH, WIDTH)


class RelationNetwork(nn.Module):
    """This network computes relation states by message passing on the graph of relations."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(RelationLayer() for _ in range(LAYER_COUNT))

    def forward(self, graph: MessageGraph, conditions: Tensor) -> Tensor:
        """Return the states [relations, conditions, width] of the relations in `graph`, given each of `conditions`."""
        is_condition = torch.arange(graph.node_count, device=conditions.device)[:, None] == conditions
        states = boundary = is_condition.float()[..., None].repeat(1, 1, WIDTH)
        for layer in self.layers:
            vectors = layer.get_parameter("relation.weight")[:, None].expand(-1, len(conditions), -1)
            states = layer(states, graph.sum_messages(states, vectors, boundary))
        return states


class EntityNetwork(nn.Module):
    """This network scores entities by message passing on the entity graph."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EntityLayer() for _ in range(LAYER_COUNT))
        self.mlp = perceptron(2 * WIDTH, 2 * WIDTH, 1)

    def project_relation_vectors(self, relations: Tensor) -> list[Tensor]:
        """Return each layer's projection of the states `relations` [relations, conditions, width]."""
        return [layer.get_submodule("relation_projection")(relations) for layer in self.layers]

    def forward(self, graph: MessageGraph, sets: Tensor, queries: Tensor, vectors: Sequence[Tensor]) -> Tensor:
        """Return logits [queries, entities].

        Args:
            graph: The entity graph.
            sets: [queries, entities]: the fuzzy sets of source entities.
            queries: [queries, width]: the state of each query's relation.
            vectors: The relation vectors [relations, queries, width] of each layer.
        """
        states = boundary = sets.T.contiguous()[..., None] * queries
        for layer, layer_vectors in zip(self.layers, vectors, strict=True):
            states = layer(states, graph.sum_messages(states, layer_vectors, boundary))
        return apply_readout(self.mlp, states, queries)


class UltraNetwork(nn.Module):
    """This frozen network combines the relation network and the entity network."""

    def __init__(self) -> None:
        super().__init__()
        self.relation_model = RelationNetwork()
        self.entity_model = EntityNetwork()
        self.requires_grad_(False)

    def forward(self, graphs: UltraGraphs, sets: Tensor, relations: Tensor, conditions: Tensor) -> Tensor:
        """Return the logit [queries, entities] that each entity is reached from a fuzzy set by a relation.

        Args:
            graphs: The entity graph and the relation graph.
            sets: [queries, entities]: the fuzzy sets of source entities.
            relations: [queries]: the relation ids to follow.
            conditions: [queries]: the relation ids that condition the relation network, which runs once for each
                distinct id.
        """
        logits = torch.empty_like(sets)
        unique_conditions, inverse_indices = conditions.unique(return_inverse=True)
        chunk_size = graphs.relations.get_queries_per_pass(WIDTH)
        for start in range(0, len(unique_conditions), chunk_size):
            relation_states = self.relation_model(graphs.relations, unique_conditions[start : start + chunk_size])
            vectors = self.entity_model.project_relation_vectors(relation_states)
            for rows in (
                (inverse_indices // chunk_size == start // chunk_size)
                .nonzero()[:, 0]
                .split(graphs.entities.get_queries_per_pass(WIDTH))
            ):
                local_indices = inverse_indices[rows] - start
                query_vectors = [layer_vectors.index_select(1, local_indices) for layer_vectors in vectors]
                logits[rows] = self.entity_model(
                    graphs.entities, sets[rows], relation_states[relations[rows], local_indices], query_vectors
                )
        return logits
