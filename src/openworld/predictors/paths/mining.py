"""Mine one relation's path rules, r(h, t) ← body(h, t), from a sample of its edges."""

import math
from typing import NamedTuple

import numpy as np

from openworld.predictors.paths.bidirectional_search import PathSearchBuffer, find_paths
from openworld.predictors.paths.index import IndexedGraph
from openworld.predictors.paths.relation_statistics import RelationDomainStatistics
from openworld.predictors.paths.rule_traversal import COUNTS_DTYPE, PathBuffer, Trie, traverse_rule_bodies
from openworld.predictors.paths.settings import MiningSettings
from openworld.utils.jit import make_record_dtype, to_unstructured

FIRST_ROUND_HEAD_COUNT = 32  # heads; each later round takes twice as many
CONFIDENCE_PSEUDOCOUNT = 5  # added to a denominator, so that a rule seen once is not certain, as in AnyBURL
HEAD_PSEUDOCOUNT = 2

STRENGTH_DTYPE = make_record_dtype(
    np.float32,
    "length support "
    "confidence "  # hits / pairs, over the heads that have the relation
    "overall_confidence "  # an estimate of the same over all heads
    "head_confidence "  # the mean of each head's own confidence
    "new_confidence old_confidence "  # for an end that is not yet a tail of the relation, and for one that is
    "slope "  # of a hit on its end's fraction of the path weight, by least squares
    "return_slope "  # the same, on the probability that a walk from the end returns to the head
    "reliability",  # how much of a head's path weight ends in hits
)


class PathRules(NamedTuple):
    """These are rule bodies as sorted codes, each with its COUNTS_DTYPE record over a sample of heads."""

    codes: np.ndarray
    counts: np.ndarray
    # [3]: the fractions of the relation's edges whose ends a path of 1, 2 or 3 steps also joins.
    connected_fractions: np.ndarray


def mine_rules(
    graph: IndexedGraph,
    head_statistics: RelationDomainStatistics,
    tail_statistics: RelationDomainStatistics,
    pairs: np.ndarray,
    settings: MiningSettings,
    search_buffer: PathSearchBuffer,
    path_buffer: PathBuffer,
) -> PathRules:
    """Find, count and select the path rules of one relation.

    Args:
        graph: The graph.
        head_statistics: The statistics of the relation's heads.
        tail_statistics: The statistics of its tails.
        pairs: [edges, 2]: the sampled edges between whose ends bodies are searched for.
        settings: The limits of mining.
        search_buffer: The working memory of that search.
        path_buffer: The working memory of counting.
    """
    rows = np.random.default_rng(0).permutation(graph.get_relation_rows(head_statistics.relation))
    codes, connected_fractions = _find_rule_bodies(graph, head_statistics.relation, pairs, settings, search_buffer)
    counts, traversed_head_counts = np.zeros(len(codes), COUNTS_DTYPE), np.zeros(len(codes))
    starts = graph.row_heads[rows[: settings.heads]]
    # A body is counted until it has `paths_counted` paths, so that rare bodies get more heads.
    active_bodies, processed_count = np.arange(len(codes)), 0
    while processed_count < len(starts) and len(active_bodies):
        chunk = starts[processed_count : 2 * processed_count + FIRST_ROUND_HEAD_COUNT]
        trie = Trie.from_codes(codes[active_bodies], graph.relation_count)
        chunk_counts = np.zeros(len(trie.codes), COUNTS_DTYPE)
        traverse_rule_bodies(
            graph.index,
            trie,
            chunk,
            head_statistics.row,
            tail_statistics.degree,
            settings.width,
            settings.frontier,
            path_buffer,
            chunk_counts,
        )
        to_unstructured(counts)[active_bodies] += to_unstructured(chunk_counts)[
            trie.codes.searchsorted(codes[active_bodies])
        ]
        traversed_head_counts[active_bodies] = processed_count = processed_count + len(chunk)
        active_bodies = np.flatnonzero(counts["paths"] < settings.paths_counted)

    # Rules are selected by their utility per path, until the paths of a mean head reach `paths_followed`.
    utilities = counts["hit_shares"] ** 2 / (counts["squared_shares"] + 1) / (counts["paths"] + 4 * counts["heads"] + 1)
    order = np.argsort(-utilities)
    within_budget = (counts["paths"] / traversed_head_counts)[order].cumsum() <= settings.paths_followed
    selected_indices = np.sort(order[within_budget & (utilities[order] > 0)])
    return PathRules(codes[selected_indices], counts[selected_indices], connected_fractions)


def _find_rule_bodies(
    graph: IndexedGraph, relation: int, pairs: np.ndarray, settings: MiningSettings, search_buffer: PathSearchBuffer
) -> tuple[np.ndarray, np.ndarray]:
    base = graph.relation_count + 1
    max_length = min(settings.length, int(math.log(2**63 / settings.edges, base + 1)))  # keys must fit 64 bits
    matches = search_buffer.matches[
        : find_paths(graph.index, pairs, base, max_length, settings.search_width, search_buffer)
    ]
    keys, inverse_indices = np.unique(matches["key"], return_inverse=True)
    codes, pair = np.divmod(keys, max(1, len(pairs)))
    weights = np.bincount(inverse_indices, matches["weight"]).clip(max=1) * (codes != relation + 1)
    stops = codes.searchsorted([min(base**steps, 2**63 - 1) for steps in (1, 2, 3)])
    connected_counts = [np.count_nonzero(np.bincount(pair[:stop], weights[:stop])) for stop in stops]
    # The best bodies join many pairs, by paths that avoid hubs.
    first = np.flatnonzero(np.diff(codes, prepend=0))
    body_scores = np.add.reduceat(weights**0.5, first)
    best_indices = np.sort(np.argsort(-body_scores)[: min(settings.bodies, np.count_nonzero(body_scores))])
    return codes[first[best_indices]], np.array(connected_counts) / (len(pairs) + 1)


def compute_rule_strengths(rules: PathRules, trie: Trie, head_statistics: RelationDomainStatistics) -> np.ndarray:
    """Return a STRENGTH_DTYPE record for each node of `trie`. A prefix that is not in `rules` has a support of 0."""
    counts, base = rules.counts, len(head_statistics.incident_relations) + 1
    length, first = np.ones(len(counts)), rules.codes
    while (is_longer := first >= base).any():
        length, first = length + is_longer, np.where(is_longer, first // base, first)
    first_relation_counts = head_statistics.incident_relations[first - 1]
    strengths = np.zeros(len(counts), STRENGTH_DTYPE)
    strengths["length"], strengths["support"] = length, counts["hits"]
    strengths["confidence"] = confidence = counts["hits"] / (counts["pairs"] + CONFIDENCE_PSEUDOCOUNT)
    all_pairs = counts["pairs"] * first_relation_counts["entities"] / first_relation_counts["members"]
    strengths["overall_confidence"] = counts["hits"] / (all_pairs + CONFIDENCE_PSEUDOCOUNT)
    strengths["head_confidence"] = counts["hit_rates"] / (counts["heads"] + HEAD_PSEUDOCOUNT)
    strengths["new_confidence"] = (counts["new_hits"] + 2 * confidence) / (counts["new_pairs"] + 3)
    old_hits, old_pairs = counts["hits"] - counts["new_hits"], counts["pairs"] - counts["new_pairs"]
    strengths["old_confidence"] = (old_hits + 2 * confidence) / (old_pairs + 3)
    strengths["reliability"] = counts["hit_shares"] / (counts["heads"] + HEAD_PSEUDOCOUNT)
    strengths["slope"] = strengths["reliability"] * counts["heads"] / counts["squared_shares"]
    strengths["return_slope"] = counts["hit_returns"] / (counts["squared_returns"] * (1 + 1 / counts["hits"]) + 1e-12)
    table = np.zeros(len(trie.codes), STRENGTH_DTYPE)
    table[trie.codes.searchsorted(rules.codes)] = strengths
    return table
