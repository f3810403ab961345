"""Name the features of an edge r(h, t). Each is at least 0, and the network reads its logarithm.

In the field names, a `trait` is a neighbor feature, which is a (relation, constant) pair, and a `role` is an incident
relation.
"""

import numpy as np

from openworld.utils.jit import make_record_dtype

# Accumulated for every entity that some path, neighbour or walk reaches.
_ACCUMULATED_FIELDS = """
    best_confidence second_confidence third_confidence confidence_sum rule_count best_support
    best_of_one_step best_of_two_steps best_of_three_steps best_of_more_steps
    best_overall_confidence best_head_confidence best_tail_confidence tail_confidence_sum
    best_own_confidence own_confidence_sum best_regression regression_sum share_sum weighted_confidence_sum
    best_return return_sum
    best_trait_confidence trait_confidence_sum trait_confidence_squares best_overall_trait_confidence
    same_relation_confidence_sum
    cosine votes near_votes best_voter tail_trait_proposal role_votes
    walk_1 walk_2 walk_3 walk_4 walk_5
"""
# These describe the entity at one end, as a head or as a tail of the relation.
_ENDPOINT_FIELDS = (
    "degree role_count edge_count affinity missing best_role mean_role worst_role role_edges role_singles"
)
# Computed for the candidates only.
_CANDIDATE_FIELDS = """
    proposal is_head reverse_edge_count
    best_tail_trait_confidence tail_trait_confidence_sum most_typical_trait tail_cosine
    best_among_tails among_tails_sum among_tails_squares traits_with_tails
    role_cosine rarest_role role_lift shared_roles
"""
_ROW_FIELDS = """
    reached voter_weight traits_with_voters
    relation_edges tails_per_head heads_per_tail self_loop_share relation_rules best_rule mean_degree
    joined_by_one_step joined_by_two_steps joined_by_three_steps single_heads single_tails tail_concentration
    role_voter_weight
"""

ACCUMULATED_DTYPE = make_record_dtype(np.float32, _ACCUMULATED_FIELDS)
ENDPOINT_DTYPE = make_record_dtype(np.float32, _ENDPOINT_FIELDS)
CANDIDATE_DTYPE = make_record_dtype(np.float32, _CANDIDATE_FIELDS)
ROW_DTYPE = make_record_dtype(np.float32, _ROW_FIELDS)

PAIR_FEATURES = (
    *_ACCUMULATED_FIELDS.split(),
    *_CANDIDATE_FIELDS.split(),
    *(f"tail_{name}" for name in _ENDPOINT_FIELDS.split()),
)
ROW_FEATURES = (*_ROW_FIELDS.split(), *(f"head_{name}" for name in _ENDPOINT_FIELDS.split()))
