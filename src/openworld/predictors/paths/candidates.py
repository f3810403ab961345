"""Define the kernels that compute a row's proposal scores and complete the features of its candidates."""

import math

import numpy as np

from openworld.predictors.paths.feature_kernels import FeatureAccumulator
from openworld.predictors.paths.index import KernelGraphIndex
from openworld.predictors.paths.relation_statistics import RelationDomainStatistics
from openworld.utils.jit import compile_kernel


@compile_kernel
def compute_proposals(
    missing_edge_estimates: np.ndarray,
    prior_weight: float,
    accumulator: FeatureAccumulator,
    proposals: np.ndarray,
    row_features: np.ndarray,
) -> int:
    """Fill `proposals` with approximate scores above 0, and return the number of reached entities.

    Args:
        missing_edge_estimates: [entities]: the prior of each tail.
        prior_weight: The factor of that prior.
        accumulator: The row's evidence. Its votes are normalised, `is_reached` is cleared, and the reached entities are
            listed in `active_entities[0]`.
        proposals: [entities]: the output.
        row_features: [1] of ROW_DTYPE, whose field `reached` is written.
    """
    features, is_reached, reached_entities = (
        accumulator.features,
        accumulator.is_reached,
        accumulator.active_entities[0],
    )
    reached_count = 0
    for entity in range(len(proposals)):
        proposals[entity] = prior_weight * missing_edge_estimates[entity] + 1e-10
    # A separate loop, so that the compiler can vectorize the first one.
    for entity in range(len(proposals)):
        reached_entities[reached_count] = entity
        reached_count += is_reached[entity]
    row_features[0].reached = reached_count
    vote_scale, incident_vote_scale = (
        1 / (row_features[0].voter_weight + 0.01),
        1 / (row_features[0].role_voter_weight + 0.1),
    )
    for position in range(reached_count):
        entity = reached_entities[position]
        tail, is_reached[entity] = features[entity], False
        tail.votes *= vote_scale
        tail.role_votes *= incident_vote_scale
        squares = tail.own_confidence_sum + tail.trait_confidence_squares + tail.tail_trait_proposal
        evidence = (
            tail.best_tail_confidence
            + math.sqrt(tail.regression_sum + 0.25 * squares)
            + tail.votes
            + 0.3 * tail.role_votes
            + 0.05 * tail.cosine
            + (tail.walk_1 + tail.walk_2 + tail.walk_3 + tail.walk_4 + tail.walk_5)
        )
        proposals[entity] += evidence * (0.1 + missing_edge_estimates[entity] / (missing_edge_estimates[entity] + 0.3))
    return reached_count


@compile_kernel
def clear_rows(table: np.ndarray, rows: np.ndarray) -> None:
    """Set the given `rows` of the two-dimensional `table` to 0."""
    for row in rows:
        for column in range(table.shape[1]):
            table[row, column] = 0


@compile_kernel
def compare_tails(
    index: KernelGraphIndex,
    head: int,
    head_counts: np.ndarray,
    tail_statistics: RelationDomainStatistics,
    relation_weights: np.ndarray,
    proposals: np.ndarray,
    max_features: int,
    accumulator: FeatureAccumulator,
    candidates: np.ndarray,
    candidate_features: np.ndarray,
) -> None:
    """Compare each candidate with the row's known tails and with the tails of similar heads.

    The first comparison is by neighbor features, and the second by incident relations.

    Args:
        index: The graph.
        head: The row's head.
        head_counts: [entities]: each entity's number of edges as a head of the relation.
        tail_statistics: The statistics of the relation's tails.
        relation_weights: [relations]: the weight of each incident relation.
        proposals: [entities]: the row's proposal scores.
        max_features: The maximum number of neighbor features that are read for one entity.
        accumulator: The row's evidence.
        candidates: [candidates]: entity ids.
        candidate_features: [candidates] of CANDIDATE_DTYPE: the zeroed output.
    """
    first_row, row_relation, first_edge, _, neighbor_feature, _, idf_weight, norm, _ = index
    feature_counts, incident_counts, known_count = (
        accumulator.neighbor_feature_counts,
        accumulator.incident_relation_counts,
        head_counts[head],
    )
    vote_weight, tail_count = (
        incident_counts[1, tail_statistics.relation],
        tail_statistics.incident_relations[tail_statistics.relation].entities + 1,
    )
    for position in range(len(candidates)):
        entity, tail = candidates[position], candidate_features[position]
        tail.proposal, tail.is_head = max(proposals[entity], 0.0), entity == head
        tail.reverse_edge_count = head_counts[entity]
        first = first_edge[first_row[entity]]
        degree = first_edge[first_row[entity + 1]] - first
        sample_count = min(degree, max_features) if known_count else 0
        stride = degree / sample_count
        for sample_index in range(sample_count):
            feature_row = neighbor_feature[first + int(sample_index * stride)]
            hits, member_count = feature_counts[feature_row], tail_statistics.neighbor_feature_head_counts[feature_row]
            tail.traits_with_tails += member_count / (member_count + 3)
            if hits > 0:
                confidence = min(hits / (first_edge[feature_row + 1] - first_edge[feature_row] + 3), 1.0)
                tail_confidence = min(hits / (member_count + 3), 1.0)
                tail.best_tail_trait_confidence = max(tail.best_tail_trait_confidence, confidence)
                tail.tail_trait_confidence_sum += confidence
                tail.best_among_tails = max(tail.best_among_tails, tail_confidence)
                tail.among_tails_sum += tail_confidence
                tail.among_tails_squares += tail_confidence * tail_confidence
                tail.most_typical_trait = max(tail.most_typical_trait, hits / (known_count + 1))
                tail.tail_cosine += hits / known_count * idf_weight[feature_row] / norm[entity]
        total, expected, baseline, shared_weight, min_fraction = 1e-9, 0.0, 0.01, 0.0, 1.0
        for row in range(first_row[entity], first_row[entity + 1]):
            incident_relation = row_relation[row]
            if incident_relation != tail_statistics.relation:
                overall_fraction = tail_statistics.incident_relations[incident_relation].members / tail_count
                fraction = (incident_counts[1, incident_relation] + 0.1 * overall_fraction) / (vote_weight + 0.1)
                total, expected, baseline = (
                    total + relation_weights[incident_relation],
                    expected + relation_weights[incident_relation] * fraction,
                    baseline + relation_weights[incident_relation] * overall_fraction,
                )
                shared_weight, min_fraction = (
                    shared_weight + incident_counts[0, incident_relation],
                    min(min_fraction, fraction),
                )
        tail.role_cosine, tail.rarest_role = expected / total, min_fraction
        tail.role_lift, tail.shared_roles = (expected + 0.01) / baseline, shared_weight / total


@compile_kernel
def compute_endpoint_features(
    index: KernelGraphIndex, statistics: RelationDomainStatistics, entities: np.ndarray, endpoint_features: np.ndarray
) -> None:
    """Compute how well each entity fits one end of a relation, from its other incident relations.

    Args:
        index: The graph.
        statistics: The statistics of that end.
        entities: [n]: entity ids.
        endpoint_features: [n] of ENDPOINT_DTYPE: the output.
    """
    first_row, row_relation, first_edge = index.first_row, index.row_relation, index.first_edge
    for position in range(len(entities)):
        entity, output = entities[position], endpoint_features[position]
        first, last, edge_count = first_row[entity], first_row[entity + 1], statistics.degree[entity]
        output.degree, output.role_count = first_edge[last] - first_edge[first], last - first
        output.edge_count, output.affinity, output.missing = (
            edge_count,
            statistics.affinity[entity],
            statistics.missing_edge_estimates[entity],
        )
        is_member, is_single, max_fraction, min_fraction, fraction_sum, edge_sum, single_sum = (
            edge_count > 0,
            edge_count == 1,
            0.0,
            1.0,
            0.0,
            0.0,
            0.0,
        )
        for row in range(first, last):
            if row_relation[row] != statistics.relation:
                incident_record = statistics.incident_relations[row_relation[row]]
                fraction = (incident_record.members - is_member) / incident_record.entities
                max_fraction, fraction_sum = max(max_fraction, fraction), fraction_sum + fraction
                min_fraction = min(min_fraction, fraction + 0.5 / incident_record.entities)
                edge_sum += (incident_record.edges - edge_count) / incident_record.entities
                single_sum += (incident_record.singles - is_single) / (
                    incident_record.entities - incident_record.members + 1
                )
        other_count = max(last - first - is_member, 1)
        output.best_role, output.worst_role, output.mean_role = max_fraction, min_fraction, fraction_sum / other_count
        output.role_edges, output.role_singles = edge_sum / other_count, single_sum / other_count
