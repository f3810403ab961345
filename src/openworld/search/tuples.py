"""Answer queries with several answer variables: score tuples and find the best new ones, with no dense table."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from openworld.logic import bounds
from openworld.logic.formula import (
    Anchor,
    Formula,
    Node,
    Variable,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
    substitute,
)
from openworld.logic.normal_forms import compute_anchor_distances, minimize_quantifier_scope
from openworld.queries.batch import QueryBatch, to_long_tensor
from openworld.queries.budget import get_used_steps
from openworld.search.solver import Solver

# Limits of the search for new tuples.
ENTRIES_PER_STAGE = 2**23  # partial tuples that are kept, times entities
MIN_PARTIAL_TUPLES = 256
MAX_LAST_STAGE_STEPS = 4 * 10**7
PARTIAL_TUPLES_PER_PASS = 32


class ScoredTuples(NamedTuple):
    """These are tuples of entity ids, each with a score."""

    ids: np.ndarray  # [tuples, variables]
    values: np.ndarray  # [tuples]


class StagedQuery:
    """A staged query binds its answer variables one at a time, starting with the one nearest to a constant.

    Each stage is a query of one variable, in which the earlier ones are constants. It holds the conjuncts
    that its variable completes, so a tuple's score is the t-norm of its stages' scores.

    Args:
        query: A batch of one.
        answers: Its answer variables. Columns of `ids` follow `self.variables` instead.
    """

    def __init__(self, query: QueryBatch, answers: Sequence[Variable]) -> None:
        self.query = query
        distance = compute_anchor_distances(query.formula.body)
        self.variables = sorted(answers, key=lambda variable: distance.get(variable, np.inf))
        self.answer_columns = [self.variables.index(variable) for variable in answers]
        self.formulas = [query.formula]
        if len(answers) > 1:
            parts = get_conjuncts(minimize_quantifier_scope(query.formula.body, frozenset(answers)))
            part_stages = [max(map(self.variables.index, get_free_variables(part)), default=0) for part in parts]
            self.formulas = [
                self._build_stage_formula(
                    make_conjunction(
                        part for part, part_stage in zip(parts, part_stages, strict=True) if part_stage == stage
                    ),
                    stage,
                )
                for stage in range(len(answers))
            ]

    def _build_stage_formula(self, node: Node, stage: int) -> Formula:
        first = self.query.anchors.shape[1]
        fixed = {variable: Anchor(first + position) for position, variable in enumerate(self.variables[:stage])}
        return Formula(self.variables[stage], substitute(node, fixed))

    def build_marginal_formula(self, stage: int) -> Formula:
        """Return the whole query as a formula of the variable of `stage`, with later variables existential."""
        return self._build_stage_formula(self.query.formula.body, stage)

    def build_batch(self, formula: Formula, partial: np.ndarray) -> QueryBatch:
        """Return a batch with one query of `formula` for each of `partial` [tuples, earlier stages]."""
        anchors, relations = (ids.expand(len(partial), -1) for ids in (self.query.anchors, self.query.relations))
        return QueryBatch(formula, torch.cat([anchors, to_long_tensor(partial, anchors.device)], dim=1), relations)

    def solve(self, solver: Solver, formula: Formula, partial: np.ndarray) -> np.ndarray:
        """Return the truths [tuples, entities] that `solver` gives `formula` for each of `partial`."""
        return solver.solve(self.build_batch(formula, partial)).cpu().numpy()

    def compute_feasibility_mask(self, exact_solver: Solver, formula: Formula, partial: np.ndarray) -> np.ndarray:
        """Return a mask [tuples, entities] for `partial`, false where known edges contradict `formula`.

        No missing edge can make such an entry true. `exact_solver` evaluates the known edges.
        """
        if (condition := bounds.compute_upper_bound(formula)) in (bounds.TRUE, bounds.FALSE):
            return np.full((len(partial), exact_solver.entity_count), condition == bounds.TRUE)
        return self.solve(exact_solver, Formula(formula.answer, condition), partial) > 0

    def score_tuples(self, solver: Solver, ids: np.ndarray) -> np.ndarray:
        """Return the score [tuples] that `solver` gives each of `ids` [tuples, variables]."""
        scores = np.ones(len(ids), np.float32)
        for rows in _iter_index_chunks(len(ids), solver.rows_per_pass):
            for stage, formula in enumerate(self.formulas):
                truths = self.solve(solver, formula, ids[rows, :stage])[np.arange(len(rows)), ids[rows, stage]]
                scores[rows] = _apply_t_norm(solver, scores[rows], truths)
        return scores


def _iter_index_chunks(count: int, size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _apply_t_norm(solver: Solver, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return solver.logic.t_norm(torch.from_numpy(first), torch.from_numpy(second)).numpy()


def find_top_new_tuples(
    stages: StagedQuery,
    solver: Solver,
    exact_solver: Solver,
    count: int,
    is_allowed: Callable[[np.ndarray], np.ndarray],
) -> tuple[ScoredTuples, bool]:
    """Return the best tuples, and whether it is certain that no search limit excluded a better one.

    A partial tuple's score is an upper bound for its completions, so they are completed in descending order until no
    bound exceeds the lowest score in the result.

    Args:
        stages: The query.
        solver: The solver that scores tuples.
        exact_solver: The solver on the known edges.
        count: The maximum number of tuples to return.
        is_allowed: Maps ids [tuples, variables] to a mask of the tuples that may be returned.
    """
    entity_count = solver.entity_count

    def score_extensions(formula: Formula, partial: np.ndarray, partial_scores: np.ndarray) -> np.ndarray:
        truths = stages.solve(solver, formula, partial) * stages.compute_feasibility_mask(
            exact_solver, formula, partial
        )
        return _apply_t_norm(solver, partial_scores[:, None], truths)

    partial, upper_bounds = np.zeros((1, 0), np.int64), np.ones(1, np.float32)
    max_pruned_score = 0.0
    for stage, formula in enumerate(stages.formulas[:-1]):
        scores = score_extensions(formula, partial, upper_bounds)
        # Where scores tie, values with many known completions are likelier to have one more.
        tie_breakers = stages.solve(exact_solver, stages.build_marginal_formula(stage), partial)
        if stage == 0:
            tie_breakers = tie_breakers + stages.solve(solver, stages.build_marginal_formula(stage), partial)
        row_indices, values = scores.nonzero()
        order = np.lexsort((-tie_breakers[row_indices, values], -scores[row_indices, values]))
        selected, dropped = np.split(order, [max(MIN_PARTIAL_TUPLES, ENTRIES_PER_STAGE // entity_count)])
        max_pruned_score = float(scores[row_indices[dropped], values[dropped]].max(initial=max_pruned_score))
        partial, upper_bounds = (
            np.column_stack([partial[row_indices[selected]], values[selected]]),
            scores[row_indices[selected], values[selected]],
        )
        if not len(partial):
            break
    best = ScoredTuples(np.zeros((0, len(stages.variables)), np.int64), np.zeros(0, np.float32))
    threshold, start_steps = 0.0, get_used_steps()
    for rows in _iter_index_chunks(len(partial), min(PARTIAL_TUPLES_PER_PASS, solver.rows_per_pass)):
        if upper_bounds[rows[0]] <= threshold or get_used_steps() - start_steps > MAX_LAST_STAGE_STEPS:
            max_pruned_score = max(max_pruned_score, float(upper_bounds[rows[0]]))
            break
        scores = score_extensions(stages.formulas[-1], partial[rows], upper_bounds[rows])
        row_indices, values = (scores > threshold).nonzero()
        ids = np.column_stack([partial[rows][row_indices], values])
        allowed_mask = is_allowed(ids)
        ids, scores = (
            np.concatenate([best.ids, ids[allowed_mask]]),
            np.concatenate([best.values, scores[row_indices, values][allowed_mask]]),
        )
        order = np.argsort(-scores, stable=True)[:count]
        best = ScoredTuples(ids[order], scores[order])
        threshold = float(best.values[-1]) if len(order) == count else 0.0
    return best, max_pruned_score <= threshold
