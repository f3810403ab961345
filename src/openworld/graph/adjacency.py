"""Defines the adjacency index, which stores the relations of each entity and the tails of each (head, relation)."""

from typing import NamedTuple

import numpy as np

from openworld.errors import OpenWorldError


def encode_edge_keys(triples: np.ndarray, entity_count: int, relation_count: int) -> np.ndarray:
    """Return one int64 key per row of `triples` [edges, 3]. The keys sort by head, relation and tail.

    `entity_count` and `relation_count`, which includes inverses, are the exclusive upper bounds of the ids.
    """
    if entity_count**2 * relation_count >= 2**63:
        raise OpenWorldError(
            f"The graph is too large: {entity_count:,} entities squared, times {relation_count:,} relations "
            "and inverses, exceeds the limit of 2^63."
        )
    head, relation, tail = triples.astype(np.int64).T
    return (head * relation_count + relation) * entity_count + tail


def invert_triples(triples: np.ndarray) -> np.ndarray:
    """Return the inverse of each row of `triples` [edges, 3]. The inverse of relation id r is r ^ 1."""
    return np.stack([triples[:, 2], triples[:, 1] ^ 1, triples[:, 0]], axis=1)


class Adjacency(NamedTuple):
    """Stores sorted edges and their inverses in compressed rows. A row is a (head, relation) pair that has an edge.

    It is a named tuple of arrays so that numba kernels can take it as one argument.
    """

    entity_count: int
    relation_count: int
    first_row: np.ndarray  # [entities + 1]: the offset of each entity's rows
    row_relation: np.ndarray  # [rows]
    first_edge: np.ndarray  # [rows + 1]: the offset of each row's edges in `tails`
    tails: np.ndarray  # [edges]

    @classmethod
    def from_triples(cls, triples: np.ndarray, entity_count: int, relation_count: int) -> Adjacency:
        """Index the distinct `triples` [edges, 3] and their inverses.

        `entity_count` and `relation_count`, which includes inverses, are the exclusive upper bounds of the ids.
        """
        keys = np.sort(
            encode_edge_keys(np.concatenate([triples, invert_triples(triples)]), entity_count, relation_count)
        )
        row_keys, tails = np.divmod(keys[np.diff(keys, prepend=-1) > 0], entity_count)
        first_edge = np.flatnonzero(np.diff(row_keys, prepend=-1))
        heads, relations = np.divmod(row_keys[first_edge], relation_count)
        return cls(
            entity_count,
            relation_count,
            np.searchsorted(heads, np.arange(entity_count + 1)),
            relations.astype(np.int32),
            np.append(first_edge, len(tails)),
            tails.astype(np.int32),
        )

    def get_row_heads(self) -> np.ndarray:
        """Return the head entity of each row."""
        return np.repeat(np.arange(self.entity_count, dtype=np.int32), np.diff(self.first_row))

    def get_row_keys(self) -> np.ndarray:
        """Return `head * relation_count + relation` for each row, in ascending order."""
        return self.get_row_heads().astype(np.int64) * self.relation_count + self.row_relation

    def get_tails(self, head: int, relation: int | None = None) -> np.ndarray:
        """Return the tails of the edges of `head`, optionally only for the id `relation`."""
        start_row, end_row = self.first_row[head : head + 2]
        if relation is not None:
            start_row, end_row = start_row + self.row_relation[start_row:end_row].searchsorted([relation, relation + 1])
        return self.tails[self.first_edge[start_row] : self.first_edge[end_row]]

    def triples(self) -> np.ndarray:
        """Return the edges, including inverses, as an [edges, 3] array of head, relation and tail."""
        row_sizes = np.diff(self.first_edge)
        return np.stack(
            [self.get_row_heads().repeat(row_sizes), self.row_relation.repeat(row_sizes), self.tails], axis=1
        )

    def get_edge_keys(self) -> np.ndarray:
        """Return the sorted `encode_edge_keys` of the edges, including inverses."""
        return encode_edge_keys(self.triples(), self.entity_count, self.relation_count)
