"""Define the kernels that accumulate the rule, neighbor and walk features of one (head, relation) row."""

from typing import NamedTuple

import numpy as np

from openworld.predictors.paths.features import ACCUMULATED_DTYPE
from openworld.predictors.paths.index import KernelGraphIndex
from openworld.predictors.paths.rule_traversal import PathBuffer
from openworld.utils.jit import compile_kernel

# Limits for one row. A longer list is sampled evenly.
MAX_MEMBERS = 96  # entities with one neighbor feature
MAX_TAILS = 24  # tails of one such entity
MAX_VOTES_PER_NEIGHBOR_FEATURE = 384
MAX_NEIGHBORS = 64
MAX_KNOWN_TAILS = 128
MAX_TAIL_NEIGHBOR_FEATURES = 64  # that propose their other members
WALK_STEPS = 5
MIN_FLOW = 2.47e-4  # a walk stops where less than this would pass along each edge


class FeatureAccumulator(NamedTuple):
    """The accumulator holds one row's evidence and scratch buffers. It is zeroed after each row."""

    features: np.ndarray  # [entities] of ACCUMULATED_DTYPE
    is_reached: np.ndarray  # [entities]
    scratch_values: np.ndarray  # [2, entities]
    active_entities: np.ndarray  # [2, entities]: the entities whose scratch values are not zero
    neighbor_feature_counts: np.ndarray  # [rows]: how many of the known tails have a neighbor feature
    active_neighbor_features: np.ndarray
    incident_relation_counts: np.ndarray  # [2, relations]: for the head, and for the tails of similar heads

    @classmethod
    def allocate(cls, entity_count: int, relation_count: int, row_count: int, max_features: int) -> FeatureAccumulator:
        """Return a zeroed accumulator for a graph of these sizes and `max_features` neighbor features per entity."""
        return cls(
            np.zeros(entity_count, ACCUMULATED_DTYPE),
            np.zeros(entity_count, np.bool_),
            np.zeros((2, entity_count), np.float32),
            np.zeros((2, entity_count + 1), np.int32),
            np.zeros(row_count, np.float32),
            np.zeros(MAX_KNOWN_TAILS * max_features, np.int32),
            np.zeros((2, relation_count), np.float32),
        )


@compile_kernel
def accumulate_rule_features(
    path_buffer: PathBuffer,
    firing_count: int,
    strengths: np.ndarray,
    tail_counts: np.ndarray,
    accumulator: FeatureAccumulator,
) -> None:
    """Add the strength of each fired rule to the features of the entities that it reaches.

    Args:
        path_buffer: The paths from the row's head.
        firing_count: The number of firings in `path_buffer`.
        strengths: [nodes] of STRENGTH_DTYPE.
        tail_counts: [entities]: each entity's number of edges as a tail of the relation.
        accumulator: The output.
    """
    firings, ends, features, is_reached = (
        path_buffer.firings,
        path_buffer.ends,
        accumulator.features,
        accumulator.is_reached,
    )
    for position in range(1, firing_count):
        firing = firings[position]
        rule, last_end = strengths[firing.node], firings[position + 1].first_end
        if rule.support == 0:
            continue
        confidence, length, scale = rule.confidence, rule.length, np.float32(1) / firing.weight
        local_confidence = np.float32((firing.hits + 2 * rule.head_confidence) / (last_end - firing.first_end + 2))
        for end in range(firing.first_end, last_end):
            entity, weight = ends[end].entity, ends[end].weight
            is_reached[entity] = True
            tail, fraction = features[entity], weight * scale
            if confidence > tail.third_confidence:
                tail.third_confidence = min(confidence, tail.second_confidence)
                tail.second_confidence = max(tail.second_confidence, min(confidence, tail.best_confidence))
            if confidence >= tail.best_confidence:
                is_tied = confidence == tail.best_confidence
                tail.best_support = max(tail.best_support, rule.support) if is_tied else rule.support
                tail.best_confidence = confidence
            if length == 3:
                tail.best_of_three_steps = max(tail.best_of_three_steps, confidence)
            elif length == 2:
                tail.best_of_two_steps = max(tail.best_of_two_steps, confidence)
            elif length == 1:
                tail.best_of_one_step = max(tail.best_of_one_step, confidence)
            else:
                tail.best_of_more_steps = max(tail.best_of_more_steps, confidence)
            tail_confidence = rule.old_confidence if tail_counts[entity] else rule.new_confidence
            tail.best_overall_confidence = max(tail.best_overall_confidence, rule.overall_confidence)
            tail.best_head_confidence = max(tail.best_head_confidence, rule.head_confidence)
            tail.best_tail_confidence = max(tail.best_tail_confidence, tail_confidence)
            tail.best_own_confidence = max(tail.best_own_confidence, local_confidence)
            tail.best_regression = max(tail.best_regression, rule.slope * fraction)
            return_score = rule.return_slope * ends[end].back
            tail.best_return = max(tail.best_return, return_score)
            tail.return_sum += return_score * return_score
            tail.rule_count += np.float32(1)
            tail.confidence_sum += confidence
            tail.tail_confidence_sum += tail_confidence * tail_confidence
            tail.own_confidence_sum += local_confidence * local_confidence
            tail.regression_sum += rule.slope * fraction * rule.slope * fraction
            tail.share_sum += rule.reliability * fraction
            tail.weighted_confidence_sum += confidence * weight


@compile_kernel
def accumulate_neighbor_votes(
    index: KernelGraphIndex,
    head: int,
    head_rows: np.ndarray,
    max_features: int,
    accumulator: FeatureAccumulator,
    row_features: np.ndarray,
) -> None:
    """Add the rules with a constant, r(x, t) ← s(x, c), and the votes of the entities most similar to `head`.

    Similarity is the cosine of weighted neighbor features.

    Args:
        index: The graph.
        head: The row's head.
        head_rows: [entities]: the adjacency row of each entity's edges of the relation, or −1.
        max_features: The maximum number of neighbor features of `head` that are read.
        accumulator: The output for each tail.
        row_features: [1] of ROW_DTYPE: the output for the row.
    """
    first_row, _, first_edge, tails, neighbor_feature, _, idf_weight, norm, _ = index
    features, is_reached, scratch_values, active_entities, _, _, _ = accumulator
    first, head_row = first_edge[first_row[head]], head_rows[head]
    degree = first_edge[first_row[head + 1]] - first
    sample_count, neighbor_count = min(degree, max_features), 0
    for position in range(sample_count):
        edge = first + position * degree // sample_count
        feature_row = neighbor_feature[edge]
        size = first_edge[feature_row + 1] - first_edge[feature_row]
        member_count, examined_count, voter_count, vote_count, voted_count = min(size, MAX_MEMBERS), 0, 0, 0, 0
        member_stride = size / member_count
        for member in range(member_count):
            neighbor = tails[first_edge[feature_row] + int(member * member_stride)]
            if neighbor == head:
                continue
            if scratch_values[0, neighbor] == 0:
                active_entities[0, neighbor_count] = neighbor
                neighbor_count += 1
            scratch_values[0, neighbor] += idf_weight[feature_row] * degree / sample_count
            if vote_count > MAX_VOTES_PER_NEIGHBOR_FEATURE:
                continue
            examined_count += 1
            neighbor_row = head_rows[neighbor]
            if neighbor_row < 0:
                continue
            tail_count = first_edge[neighbor_row + 1] - first_edge[neighbor_row]
            sampled_tail_count = min(tail_count, MAX_TAILS)
            voter_count, vote_count, stride = (
                voter_count + 1,
                vote_count + sampled_tail_count,
                tail_count / sampled_tail_count,
            )
            for vote in range(sampled_tail_count):
                entity = tails[first_edge[neighbor_row] + int((vote + member / member_count) * stride)]
                if scratch_values[1, entity] == 0:
                    active_entities[1, voted_count] = entity
                    voted_count += 1
                scratch_values[1, entity] += 1
        row_features[0].traits_with_voters += voter_count / (voter_count + 3)
        same_relation = head_row >= 0 and first_edge[head_row] <= edge < first_edge[head_row + 1]
        for vote in range(voted_count):
            entity = active_entities[1, vote]
            tail, hits = features[entity], scratch_values[1, entity]
            scratch_values[1, entity], is_reached[entity] = 0, True
            confidence = hits / (voter_count + 3)
            tail.best_trait_confidence = max(tail.best_trait_confidence, confidence)
            tail.best_overall_trait_confidence = max(tail.best_overall_trait_confidence, hits / (examined_count + 3))
            tail.trait_confidence_sum += confidence
            tail.trait_confidence_squares += confidence * confidence
            tail.same_relation_confidence_sum += confidence * same_relation

    voter_count, max_cosine = 0, 0.0
    for position in range(neighbor_count):
        neighbor = active_entities[0, position]
        features[neighbor].cosine = cosine = scratch_values[0, neighbor] / (norm[head] * norm[neighbor])
        scratch_values[0, neighbor], is_reached[neighbor] = 0, True
        if head_rows[neighbor] >= 0:
            active_entities[0, voter_count] = neighbor
            voter_count, max_cosine = voter_count + 1, max(max_cosine, cosine)
    # Raise `threshold` until at most `MAX_NEIGHBORS` similarities exceed it.
    # Unlike top-k, this keeps or drops ties together.
    threshold, above_count = 0.0, voter_count
    while above_count > MAX_NEIGHBORS and threshold < 0.9 * max_cosine:
        threshold, above_count = threshold + 0.1213 * max_cosine, 0
        for position in range(voter_count):
            above_count += features[active_entities[0, position]].cosine > threshold
    remaining_capacity = 2 * MAX_NEIGHBORS
    for position in range(voter_count):
        cosine, neighbor_row = features[active_entities[0, position]].cosine, head_rows[active_entities[0, position]]
        if cosine <= threshold or remaining_capacity == 0:
            continue
        remaining_capacity -= 1
        row_features[0].voter_weight += cosine * cosine
        relative_similarity = cosine / max_cosine
        relative_similarity *= relative_similarity * relative_similarity
        tail_count = first_edge[neighbor_row + 1] - first_edge[neighbor_row]
        sampled_tail_count = min(tail_count, 4 * MAX_TAILS)
        for vote in range(sampled_tail_count):
            entity = tails[first_edge[neighbor_row] + vote * tail_count // sampled_tail_count]
            tail, is_reached[entity] = features[entity], True
            tail.votes += cosine * cosine
            tail.near_votes += relative_similarity * relative_similarity
            tail.best_voter = max(tail.best_voter, cosine)


@compile_kernel
def accumulate_tail_neighbor_features(
    index: KernelGraphIndex, head_row: int, max_features: int, accumulator: FeatureAccumulator
) -> int:
    """Count the neighbor features of the known tails, for rules r(h, y) ← s(y, c). Return how many are distinct.

    Args:
        index: The graph.
        head_row: The adjacency row that holds the known tails.
        max_features: The maximum number of neighbor features that are read for one tail.
        accumulator: The output.
    """
    first_row, _, first_edge, tails, neighbor_feature, _, _, _, _ = index
    features, is_reached, _, _, feature_counts, active_features, _ = accumulator
    size = first_edge[head_row + 1] - first_edge[head_row]
    known_count, feature_count = min(size, MAX_KNOWN_TAILS), 0
    for position in range(known_count):
        entity = tails[first_edge[head_row] + position * size // known_count]
        first = first_edge[first_row[entity]]
        degree = first_edge[first_row[entity + 1]] - first
        sample_count = min(degree, max_features)
        stride = degree / sample_count
        for sample_index in range(sample_count):
            feature_row = neighbor_feature[first + int(sample_index * stride)]
            if feature_row != head_row:
                if feature_counts[feature_row] == 0:
                    active_features[feature_count] = feature_row
                    feature_count += 1
                feature_counts[feature_row] += size / known_count
    threshold, above_count = 0.00713, feature_count
    while above_count > MAX_TAIL_NEIGHBOR_FEATURES and threshold < 0.5:
        threshold, above_count = threshold * 1.5, 0
        for position in range(feature_count):
            feature_row = active_features[position]
            above_count += feature_counts[feature_row] > threshold * (
                first_edge[feature_row + 1] - first_edge[feature_row] + 3
            )
    for position in range(feature_count):
        feature_row = active_features[position]
        size = first_edge[feature_row + 1] - first_edge[feature_row]
        confidence = min(feature_counts[feature_row] / (size + 3), 1.0)
        if confidence > threshold:
            member_count = min(size, MAX_MEMBERS)
            for member in range(member_count):
                entity = tails[first_edge[feature_row] + member * size // member_count]
                is_reached[entity] = True
                features[entity].tail_trait_proposal += confidence * confidence
    return feature_count


@compile_kernel
def accumulate_incident_relation_votes(
    index: KernelGraphIndex,
    head: int,
    relation: int,
    pairs: np.ndarray,
    relation_weights: np.ndarray,
    accumulator: FeatureAccumulator,
    row_features: np.ndarray,
) -> None:
    """Count the tails of sampled edges and their incident relations, weighted by their heads' similarity to `head`.

    Args:
        index: The graph.
        head: The row's head. Heads are compared by their incident relations.
        relation: The row's relation, which is left out of that comparison.
        pairs: [pairs, 2]: the heads and tails of sampled edges of `relation`.
        relation_weights: [relations]: the weight of each incident relation.
        accumulator: The output for each tail.
        row_features: [1] of ROW_DTYPE: the output for the row.
    """
    first_row, row_relation, counts = index.first_row, index.row_relation, accumulator.incident_relation_counts
    head_weight = 1e-9
    for row_index in range(first_row[head], first_row[head + 1]):
        incident_relation = row_relation[row_index]
        counts[0, incident_relation] = relation_weights[incident_relation] * (incident_relation != relation)
        head_weight += counts[0, incident_relation]
    for pair in range(len(pairs)):
        other_head, tail = pairs[pair, 0], pairs[pair, 1]
        shared_weight, other_weight = 0.0, 1e-9 - relation_weights[relation]
        for row_index in range(first_row[other_head], first_row[other_head + 1]):
            shared_weight += counts[0, row_relation[row_index]]
            other_weight += relation_weights[row_relation[row_index]]
        if shared_weight > 0:
            weight = (shared_weight * shared_weight / (head_weight * other_weight)) ** 2
            row_features[0].role_voter_weight += weight
            accumulator.features[tail].role_votes += weight
            accumulator.is_reached[tail] = True
            for row_index in range(first_row[tail], first_row[tail + 1]):
                counts[1, row_relation[row_index]] += weight


@compile_kernel
def accumulate_walk_features(index: KernelGraphIndex, head: int, accumulator: FeatureAccumulator) -> None:
    """Write to `accumulator` the distribution of a random walk from `head` after each step, over all relations."""
    first_row, _, first_edge, tails, _, _, _, _, _ = index
    features, is_reached, scratch_values, active_entities, _, _, _ = accumulator
    scratch_values[0, head], active_entities[0, 0], active_count = 1, head, 1
    for step in range(WALK_STEPS + 1):
        current_buffer, next_buffer, next_count = step & 1, ~step & 1, 0
        for position in range(active_count):
            entity = active_entities[current_buffer, position]
            mass, tail = scratch_values[current_buffer, entity], features[entity]
            scratch_values[current_buffer, entity], is_reached[entity] = 0, True
            if step == 1:
                tail.walk_1 = mass
            elif step == 2:
                tail.walk_2 = mass
            elif step == 3:
                tail.walk_3 = mass
            elif step == 4:
                tail.walk_4 = mass
            elif step == 5:
                tail.walk_5 = mass
            first, last = first_edge[first_row[entity]], first_edge[first_row[entity + 1]]
            if step < WALK_STEPS and mass >= MIN_FLOW * (last - first):
                flow = mass / (last - first)
                for edge in range(first, last):
                    if scratch_values[next_buffer, tails[edge]] == 0:
                        active_entities[next_buffer, next_count] = tails[edge]
                        next_count += 1
                    scratch_values[next_buffer, tails[edge]] += flow
        active_count = next_count
