"""This module defines methods that learn to pass a link predictor's messages along the edges of a query graph."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.logic.formula import Formula
from openworld.logic.fragments import has_relaxed_query_graphs
from openworld.logic.query_graph import build_query_graphs, move_negation_to_last_hop
from openworld.methods.base import Context
from openworld.methods.embedding import EmbeddingMethod
from openworld.methods.graph_executor import GroundedGraph, NodeVectors, propagate_messages
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.embeddings.model import EmbeddingPredictor
from openworld.queries.batch import QueryBatch


class QueryGraphNetwork(EmbeddingMethod):
    """This method holds a vector for each node, and scores an entity by its cosine with the answer node's vector."""

    updates_anchors: ClassVar[bool] = True

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        width = self.embedding_predictor.width
        self.existential = nn.Parameter(settings.initial_scale * torch.rand(width))
        self.free = nn.Parameter(settings.initial_scale * torch.rand(width))

    @property
    def embedding_model(self) -> EmbeddingPredictor:
        """Return the model that supplies the entity vectors and the messages."""
        return self.embedding_predictor

    @abstractmethod
    def collect_messages(self, vectors: Tensor, messages: list[Tensor]) -> Tensor:
        """Return a node's input [batch, ...] from its `vectors` and its `messages`, each [batch, width]."""

    @abstractmethod
    def update_node(self, collected: Tensor) -> Tensor:
        """Return a node's next vectors [batch, width] from its input `collected`."""

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return has_relaxed_query_graphs(formula)

    def initialize_node_vectors(self, grounded: GroundedGraph) -> NodeVectors:
        """Return the initial vectors [batch, width] of each node of `grounded`."""
        graph, count = grounded.graph, len(grounded.batch)
        variables: NodeVectors = dict.fromkeys(graph.variables, self.existential.expand(count, -1))
        return {**grounded.get_anchor_vectors(), **variables, graph.answer: self.free.expand(count, -1)}

    def embed(self, batches: Sequence[QueryBatch]) -> list[list[Tensor]]:
        by_batch = [
            [
                GroundedGraph(graph, batch, self.embedding_model)
                for graph in build_query_graphs(move_negation_to_last_hop(batch.formula)) or ()
            ]
            for batch in batches
        ]
        graphs = [grounded for branches in by_batch for grounded in branches]
        states = list(map(self.initialize_node_vectors, graphs))
        answers = iter(
            propagate_messages(
                graphs, states, self.collect_messages, self.update_node, updates_anchors=self.updates_anchors
            )
        )
        return [[next(answers) for _ in branches] for branches in by_batch]

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return functional.normalize(self.embedding_model.entities(ids), dim=-1)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return compute_inner_products(functional.normalize(queries, dim=-1), entities)
