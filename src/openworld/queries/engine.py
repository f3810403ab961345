"""Computes the exact answers to any formula, for many queries at once."""

from collections.abc import Iterator

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Formula, collect_atoms
from openworld.queries import kernels
from openworld.queries.budget import charge_steps, get_remaining_steps
from openworld.queries.program import compile_formula
from openworld.queries.query_set import QuerySet
from openworld.queries.ragged import Ragged

WORDS_PER_CHUNK = 2**18


def _count_words(graph: Adjacency) -> int:
    return -(-graph.entity_count // 64)


def iter_chunks(count: int, graph: Adjacency, levels: int = 1) -> Iterator[np.ndarray]:
    """Yield chunks of `count` query indices, each small enough that its bit sets on `graph` take a few megabytes."""
    size = max(1, WORDS_PER_CHUNK // (_count_words(graph) * levels))
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _execute(formula: Formula, queries: QuerySet, graph: Adjacency, missing: np.ndarray, levels: int) -> np.ndarray:
    answers = np.zeros((len(queries), levels, _count_words(graph)), np.uint64)
    # A part of the queries' formula may leave their last anchors unused, and its variables then take those registers.
    used = queries.anchors[:, : formula.anchor_count]
    anchors, relations = (np.ascontiguousarray(ids, np.int32) for ids in (used, queries.relations))
    charge_steps(
        kernels.execute(compile_formula(formula), graph, missing, anchors, relations, answers, get_remaining_steps())
    )
    return answers


def compute_answer_sets(queries: QuerySet, graph: Adjacency, formula: Formula | None = None) -> np.ndarray:
    """Return bit sets [queries, words] of the answers on `graph`. `formula` replaces that of `queries`."""
    return _execute(formula or queries.formula, queries, graph, np.zeros(0, np.uint8), levels=1)[:, 0]


def compute_dense_answers(queries: QuerySet, graph: Adjacency, formula: Formula | None = None) -> np.ndarray:
    """Return the result of `compute_answer_sets` as a boolean mask [queries, entities]."""
    packed = compute_answer_sets(queries, graph, formula).astype("<u8").view(np.uint8)
    return np.unpackbits(packed, axis=1, count=graph.entity_count, bitorder="little").view(bool)


def count_members(sets: np.ndarray) -> np.ndarray:
    """Return the number of members of each bit set in `sets` [sets, words]."""
    return np.bitwise_count(sets).sum(axis=1, dtype=np.int64)


def to_member_lists(sets: np.ndarray, limit: int | None = None, rng: np.random.Generator | None = None) -> Ragged:
    """Return each of `sets` as a sorted list. A set larger than `limit` is sampled uniformly with `rng`."""
    counts = count_members(sets)
    sample_sizes = counts if limit is None else np.minimum(counts, limit)
    values = np.empty(sample_sizes.sum(), np.int32)
    kernels.list_members(np.ascontiguousarray(sets), counts, sample_sizes, rng or np.random.default_rng(0), values)
    return Ragged.from_lengths(sample_sizes, values)


def compute_exact_answers(queries: QuerySet, graph: Adjacency) -> Ragged:
    """Return the sorted answers of each of `queries` on `graph`."""
    parts = [
        to_member_lists(compute_answer_sets(queries.select_rows(rows), graph))
        for rows in iter_chunks(len(queries), graph)
    ]
    return Ragged.concatenate(parts)


def mark_missing_edges(observed: Adjacency, unobserved: Adjacency) -> np.ndarray:
    """Return a mask over the edges of `unobserved`, with 1 for each edge that is not in `observed`."""
    return np.isin(unobserved.get_edge_keys(), observed.get_edge_keys(), assume_unique=True, invert=True).astype(
        np.uint8
    )


def count_min_missing_edges(
    queries: QuerySet, answers: Ragged, graph: Adjacency, missing: np.ndarray, levels: int | None = None
) -> Ragged:
    """Return, for each of `answers`, the minimum number of positive atoms on `missing` edges over its groundings.

    With `levels`, counting stops there, and a negated part is read without its proofs that need as many.
    """
    levels = levels or len(collect_atoms(queries.formula.body)) + 1
    parts = []
    for rows in iter_chunks(len(queries), graph, levels):
        sets, chunk_answers = (
            _execute(queries.formula, queries.select_rows(rows), graph, missing, levels),
            answers.select_rows(rows),
        )
        level_bits = (
            sets[chunk_answers.rows, :, chunk_answers.values >> 6]
            >> (chunk_answers.values[:, None] & 63).astype(np.uint64)
            & 1
        )
        parts.append(Ragged(chunk_answers.offsets, levels - level_bits.sum(axis=1, dtype=np.int32)))
    return Ragged.concatenate(parts)
