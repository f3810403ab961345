"""Test the groups of edges that imply each other against a set-based oracle, and their use by the split."""

import itertools

import numpy as np
import pytest
from helpers.builders import ROOT, make_graph, make_random_triples

import openworld
from openworld.graph.construction import add_leakage_statistics
from openworld.graph.knowledge_graph import TEST
from openworld.graph.leakage import group_implied_edges

BROADER_RELATION_FILE = ROOT / "tests/files/scores/broader-relation.tsv"
RELATION_COUNT = 12


def make_overlapping_triples(seed):
    """Return random triples, in which each relation may have a partial copy of another, reversed or unchanged."""
    rng = np.random.default_rng(seed)
    triples = make_random_triples(rng, 25, RELATION_COUNT // 2, rng.integers(10, 120))
    for _ in range(4):
        source, target = 2 * rng.integers(RELATION_COUNT // 2, size=2)
        copies = triples[(triples[:, 1] == source) & (rng.random(len(triples)) < rng.choice([0.4, 0.7, 0.9, 1]))]
        copies[:, 1] = target
        triples = np.unique(np.concatenate([triples, copies[:, :: rng.choice([1, -1])]]), axis=0)
    return rng.permutation(triples)


def enumerate_groups(triples, min_fraction):
    """Return the set of groups, the implications, and each edge's highest violated fraction."""
    edges = list(map(tuple, triples.tolist()))
    pairs = [
        {(tail, head) if relation % 2 else (head, tail) for head, other, tail in edges if other == relation & ~1}
        for relation in range(RELATION_COUNT)
    ]
    groups, implications, violations = {edge: {edge} for edge in edges}, [], dict.fromkeys(edges, 0)
    for premise, conclusion in itertools.product(range(0, RELATION_COUNT, 2), range(RELATION_COUNT)):
        count = len(pairs[premise] & pairs[conclusion])
        if premise == conclusion or not count or (fraction := count / len(pairs[premise])) < min_fraction:
            continue
        is_contained = fraction >= 0.8 and count >= min(5, 0.8 * len(pairs[conclusion]))
        if fraction >= 0.5 if conclusion % 2 else is_contained:
            implications.append((premise, conclusion, fraction))
        elif conclusion != premise + 1:
            continue
        for head, tail in pairs[premise]:
            edge = head, premise, tail
            implied_edge = (tail, conclusion - 1, head) if conclusion % 2 else (head, conclusion, tail)
            if implied_edge in groups:
                groups |= dict.fromkeys(merged := groups[edge] | groups[implied_edge], merged)
            else:
                violations[edge] = max(violations[edge], fraction)
    return set(map(frozenset, groups.values())), implications, list(violations.values())


@pytest.mark.parametrize("min_fraction", [0, 0.95])
@pytest.mark.parametrize("seed", range(20))
def test_group_implied_edges_matches_enumeration(seed, min_fraction):
    triples = make_overlapping_triples(seed)
    expected_groups, expected_implications, expected_violations = enumerate_groups(triples, min_fraction)
    labels, implications, violation_fractions = group_implied_edges(triples, RELATION_COUNT, min_fraction)
    assert {frozenset(map(tuple, triples[labels == label].tolist())) for label in labels} == expected_groups
    assert implications == expected_implications
    assert violation_fractions.tolist() == expected_violations


@pytest.mark.parametrize("triples", [[], [(0, 0, 1)], [(0, 0, 0)]])
def test_group_implied_edges_accepts_degenerate_graphs(triples):
    groups = group_implied_edges(np.array(triples, np.int32).reshape(-1, 3), 2)
    assert groups.labels.tolist() == list(range(len(triples)))


@pytest.mark.parametrize("relations", [[], ["treats"]])
def test_split_holds_out_broader_edge_with_narrower_edge_and_reports_pair(relations):
    graph = openworld.split_graph(openworld.read_graph(BROADER_RELATION_FILE), relations=relations)
    assert graph.relations["key"].to_pylist() == ["related_to", "treats"]
    splits = dict(zip(map(tuple, graph.triples.tolist()), graph.split, strict=True))
    split_pairs = [(split, splits[head, 0, tail]) for (head, relation, tail), split in splits.items() if relation == 2]
    assert all(narrower == broader for narrower, broader in split_pairs)
    assert split_pairs.count((TEST, TEST)) > 40
    assert {"relation": "treats", "twin": "related_to", "reversed": False, "share": 0} in graph.notes["leaks"]


def test_supplied_split_reports_leak_through_broader_relation():
    rows = sorted(BROADER_RELATION_FILE.read_text().splitlines(), key=lambda row: "treats" not in row)
    graph = add_leakage_statistics(make_graph(rows[60:], rows[:30], rows[30:60]))
    assert graph.notes["leaks"] == [{"relation": "treats", "twin": "related_to", "reversed": False, "share": 1}]
