"""Replaces 1% of a graph's edges by wrong ones of the right types, and measures how well `doubts` finds them.

python benchmarks/doubts.py codex-s [SEED]

A wrong edge is a true one with its head or its tail replaced by an entity that the relation has on that side: either
any of those alike, or by how many edges they have there. The baseline ranks an edge by the popularity of its two ends
under that relation, without the edge itself.
"""

import sys
import time

import numpy as np
from scipy.stats import rankdata

import openworld
from openworld.datasets.loading import read_facts

SHARE = 0.01


def corrupt_triples(triples, rng, *, by_popularity):
    """The triples, and flags for the wrong ones."""
    true, triples = set(map(tuple, triples.tolist())), triples.copy()
    wrong = np.zeros(len(triples), bool)
    for row in rng.permutation(len(triples)):
        side, edge = rng.choice([0, 2]), triples[row].copy()
        others = triples[triples[:, 1] == edge[1], side]
        for edge[side] in rng.choice(others if by_popularity else np.unique(others), 20):
            if tuple(edge.tolist()) not in true and edge[0] != edge[2]:
                triples[row], wrong[row] = edge, True
                true.add(tuple(edge.tolist()))
                break
        if wrong.sum() >= SHARE * len(triples):
            return triples, wrong
    raise ValueError("The graph leaves no room for wrong edges.")


def score_popularity(triples):
    counts = []
    for columns in ([0, 1], [1, 2]):
        _, inverse_indices, sizes = np.unique(triples[:, columns], axis=0, return_inverse=True, return_counts=True)
        counts.append(sizes[inverse_indices] - 0.5)
    return counts[0] * counts[1] / np.bincount(triples[:, 1])[triples[:, 1]]


def compute_auc(support, wrong):
    """Return the probability that a wrong edge has less support than a true one."""
    ranks = rankdata(-support)[wrong]
    return (ranks.mean() - (wrong.sum() + 1) / 2) / (~wrong).sum()


if __name__ == "__main__":
    graph = read_facts(sys.argv[1].split(",") if "," in sys.argv[1] else sys.argv[1])
    for by_popularity in (False, True):
        rng = np.random.default_rng(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
        triples, wrong = corrupt_triples(graph.triples, rng, by_popularity=by_popularity)
        facts = [tuple(map(str, triple)) for triple in triples.tolist()]
        started = time.process_time()
        listed = openworld.from_graph(facts).doubts(len(facts))
        index_by_edge = {
            edge: index
            for index, edge in enumerate(zip(listed.head_key, listed.relation_key, listed.tail_key, strict=True))
        }
        print(
            f"Drawn {'by popularity' if by_popularity else 'uniformly'}: {wrong.sum()} wrong of {len(facts):,}. "
            f"AUC {compute_auc(np.array([index_by_edge[fact] for fact in facts]), wrong):.3f}, by popularity "
            f"{compute_auc(score_popularity(triples), wrong):.3f}. {time.process_time() - started:.0f} CPU seconds."
        )
