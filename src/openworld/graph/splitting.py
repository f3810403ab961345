"""Holds out random edges, keeping every entity and relation in training and leaking no held-out fact."""

import numpy as np

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import encode_edge_keys
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.graph.leakage import group_implied_edges, label_relation_families


def _index_groups(triples: np.ndarray, entity_count: int, relation_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the group of each of `triples` [edges, 3], and the relation family of each group.

    Groups are ordered by their lower entity, their family and their higher entity. `entity_count` and `relation_count`
    are the exclusive upper bounds of the ids.
    """
    head, relation, tail = triples.T
    groups = group_implied_edges(triples, relation_count)
    family = label_relation_families(groups.implications, relation_count)[relation // 2]
    undirected = np.stack([np.minimum(head, tail), family, np.maximum(head, tail)], axis=1)
    first_indices = np.flatnonzero(groups.labels == np.arange(len(triples)))
    order = encode_edge_keys(undirected[first_indices], entity_count, relation_count).argsort(stable=True)
    group_indices = np.empty(len(triples), np.int64)
    group_indices[first_indices[order]] = np.arange(len(order))
    return group_indices[groups.labels], family[first_indices[order]]


def split_edges(
    triples: np.ndarray,
    entity_count: int,
    relation_count: int,
    *,
    valid: float,
    test: float,
    seed: int,
    relations: list[int],
    fixed: np.ndarray | None = None,
) -> np.ndarray:
    """Return an [edges] array that assigns each triple to `TRAIN`, `VALID` or `TEST`.

    Args:
        triples: The sorted, distinct [edges, 3] triples.
        entity_count: The number of entities.
        relation_count: The number of relations, including inverses.
        valid: The fraction to hold out for validation.
        test: The fraction to hold out for testing.
        seed: The random seed.
        relations: The ids of the relations whose edges may be held out. An empty list means all.
        fixed: An [edges] mask of the edges that must stay in training.
    """
    rng = np.random.default_rng(seed)
    group, family = _index_groups(triples, entity_count, relation_count)
    is_eligible = np.zeros(len(family), bool)
    is_eligible[group[np.isin(triples[:, 1], relations)] if relations else group] = True
    if fixed is not None:
        is_eligible[group[fixed]] = False

    # Each entity and relation keeps one group in train: an ineligible one, if there is any.
    precedence = np.argsort(np.lexsort((rng.permutation(len(family)), is_eligible)))
    is_required = np.zeros(len(family), bool)
    for columns, count in (([0, 2], entity_count), ([1], relation_count)):
        min_precedence = np.full(count, len(family))
        np.minimum.at(min_precedence, triples[:, columns], precedence[group, None])
        is_required |= np.isin(precedence, min_precedence)

    candidates = rng.permutation(np.flatnonzero(is_eligible & ~is_required))
    if len(candidates) < 2:
        raise OpenWorldError(
            f"{'No' if not len(candidates) else 'Only one'} edge can be held out, "
            "and validation and test need one each: the others are each the last training edge "
            "of some entity or relation. The graph needs entities with several edges."
        )
    candidates = candidates[np.argsort(family[candidates], kind="stable")]
    candidate_counts = np.bincount(family[candidates], minlength=family.max() + 1)
    index_in_family = np.arange(len(candidates)) - (np.cumsum(candidate_counts) - candidate_counts)[family[candidates]]

    # Stratify by family. Stochastic rounding holds out the requested fraction of rare relations in expectation.
    sizes = np.bincount(family[is_eligible], minlength=len(candidate_counts))
    held_out_counts = np.minimum(np.floor(sizes * (valid + test) + rng.random(len(sizes))), candidate_counts)
    test_counts = np.floor(held_out_counts * test / (valid + test) + rng.random(len(sizes)))
    split = np.full(len(family), TRAIN, np.uint8)
    split[candidates[index_in_family < held_out_counts[family[candidates]]]] = VALID
    split[candidates[index_in_family < test_counts[family[candidates]]]] = TEST
    if not (split == TEST).any() or not (split == VALID).any():
        split[candidates[0]], split[candidates[-1]] = TEST, VALID
    return split[group]
