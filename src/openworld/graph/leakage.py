"""Finds the edges that imply each other, through which a visible edge leaks a hidden one (Dettmers et al., 2018).

Relation r implies s if most entity pairs of r also have s, which is then a duplicate of r or a broader relation. If the
id of s is odd, the pairs are reversed: s is an inverse of r, or r is symmetric.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from openworld.graph.adjacency import invert_triples

# The fraction of a relation's edges that must reappear in the implied relation, reversed or unchanged.
MIN_REVERSED_FRACTION = 0.5
MIN_UNCHANGED_FRACTION = 0.8
# A relation with fewer shared edges can be contained in a much larger one by chance.
MIN_CONTAINED_EDGES = 5
# An implication that holds this often suggests that one edge was derived from the other, not observed independently.
MIN_DERIVED_FRACTION = 0.95


class Implication(NamedTuple):
    """A `fraction` of the edges premise(h, t) have the edge conclusion(h, t). The id `premise` is even."""

    premise: int
    conclusion: int
    fraction: float


class EdgeGroups(NamedTuple):
    """These are the groups of edges that must be hidden together, and the implications that form them."""

    labels: np.ndarray  # [edges]: the index of the first edge of each edge's group
    implications: list[Implication]
    violation_fractions: np.ndarray  # [edges]: the highest `fraction` of an implication that the edge violates, or 0

    def list_linked_relations(self, relation: int) -> list[int]:
        """Return the ids of the relations that imply the even id `relation` or that it implies, odd if reversed."""
        linked_ids = {conclusion for premise, conclusion, _ in self.implications if premise == relation}
        linked_ids |= {
            premise | conclusion % 2 for premise, conclusion, _ in self.implications if conclusion & ~1 == relation
        }
        return sorted(linked_ids)


def group_implied_edges(
    triples: np.ndarray, relation_count: int, min_fraction: float = 0.0, min_mirror_fraction: float = 0.0
) -> EdgeGroups:
    """Group each edge with the edges that it implies or that imply it, transitively, and with its mirror image.

    The edges of a group join the same two entities.

    Args:
        triples: [edges, 3]: distinct triples with even relation ids.
        relation_count: The number of relations, including inverses.
        min_fraction: An implication that holds for a lower fraction of a relation's edges is ignored.
        min_mirror_fraction: The mirror images r(t, h) of a relation are also ignored below this fraction.
    """
    sizes = np.bincount(triples[:, 1] // 2, minlength=relation_count // 2).repeat(2)
    parallel_indices = np.flatnonzero(_mark_parallel_edges(triples))
    parallel_triples, parallel_count = triples[parallel_indices], len(parallel_indices)
    directed_triples = np.concatenate([parallel_triples, invert_triples(parallel_triples)])
    pairs, relations = np.unique(_encode_pairs(directed_triples), return_inverse=True)[1], directed_triples[:, 1]
    matrix = sparse.csr_array((np.ones(len(pairs), np.int32), (pairs, relations)), (len(pairs), relation_count))
    overlaps = (matrix.T @ matrix).tocoo()
    (premises, conclusions), counts = overlaps.coords, overlaps.data
    fractions = counts / sizes[premises]
    is_significant = (counts >= MIN_CONTAINED_EDGES) | (counts >= MIN_UNCHANGED_FRACTION * sizes[conclusions])
    is_implication = np.where(
        conclusions % 2 == 1, fractions >= MIN_REVERSED_FRACTION, (fractions >= MIN_UNCHANGED_FRACTION) & is_significant
    )
    is_mirror = conclusions == premises ^ 1
    is_considered = (premises % 2 == 0) & (premises != conclusions) & (fractions >= min_fraction)
    is_considered &= ~is_mirror | (fractions >= min_mirror_fraction)
    is_implication &= is_considered
    is_followed = is_implication | (is_considered & is_mirror)

    # Each entry of `expected` is an edge that the parallel edge of its row implies.
    rules = sparse.csr_array(
        (fractions[is_followed], (premises[is_followed], conclusions[is_followed])), (relation_count,) * 2
    )
    expected = rules[parallel_triples[:, 1]].tocoo()
    sources, implied_relations = expected.coords
    keys, expected_keys = pairs * relation_count + relations, pairs[sources] * relation_count + implied_relations
    order = keys.argsort()
    targets = order.take(keys.searchsorted(expected_keys, sorter=order), mode="clip")
    is_present = keys[targets] == expected_keys

    labels = np.arange(len(triples))
    components = _label_components(sources[is_present], targets[is_present] % max(1, parallel_count), parallel_count)
    labels[parallel_indices] = parallel_indices[components]
    violation_fractions = rules.max(axis=1).toarray()[triples[:, 1]]
    violation_fractions[parallel_indices] = 0
    np.maximum.at(violation_fractions, parallel_indices[sources[~is_present]], expected.data[~is_present])
    columns = (column[is_implication].tolist() for column in (premises, conclusions, fractions))
    return EdgeGroups(labels, sorted(map(Implication, *columns, strict=True)), violation_fractions)


def label_relation_families(implications: list[Implication], relation_count: int) -> np.ndarray:
    """Return [relation_count / 2] labels that are equal for the relations that `implications` connect."""
    premises, conclusions = np.array([implication[:2] for implication in implications], np.int64).reshape(-1, 2).T
    return np.unique(_label_components(premises // 2, conclusions // 2, relation_count // 2), return_inverse=True)[1]


def count_leaked_edges(visible: np.ndarray, hidden: np.ndarray, relation_count: int) -> list[tuple[int, int, int]]:
    """Return (relation, linked relation, count of its `hidden` triples that have a `visible` edge of the linked one).

    The list has each relation of `hidden` with each relation that implies it or that it implies. A symmetric relation
    is listed with its own inverse only if the count is positive. `relation_count` includes inverses.
    """
    groups = group_implied_edges(np.concatenate([visible, hidden]), relation_count)
    directed_triples = np.concatenate([visible, invert_triples(visible)])
    visible_pairs, hidden_pairs, leaks = _encode_pairs(directed_triples), _encode_pairs(hidden), []
    for relation in np.unique(hidden[:, 1]).tolist():
        for linked_relation in groups.list_linked_relations(relation):
            linked_pairs = visible_pairs[directed_triples[:, 1] == linked_relation]
            count = int(np.isin(hidden_pairs[hidden[:, 1] == relation], linked_pairs).sum())
            if count or linked_relation != relation ^ 1:
                leaks.append((relation, linked_relation, count))
    return leaks


def _encode_pairs(triples: np.ndarray) -> np.ndarray:
    return triples[:, 0].astype(np.int64) << 32 | triples[:, 2]


def _mark_parallel_edges(triples: np.ndarray) -> np.ndarray:
    """Return an [edges] mask of the self loops and of the edges whose entities another edge also joins."""
    head, tail = triples[:, 0], triples[:, 2]
    pair_keys = np.minimum(head, tail).astype(np.int64) << 32 | np.maximum(head, tail)
    order = np.argsort(pair_keys)
    duplicate_indices = np.flatnonzero(np.diff(pair_keys[order]) == 0)
    mask: np.ndarray = head == tail
    mask[order[duplicate_indices]] = mask[order[duplicate_indices + 1]] = True
    return mask


def _label_components(sources: np.ndarray, targets: np.ndarray, node_count: int) -> np.ndarray:
    """Return the lowest node of the component of each of `node_count` nodes, with links from `sources` to `targets`.

    The components are small, so propagating labels takes less time than importing `scipy.sparse.csgraph`.
    """
    labels = np.arange(node_count)
    while (labels[sources] != labels[targets]).any():
        np.minimum.at(labels, sources, labels[targets])
        np.minimum.at(labels, targets, labels[sources])
    return labels
