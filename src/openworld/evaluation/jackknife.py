"""Finds the hard answers that depend on the same held-out edges, and so are correlated."""

import numpy as np

from openworld.evaluation.statistics import EDGE_GROUP_COUNT
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.queries import engine
from openworld.queries.query_set import EvaluationQueries


class EdgeGroups:
    """A random partition of the test edges of `graph`. All edges between two entities are in one group."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.complete = graph.adjacency(TRAIN, VALID, TEST)
        held_out = engine.mark_missing_edges(graph.adjacency(TRAIN, VALID), self.complete) > 0
        ends = np.sort(self.complete.triples()[held_out, ::2], axis=1).astype(np.int64)
        pairs, pair = np.unique(ends[:, 0] * graph.entity_count + ends[:, 1], return_inverse=True)
        self.group = np.full(len(held_out), -1, np.int8)  # [edges of the complete graph]
        self.group[held_out] = np.random.default_rng(0).permutation(len(pairs))[pair] % EDGE_GROUP_COUNT

    def find_answer_dependencies(self, queries: EvaluationQueries) -> np.ndarray:
        """Return [2, pairs]: the index of a hard answer of `queries`, and a group of edges that its proof needs."""
        masks = ((self.group == group).view(np.uint8) for group in range(EDGE_GROUP_COUNT))
        needs = [
            engine.count_min_missing_edges(queries, queries.hard, self.complete, mask, 2).values > 0 for mask in masks
        ]
        return np.stack(np.nonzero(needs)[::-1])
