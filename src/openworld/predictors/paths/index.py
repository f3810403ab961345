"""Build the indices that the predictor derives once from a graph. Their size is linear in the number of edges."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from openworld.graph.adjacency import Adjacency


class KernelGraphIndex(NamedTuple):
    """This is the adjacency index with additional columns, for kernels.

    A neighbor feature is a (relation, constant) pair (s, c), which each entity x with s(x, c) has. It is identified by
    the row (c, s⁻¹), which lists those entities.
    """

    first_row: np.ndarray  # [entities + 1]
    row_relation: np.ndarray  # [rows]
    first_edge: np.ndarray  # [rows + 1]
    tails: np.ndarray  # [edges]
    neighbor_feature: np.ndarray  # [edges]: the row that holds the edge's inverse
    return_probability: np.ndarray  # [edges]: 1 / that row's size, the probability that an inverse step returns
    idf_weight: np.ndarray  # [rows]: the square of a neighbor feature's weight, 1 / log(2 + entities with it)
    norm: np.ndarray  # [entities]: of an entity's weighted neighbor features
    damping: np.ndarray  # [entities]: 1 / √degree, by which a path through the entity is weighted


class IndexedGraph:
    """An indexed graph holds `edges` with their degrees, neighbor features and incident relations."""

    def __init__(self, edges: Adjacency) -> None:
        self.edges = edges
        self.entity_count, self.relation_count = edges.entity_count, edges.relation_count
        self.row_heads = edges.get_row_heads()
        self.row_sizes = sizes = np.diff(edges.first_edge)
        self.degrees = np.diff(edges.first_edge[edges.first_row])
        row_count = len(sizes)

        inverse_keys = edges.tails.astype(np.int64) * self.relation_count + (edges.row_relation ^ 1).repeat(sizes)
        feature_rows = np.empty(len(edges.tails), np.int32)
        feature_rows[inverse_keys.argsort()] = np.arange(row_count, dtype=np.int32).repeat(sizes)
        ones = np.ones(len(edges.tails), np.float32)
        # [entities, rows] and [entities, relations]: indicators of neighbor features and incident relations.
        self.neighbor_features = sparse.csr_array(
            (ones, feature_rows, edges.first_edge[edges.first_row].astype(np.int32)), (self.entity_count, row_count)
        )
        self.incident_relations = sparse.csr_array(
            (ones[:row_count], edges.row_relation, edges.first_row.astype(np.int32)),
            (self.entity_count, self.relation_count),
        )
        # The transpose of `neighbor_features`: the entities that have a feature are the tails of its row.
        self.feature_members = sparse.csr_array(
            (ones, edges.tails, edges.first_edge.astype(np.int32)), (row_count, self.entity_count)
        )
        self.incident_relation_counts = np.diff(edges.first_row)
        self.head_counts = np.bincount(edges.row_relation, minlength=self.relation_count)  # [relations]
        self_loop_relations = edges.row_relation[feature_rows[self.row_heads.repeat(sizes) == edges.tails]]
        self.self_loop_counts = np.bincount(self_loop_relations, minlength=self.relation_count)  # [relations]
        self._rows_by_relation = edges.row_relation.argsort(kind="stable")
        self._relation_offsets = np.append(0, self.head_counts.cumsum())

        idf_weight = (np.log(2 + sizes) ** -2).astype(np.float32)
        norm = np.sqrt(self.neighbor_features @ idf_weight).clip(1e-6)
        self.neighbor_feature_weights = (idf_weight / sizes).astype(np.float32)
        self.neighbor_feature_totals = (self.neighbor_features @ idf_weight).clip(1e-6)
        # [relations], by the formula of `idf_weight`.
        self.incident_relation_weights = np.log(2 + self.head_counts).astype(np.float32) ** -2
        return_probability = (1 / sizes).astype(np.float32)[feature_rows]
        damping = (self.degrees.clip(1) ** -0.5).astype(np.float32)
        self.index = KernelGraphIndex(
            edges.first_row,
            edges.row_relation,
            edges.first_edge,
            edges.tails,
            feature_rows,
            return_probability,
            idf_weight,
            norm,
            damping,
        )

    def get_relation_rows(self, relation: int) -> np.ndarray:
        """Return the adjacency rows of `relation`, ordered by head."""
        return self._rows_by_relation[self._relation_offsets[relation] : self._relation_offsets[relation + 1]]

    def sample_edges(self, relation: int, count: int) -> np.ndarray:
        """Return the heads and tails [edges, 2] of at most `count` evenly spaced edges of `relation`."""
        rows = self.get_relation_rows(relation)
        stops = self.row_sizes[rows].cumsum()
        total = int(stops[-1]) if len(rows) else 0
        edge_indices = np.arange(min(count, total)) * total // max(1, min(count, total))
        row_positions = stops.searchsorted(edge_indices, "right")
        tails = self.edges.tails[self.edges.first_edge[rows[row_positions] + 1] - stops[row_positions] + edge_indices]
        return np.column_stack([self.row_heads[rows[row_positions]], tails])

    def get_row_tails(self, row: int) -> np.ndarray:
        """Return the tails of the adjacency row `row`."""
        return self.edges.tails[self.edges.first_edge[row] : self.edges.first_edge[row + 1]]
