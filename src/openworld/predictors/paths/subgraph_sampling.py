"""Sample small subgraphs of a large graph, so that pretraining covers many sizes, densities and relation sets."""

import numpy as np
from scipy import sparse

from openworld.graph.adjacency import Adjacency
from openworld.predictors.paths.training_data import get_forward_triples

TRIPLE_COUNT_RANGE = 600, 24_000  # the range of a subgraph's size
COMPOSITION_DRAWS = 6


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_subgraph(edges: Adjacency, rng: np.random.Generator) -> Adjacency:
    """Return a snowball sample of `edges`, in which `rng` may drop edges, and drop, copy or compose relations."""
    triples = get_forward_triples(edges)
    if rng.random() < 0.4:
        relation_mask = rng.random(edges.relation_count) < rng.uniform(0.1, 0.7)
        relation_mask[rng.choice(triples[:, 1])] = True
        triples = triples[relation_mask[triples[:, 1]]]
    if rng.random() < 0.5:
        triples = rng.permutation(triples)[: int(rng.uniform(0.4, 1) * len(triples)) + 1]
    triples = _sample_snowball(triples, edges.entity_count, _sample_log_uniform(rng, *TRIPLE_COUNT_RANGE), rng)
    if rng.random() < 0.4:
        triples = _add_duplicate_relations(triples, edges.relation_count, rng)
    if rng.random() < 0.4:
        triples = add_composed_relations(triples, edges.entity_count, rng)
    entities, ends = np.unique(triples[:, ::2], return_inverse=True)
    relations, relation_indices = np.unique(triples[:, 1], return_inverse=True)
    reindexed = np.column_stack([ends[:, 0], 2 * relation_indices, ends[:, 1]])
    return Adjacency.from_triples(reindexed, len(entities), 2 * len(relations))


def _sample_snowball(triples: np.ndarray, entity_count: int, size: float, rng: np.random.Generator) -> np.ndarray:
    """Grow a set of entities along edges until it induces `size` triples, and return those."""
    heads, tails = np.concatenate([triples[:, ::2], triples[:, ::-2]]).T
    # Roots come from rare relations as well as from common ones, and a hub adds only a few of its neighbours.
    root_weights = np.bincount(triples[:, 1])[triples[:, 1]] ** -rng.random()
    roots = rng.choice(
        len(triples), 1 + int(size * _sample_log_uniform(rng, 0.001, 0.03)), p=root_weights / root_weights.sum()
    )
    expansion_probabilities = (_sample_log_uniform(rng, 2, 30) / np.bincount(heads)[heads]).clip(max=1)
    join_times = np.full(entity_count, np.inf)  # when each entity joins
    join_times[triples[roots, ::2]] = 0
    for hop in range(12):
        is_member = np.isfinite(join_times)
        if is_member[triples[:, ::2]].all(axis=1).sum() >= size:
            break
        reached = tails[is_member[heads] & ~is_member[tails] & (rng.random(len(heads)) < expansion_probabilities)]
        join_times[reached] = hop + rng.random(len(reached))
    times = join_times[triples[:, ::2]].max(axis=1)
    return triples[times.argsort()[: min(int(size), np.isfinite(times).sum())]]


def _add_duplicate_relations(triples: np.ndarray, relation_count: int, rng: np.random.Generator) -> np.ndarray:
    """Add partial duplicates of random relations, like the overlapping relations of a graph with several sources."""
    keep_probabilities, copy_probabilities = rng.uniform(0.3, 1, (2, relation_count))
    is_duplicated = (rng.random(relation_count) < rng.uniform(0.1, 0.8))[triples[:, 1]]
    copies = triples[is_duplicated & (rng.random(len(triples)) < copy_probabilities[triples[:, 1]])]
    copies[:, 1] = relation_count + 2 * rng.integers(relation_count // 2, size=relation_count)[copies[:, 1]]
    return np.concatenate(
        [triples[~is_duplicated | (rng.random(len(triples)) < keep_probabilities[triples[:, 1]])], copies]
    )


def add_composed_relations(triples: np.ndarray, entity_count: int, rng: np.random.Generator) -> np.ndarray:
    """Add relations that are exact compositions of two others, as `grandparent` is of `parent` and `parent`.

    Benchmarks have few such rules, so without these examples the network underrates the edges that they imply.
    """
    directed = np.concatenate([triples, triples[:, ::-1] + [0, 1, 0]])

    def build_matrix(relation: int) -> sparse.csr_array:
        heads, _, tails = directed[directed[:, 1] == relation].T
        return sparse.csr_array((np.ones(len(heads), bool), (heads, tails)), shape=(entity_count, entity_count))

    parts = [triples]
    for _, first_relation, middle in rng.choice(directed, COMPOSITION_DRAWS):
        second_relation = rng.choice(directed[directed[:, 0] == middle, 1])
        heads, tails = (build_matrix(first_relation) @ build_matrix(second_relation)).nonzero()
        composed = np.column_stack([heads, np.full_like(heads, triples[:, 1].max() + 2 * len(parts)), tails])
        # A composition through a hub would outnumber the real edges.
        if len(composed) < len(triples) / 4:
            parts.append(composed[heads != tails])
    return np.concatenate(parts)
