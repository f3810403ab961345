"""Compute the statistics of a relation's heads and tails, and estimate which entities lack one of its edges."""

from typing import NamedTuple

import numpy as np

from openworld.predictors.paths.index import IndexedGraph
from openworld.utils.jit import make_record_dtype

# For the entities with one incident relation: their number, how many of them are heads of the described relation,
# how many have exactly one edge of it, and their total number of its edges.
INCIDENT_RELATION_DTYPE = make_record_dtype(np.float32, "entities members singles edges")


class RelationDomainStatistics(NamedTuple):
    """These statistics describe the heads of a relation. Its tails are the heads of its inverse."""

    relation: int
    row: np.ndarray  # [entities]: the row of an entity's edges, or −1
    degree: np.ndarray  # [entities]: its number of edges
    affinity: np.ndarray  # [entities]: the fraction of heads among other entities with its neighbor features
    missing_edge_estimates: np.ndarray  # [entities]: an estimate, up to a factor, of how many edges it lacks
    incident_relations: np.ndarray  # [relations] of INCIDENT_RELATION_DTYPE
    neighbor_feature_head_counts: np.ndarray  # [rows]: how many entities with a neighbor feature are heads


def estimate_domain_statistics_bytes(graph: IndexedGraph) -> int:
    """Return the size in bytes of one `RelationDomainStatistics` of `graph`."""
    return 16 * graph.entity_count + INCIDENT_RELATION_DTYPE.itemsize * graph.relation_count + 4 * len(graph.row_sizes)


def compute_domain_statistics(graph: IndexedGraph, relation: int) -> RelationDomainStatistics:
    """Return the statistics of the heads of `relation` in `graph`."""
    rows = graph.get_relation_rows(relation)
    heads, sizes = graph.row_heads[rows], graph.row_sizes[rows]
    row = np.full(graph.entity_count, -1, np.int32)
    degree = np.zeros(graph.entity_count, np.float32)
    row[heads], degree[heads] = rows, sizes

    incident_relations = np.zeros(graph.relation_count, INCIDENT_RELATION_DTYPE)
    incident_relations["entities"] = graph.head_counts
    # Only the rows of the heads are read, because a relation's heads are usually a small fraction of the entities.
    ones, head_relations = np.ones(len(heads), np.float32), graph.incident_relations[heads].T
    incident_relations["members"] = head_relations @ ones
    incident_relations["singles"] = head_relations @ (sizes == 1).astype(np.float32)
    incident_relations["edges"] = head_relations @ degree[heads]

    # Exclude each entity from the counts of its own neighbor features, and exclude the features of `relation` itself.
    weights, head_features = graph.neighbor_feature_weights.copy(), graph.neighbor_features[heads]
    weights[graph.get_relation_rows(relation ^ 1)] = 0
    feature_head_counts = head_features.T @ ones
    features = np.flatnonzero(feature_head_counts > 0)
    affinity = graph.feature_members[features].T @ (weights[features] * feature_head_counts[features])
    affinity[heads] -= head_features @ weights
    affinity = (affinity / graph.neighbor_feature_totals).clip(0)

    # Good-Turing estimate: the missing edges of entities with k edges follow from the count of those with k + 1.
    fractions = incident_relations["members"] / (incident_relations["entities"] + 1)
    similarity = ((graph.incident_relations @ fractions) / graph.incident_relation_counts.clip(1) + affinity) / 2
    missing_edge_estimates = (similarity / (1.1 - similarity) * (((sizes == 1).sum() + 0.5) / (len(sizes) + 1))).astype(
        np.float32
    )
    sorted_sizes = np.sort(sizes)
    greater_counts, greater_equal_counts = (
        len(sizes) - sorted_sizes.searchsorted(sizes, side) for side in ("right", "left")
    )
    missing_edge_estimates[heads] = (sizes + 1) * (greater_counts + 1 - 0.5 / sizes) / (greater_equal_counts + 1)
    return RelationDomainStatistics(
        relation, row, degree, affinity, missing_edge_estimates, incident_relations, feature_head_counts
    )
