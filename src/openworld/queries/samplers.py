"""Samples queries of any shape under the BetaE protocol (Ren and Leskovec, 2020)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Anchor, And, Atom, Formula, Node, Not, map_children, walk
from openworld.logic.text import format_formula
from openworld.queries import engine
from openworld.queries.grounding import draw_queries
from openworld.queries.hashing import hash_queries
from openworld.queries.query_set import EvaluationQueries, QuerySet, TrainingQueries, select_evenly_spaced
from openworld.utils.hashing import derive_seed

# Sampling stops short when a window of attempts finds almost nothing new, or the attempts run out.
WINDOW = 200_000
MIN_NEW_PER_WINDOW = 10
ATTEMPTS_PER_QUERY = 2000

EASY_SAMPLE_SIZE = 4


def is_single_link(formula: Formula) -> bool:
    """Return whether `formula` is one atom between an anchor and the answer variable."""
    return isinstance(formula.body, Atom) and isinstance(formula.body.get_other_term(formula.answer), Anchor)


def _list_negation_relaxations(formula: Formula) -> list[Formula]:
    """Return one copy of `formula` for each negated subformula, with that subformula replaced by true."""

    def replace_with_true(node: Node, part: Node) -> Node:
        return (
            And(())
            if node == part
            else node
            if isinstance(node, Not)
            else map_children(node, lambda child: replace_with_true(child, part))
        )

    relaxed = (replace_with_true(formula.body, part) for part in walk(formula.body) if isinstance(part, Not))
    return [replace(formula, body=body) for body in relaxed if body != formula.body]


class Sampler[Queries: QuerySet](ABC):
    """Draws queries on `graph`. The result depends on the graph, the seed and the formula alone."""

    def __init__(self, graph: Adjacency, seed: int) -> None:
        self.graph = graph
        self.seed = seed

    @abstractmethod
    def compute_acceptance_mask(self, queries: QuerySet, answers: np.ndarray) -> np.ndarray:
        """Return a mask of the `queries` that the protocol accepts, given the bit sets of their `answers`."""

    @abstractmethod
    def attach_answers(self, queries: QuerySet, answers: np.ndarray, rng: np.random.Generator) -> Queries:
        """Return `queries` with answer lists made from the bit sets `answers`. `rng` samples long lists."""

    def sample(self, shape: str, formula: Formula, count: int) -> Queries:
        """Return up to `count` distinct queries of `formula`, named `shape`. A single link ignores `count`."""
        query_rng, answer_rng = np.random.default_rng(derive_seed(self.seed, format_formula(formula))).spawn(2)
        empty = draw_queries(shape, formula, self.graph, 0, query_rng)
        parts = [self.attach_answers(empty, engine.compute_answer_sets(empty, self.graph), answer_rng)]
        if is_single_link(formula):
            return type(parts[0]).concatenate(
                [*parts, *self._iter_accepted(self._enumerate_single_links(empty), answer_rng)]
            )

        seen = np.zeros(0, np.uint64)
        query_count = attempts = window_attempts = window_query_count = 0
        while query_count < count and attempts < max(count * ATTEMPTS_PER_QUERY, 5 * WINDOW):
            size = int(np.clip(1.1 * (count - query_count) * (attempts + 1) / (query_count + 1), 256, WINDOW // 2))
            candidates = draw_queries(shape, formula, self.graph, size, query_rng)
            hashes, repeats = hash_queries(candidates)
            distinct, first = np.unique(hashes, return_index=True)
            is_new = ~np.isin(distinct, seen, assume_unique=True)
            seen = np.concatenate([seen, distinct[is_new]])
            for part in self._iter_accepted(
                candidates.select_rows(np.sort(first[is_new & ~repeats[first]])), answer_rng
            ):
                parts.append(
                    part.select_rows(np.arange(count - query_count)) if query_count + len(part) > count else part
                )
                query_count += len(parts[-1])
                if query_count == count:
                    break
            attempts += size
            if attempts - window_attempts >= WINDOW:
                if query_count - window_query_count < MIN_NEW_PER_WINDOW:
                    break
                window_attempts, window_query_count = attempts, query_count
        return type(parts[0]).concatenate(parts)

    def compute_answers(self, queries: QuerySet) -> Queries:
        """Return the non-empty `queries` with their answers, without applying the protocol's filters."""
        rng = np.random.default_rng(self.seed)
        chunks = (queries.select_rows(rows) for rows in engine.iter_chunks(len(queries), self.graph))
        parts = [self.attach_answers(chunk, engine.compute_answer_sets(chunk, self.graph), rng) for chunk in chunks]
        return type(parts[0]).concatenate(parts)

    def _enumerate_single_links(self, empty: QuerySet) -> QuerySet:
        assert isinstance(empty.formula.body, Atom)
        inverse = int(empty.formula.body.head == empty.formula.answer)
        rows = self._select_link_rows()
        return replace(
            empty,
            anchors=self.graph.get_row_heads()[rows, None],
            relations=self.graph.row_relation[rows, None] ^ inverse,
        )

    def _select_link_rows(self) -> np.ndarray:
        """Return the indices of the (head, relation) rows of the graph that become single-link queries."""
        return np.arange(len(self.graph.row_relation))

    def _iter_accepted(self, candidates: QuerySet, rng: np.random.Generator) -> Iterator[Queries]:
        for rows in engine.iter_chunks(len(candidates), self.graph):
            queries = candidates.select_rows(rows)
            answers = engine.compute_answer_sets(queries, self.graph)
            accepted_rows = np.flatnonzero(self.compute_acceptance_mask(queries, answers))
            for relaxed in _list_negation_relaxations(queries.formula):
                changed = (
                    engine.compute_answer_sets(queries.select_rows(accepted_rows), self.graph, relaxed)
                    != answers[accepted_rows]
                )
                accepted_rows = accepted_rows[changed.any(axis=1)]
            yield self.attach_answers(
                queries.select_rows(accepted_rows),
                answers if len(accepted_rows) == len(rows) else answers[accepted_rows],
                rng,
            )


class TrainingSampler(Sampler[TrainingQueries]):
    """Samples queries on the edges `train`, and keeps at most `max_answers` answers of each."""

    def __init__(self, train: Adjacency, seed: int, max_answers: int) -> None:
        super().__init__(train, seed)
        self.max_answers = max_answers

    def compute_acceptance_mask(self, queries: QuerySet, answers: np.ndarray) -> np.ndarray:
        counts = engine.count_members(answers)
        return (counts > 0) & (counts < self.graph.entity_count)

    def attach_answers(self, queries: QuerySet, answers: np.ndarray, rng: np.random.Generator) -> TrainingQueries:
        lists = engine.to_member_lists(answers, self.max_answers, rng)
        return TrainingQueries(
            queries.shape, queries.formula, queries.anchors, queries.relations, lists, engine.count_members(answers)
        )


class EvaluationSampler(Sampler[EvaluationQueries]):
    """Samples queries that gain up to `max_hard` answers from the `observed` graph to the `unobserved` one.

    A single-link shape has a query for each row that gains an edge, or for `max_links` evenly spaced ones.
    """

    def __init__(
        self,
        train: Adjacency,
        observed: Adjacency,
        unobserved: Adjacency,
        seed: int,
        max_hard: int,
        max_links: int | None = None,
    ) -> None:
        super().__init__(unobserved, seed)
        self.train = train
        self.observed = observed
        self.max_hard = max_hard
        self.max_links = max_links
        self.missing = engine.mark_missing_edges(observed, unobserved)

    def _select_link_rows(self) -> np.ndarray:
        rows = np.flatnonzero(np.maximum.reduceat(self.missing, self.graph.first_edge[:-1]))
        return rows[select_evenly_spaced(len(rows), self.max_links)]

    def get_answer_limit(self, formula: Formula) -> int:
        """Return the most answers that a query of `formula` may gain, or lose, on the unobserved graph."""
        return self.max_hard

    def compute_acceptance_mask(self, queries: QuerySet, answers: np.ndarray) -> np.ndarray:
        easy = engine.compute_answer_sets(queries, self.observed)
        either = engine.count_members(answers | easy)
        gained, lost = either - engine.count_members(easy), either - engine.count_members(answers)
        limit = self.get_answer_limit(queries.formula)
        within_cap = (np.maximum(gained, lost) <= limit) | is_single_link(queries.formula)
        return (
            (gained > 0)
            & ((lost > 0) | (not queries.formula.has_negation))
            & within_cap
            & (either < self.graph.entity_count)
        )

    def attach_answers(self, queries: QuerySet, answers: np.ndarray, rng: np.random.Generator) -> EvaluationQueries:
        easy = engine.compute_answer_sets(queries, self.observed)
        hard = engine.to_member_lists(answers & ~easy)
        faithful = answers & easy & engine.compute_answer_sets(queries, self.train)
        return EvaluationQueries(
            queries.shape,
            queries.formula,
            queries.anchors,
            queries.relations,
            easy=engine.to_member_lists(easy),
            hard=hard,
            hard_missing=engine.count_min_missing_edges(queries, hard, self.graph, self.missing),
            easy_sample=engine.to_member_lists(faithful, EASY_SAMPLE_SIZE, rng),
        )
