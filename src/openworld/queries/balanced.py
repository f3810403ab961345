"""Samples queries under the balanced protocol of the +H benchmarks (Gregucci et al., 2025)."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Anchor, Formula, collect_positive_atoms
from openworld.logic.text import format_formula
from openworld.queries import engine
from openworld.queries.difficulty import LayeredGraph, list_difficulties
from openworld.queries.grounding import draw_queries
from openworld.queries.hashing import hash_queries
from openworld.queries.query_set import EvaluationQueries, QuerySet
from openworld.queries.ragged import Ragged
from openworld.queries.samplers import EvaluationSampler
from openworld.utils.hashing import derive_seed

UNCLASSIFIED = -1
HARDEST_CLASS, EASIER_CLASSES = slice(-1, None), slice(-1)
MAX_FRACTION = 0.2  # of a shape's pairs, for any one anchor or relation
UNCAPPED_FRACTION = 0.1  # the fraction of the pairs that are accepted before that applies
MAX_CONSECUTIVE_REJECTIONS = 1000  # by that cap, after which it is lifted
# The published loop runs until the classes are full, which on a small graph is never. Here a pass also ends after a
# window of attempts that adds too few pairs. A window grows with the graph, as does the number of its queries.
ATTEMPTS_PER_EDGE, MIN_WINDOW = 20, 5000
MIN_FRACTION_PER_WINDOW = 0.005  # of a class
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 1024, 2**17  # attempts


def count_answers_by_class(queries: EvaluationQueries) -> dict[str, int]:
    """Return the number of hard answers of `queries` in each difficulty class."""
    assert queries.hard_class is not None
    classes = queries.hard_class.values
    return {
        difficulty.name: int((classes == index).sum())
        for index, difficulty in enumerate(list_difficulties(queries.formula))
    }


class _Quotas:
    """The (query, answer) pairs that have been taken for each class of one shape."""

    def __init__(self, empty: QuerySet, count: int, rng: np.random.Generator) -> None:
        self.count, self.rng = count, rng
        self.capacity = np.full(len(list_difficulties(empty.formula)), count)
        self.queries, self.hashes = [empty], set[int]()
        self.pairs: list[tuple[int, int, int]] = []  # query, answer, class
        self.use_counts: tuple[Counter[int], Counter[int]] = Counter(), Counter()  # of anchors, and of relations
        self.max_use_counts = [0, 0]
        self.is_cap_enabled, self.has_cap_rejected = True, False
        self.consecutive_rejection_count = 0

    def can_accept(self, needed: slice) -> bool:
        """Return whether one of the `needed` classes has capacity, and the cap does not reject every query."""
        is_blocked = self.is_cap_enabled and self.consecutive_rejection_count >= MAX_CONSECUTIVE_REJECTIONS
        return bool(self.capacity[needed].any()) and not is_blocked

    def _is_over_cap(self, keys: tuple[set[int], set[int]], added: int) -> bool:
        if not self.is_cap_enabled or len(self.pairs) < UNCAPPED_FRACTION * self.count * len(self.capacity):
            return False
        return any(
            uses[key] + added >= max(max_uses, MAX_FRACTION * (len(self.pairs) + added))
            for query_keys, uses, max_uses in zip(keys, self.use_counts, self.max_use_counts, strict=True)
            for key in query_keys
        )

    def add_candidates(self, queries: QuerySet, hashes: np.ndarray, by_class: list[Ragged], needed: slice) -> None:
        """Accept each query that has an answer in one of the `needed` classes, while that class has capacity."""
        sizes, accepted_rows = np.stack([class_answers.lengths for class_answers in by_class], axis=1), []
        for row in np.flatnonzero(np.minimum(sizes, self.capacity)[:, needed].any(axis=1)).tolist():
            pair_counts = np.minimum(sizes[row], self.capacity)
            if not pair_counts[needed].any() or int(hashes[row]) in self.hashes:
                continue
            keys, added = (
                (set(queries.anchors[row].tolist()), set((queries.relations[row] // 2).tolist())),
                pair_counts.sum(),
            )
            if self._is_over_cap(keys, added):
                self.has_cap_rejected = True
                self.consecutive_rejection_count += 1
                continue
            self.consecutive_rejection_count = 0
            for kind, (query_keys, uses) in enumerate(zip(keys, self.use_counts, strict=True)):
                uses.update(dict.fromkeys(query_keys, int(added)))
                self.max_use_counts[kind] = max([self.max_use_counts[kind], *(uses[key] for key in query_keys)])
            for difficulty in np.flatnonzero(pair_counts).tolist():
                answers = self.rng.choice(by_class[difficulty][row], pair_counts[difficulty], replace=False)
                self.pairs += [(len(self.hashes), answer, difficulty) for answer in answers.tolist()]
            self.capacity -= pair_counts
            self.hashes.add(int(hashes[row]))
            accepted_rows.append(row)
        self.queries.append(queries.select_rows(np.array(accepted_rows, np.int64)))

    def _count_pairs_by_class(self) -> np.ndarray:
        return np.bincount(np.array(self.pairs, np.int32).reshape(-1, 3)[:, 2], minlength=len(self.capacity))

    def limit_to_hardest_class(self) -> None:
        """Lower each class's target to the size of the hardest class, unless that is empty. More would be cut."""
        if (class_counts := self._count_pairs_by_class())[-1]:
            self.capacity = np.maximum(0, class_counts[-1] - class_counts)

    def build_equal_classes(self) -> tuple[QuerySet, Ragged, Ragged]:
        """Return the queries, answers and answer classes, with each class cut to the smallest non-empty one."""
        pairs, class_counts = np.array(self.pairs, np.int32).reshape(-1, 3), self._count_pairs_by_class()
        size = class_counts[class_counts > 0].min(initial=self.count)
        pairs = np.concatenate([pairs[pairs[:, 2] == class_index][:size] for class_index in range(len(class_counts))])
        rows, answers, classes = pairs[np.lexsort(pairs.T[::-1])].T
        query_rows, lengths = np.unique(rows, return_counts=True)
        queries = QuerySet.concatenate(self.queries).select_rows(query_rows)
        return queries, Ragged.from_lengths(lengths, answers.copy()), Ragged.from_lengths(lengths, classes.copy())


class BalancedSampler(EvaluationSampler):
    """Takes equally many (query, answer) pairs of each class of difficulty. All other answers are filtered.

    `max_hard` applies only to the shapes without classes, which are sampled as in BetaE.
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
        super().__init__(train, observed, unobserved, seed, max_hard, max_links)
        self.layers = LayeredGraph(unobserved, self.missing)
        missing_graph = Adjacency.from_triples(
            unobserved.triples()[self.missing.astype(bool)], unobserved.entity_count, unobserved.relation_count
        )
        self.target_mask = np.diff(missing_graph.first_row) > 0
        self.missing_row_keys = missing_graph.get_row_keys()

    def get_answer_limit(self, formula: Formula) -> int:
        return self.graph.entity_count if list_difficulties(formula) else self.max_hard

    def sample(self, shape: str, formula: Formula, count: int) -> EvaluationQueries:
        """Return up to `count` pairs for each class. A shape without classes gets half as many queries, as in BetaE."""
        if not list_difficulties(formula):
            return self.attach_classes(super().sample(shape, formula, self.get_target_count(formula, count)))
        query_rng, answer_rng = np.random.default_rng(derive_seed(self.seed, format_formula(formula))).spawn(2)
        empty = draw_queries(shape, formula, self.graph, 0, query_rng)
        quotas = _Quotas(empty, count, answer_rng)
        # While the hardest class has capacity, only queries that add to it are accepted.
        for needed in (HARDEST_CLASS, EASIER_CLASSES):
            self._fill_quotas(quotas, needed, empty, query_rng)
            if quotas.capacity[needed].any() and quotas.is_cap_enabled and quotas.has_cap_rejected:
                quotas.is_cap_enabled = False  # a graph with few relations cannot keep each below a fifth
                self._fill_quotas(quotas, needed, empty, query_rng)
            quotas.limit_to_hardest_class()
        queries, hard, classes = quotas.build_equal_classes()
        if not len(queries):
            return self.attach_classes(
                self.attach_answers(empty, engine.compute_answer_sets(empty, self.graph), answer_rng)
            )
        all_answers = engine.compute_exact_answers(queries, self.graph)
        return replace(
            self.compute_answers(queries),
            easy=all_answers.filter(~all_answers.is_in(hard)),
            hard=hard,
            hard_missing=engine.count_min_missing_edges(queries, hard, self.graph, self.missing),
            hard_class=classes,
        )

    @staticmethod
    def get_target_count(formula: Formula, count: int) -> int:
        """Return the target for `count`: pairs in each class, or queries if `formula` has no classes."""
        return count if list_difficulties(formula) else -(-count // 2)

    def attach_classes(self, queries: EvaluationQueries) -> EvaluationQueries:
        """Return `queries` with the difficulty class of each hard answer."""
        classes = np.full(len(queries.hard.values), UNCLASSIFIED, np.int32)
        for rows in engine.iter_chunks(len(queries), self.graph):
            chunk = queries.select_rows(rows)
            chunk_classes = classes[queries.hard.offsets[rows[0]] : queries.hard.offsets[rows[-1] + 1]]
            for class_index, sets in enumerate(self.layers.classify_answers(chunk, self._compute_hard_sets(chunk))):
                chunk_classes[chunk.hard.is_in(engine.to_member_lists(sets))] = class_index
        return replace(queries, hard_class=Ragged(queries.hard.offsets, classes))

    def _compute_hard_sets(self, queries: QuerySet) -> np.ndarray:
        return engine.compute_answer_sets(queries, self.graph) & ~engine.compute_answer_sets(queries, self.observed)

    def _fill_quotas(self, quotas: _Quotas, needed: slice, empty: QuerySet, rng: np.random.Generator) -> None:
        """Fill the `needed` classes of `quotas` with queries of the shape of `empty`.

        Every query is grounded on the complete graph. Grounding on the missing edges alone would find the rare classes
        sooner, but gives easier queries.
        """
        window, batch_size = max(MIN_WINDOW, ATTEMPTS_PER_EDGE * len(self.graph.tails)), MIN_BATCH_SIZE
        while capacity := quotas.capacity[needed].sum():
            attempt_count = 0
            while attempt_count < window and quotas.can_accept(needed):
                drawn = draw_queries(empty.shape, empty.formula, self.graph, batch_size, rng, self.target_mask)
                self._add_batch(quotas, drawn, needed)
                attempt_count += batch_size
                batch_size = min(2 * batch_size, MAX_BATCH_SIZE, window)
            if capacity - quotas.capacity[needed].sum() < MIN_FRACTION_PER_WINDOW * quotas.count:
                break

    def _add_batch(self, quotas: _Quotas, drawn: QuerySet, needed: slice) -> None:
        """Offer `quotas` the queries of `drawn` that the protocol accepts, until the `needed` classes are full."""
        # Few queries have a witness of a class that still has capacity, so this is checked first.
        difficulties = list_difficulties(drawn.formula)[needed]
        open_difficulties = list(itertools.compress(difficulties, quotas.capacity[needed]))
        if needed is HARDEST_CLASS:
            drawn = drawn.select_rows(self._find_rows_with_missing_anchor_edges(drawn))
        hashes, repeats = hash_queries(drawn)
        distinct_rows = np.sort(np.unique(hashes, return_index=True)[1])
        distinct_rows = distinct_rows[~repeats[distinct_rows]]
        for chunk in engine.iter_chunks(len(distinct_rows), self.graph):
            rows = distinct_rows[chunk]
            queries = drawn.select_rows(rows)
            witnessed = [self.layers.compute_witnessed_sets(queries, difficulty) for difficulty in open_difficulties]
            rows = rows[np.any([sets.any(axis=1) for sets in witnessed], axis=0)]
            queries = drawn.select_rows(rows)
            rows = rows[self.compute_acceptance_mask(queries, engine.compute_answer_sets(queries, self.graph))]
            queries = drawn.select_rows(rows)
            by_class = self.layers.classify_answers(queries, self._compute_hard_sets(queries))
            quotas.add_candidates(queries, hashes[rows], list(map(engine.to_member_lists, by_class)), needed)
            if not quotas.can_accept(needed):
                break

    def _find_rows_with_missing_anchor_edges(self, queries: QuerySet) -> np.ndarray:
        """Return the indices of the `queries` in which each positive atom with an anchor matches a missing edge."""
        rows = np.arange(len(queries))
        for atom in collect_positive_atoms(queries.formula.body):
            for inverse, term in enumerate((atom.head, atom.tail)):
                if isinstance(term, Anchor):
                    keys = queries.anchors[rows, term.slot].astype(np.int64) * self.graph.relation_count
                    rows = rows[
                        np.isin(keys + (queries.relations[rows, atom.relation] ^ inverse), self.missing_row_keys)
                    ]
        return rows
