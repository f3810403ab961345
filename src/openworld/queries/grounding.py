"""Fills a shape at random, backwards from an answer, as the BetaE protocol does."""

from functools import lru_cache

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Atom, Formula, Term, Variable, collect_atoms, collect_terms
from openworld.queries import kernels
from openworld.queries.program import get_register
from openworld.queries.query_set import QuerySet


@lru_cache(maxsize=1024)
def _plan_steps(formula: Formula) -> tuple[np.ndarray, np.ndarray]:
    """Plan a walk over a spanning tree of the atoms, outwards from the answer. The other atoms close cycles.

    Connectives play no part: every branch, a negated one too, starts from the same entity.
    """
    all_atoms = collect_atoms(formula.body)
    pending = list(all_atoms)
    done: list[Atom] = []
    reached: list[Term] = []
    steps: list[tuple[int, ...]] = []
    avoided: list[list[int]] = []

    def add_start(term: Term) -> None:
        reached.append(term)
        steps.append((kernels.START, 0, get_register(formula, term), 0, 0, 0))
        avoided.append([-1] * formula.relation_count)

    def add_traversal(atom: Atom, source: Term) -> None:
        target = atom.get_other_term(source)
        touching = [other for other in all_atoms if source in (other.head, other.tail)]
        in_chain = isinstance(source, Variable) and source != formula.answer and len(touching) == 2
        row = [-1] * formula.relation_count
        # A chain may not turn back along the relation it came by, and parallel atoms must differ.
        for earlier in done:
            if earlier in touching and (in_chain or earlier.get_other_term(source) == target):
                row[earlier.relation] = int(earlier.head != source)
        drawn = any(earlier.relation == atom.relation for earlier in done)
        if drawn:
            row[atom.relation] = -1
        kind = kernels.CLOSE if target in reached else kernels.WALK
        registers = get_register(formula, source), get_register(formula, target)
        steps.append((kind, *registers, atom.relation, int(atom.head != source), int(drawn)))
        avoided.append(row)
        reached.append(target)
        done.append(atom)
        pending.remove(atom)

    add_start(formula.answer)
    while pending:
        frontier = ((atom, term) for term in reached for atom in pending if term in (atom.head, atom.tail))
        if step := next(frontier, None):
            add_traversal(*step)
        else:
            add_start(pending[0].tail)
    return np.array(steps, np.int64), np.array(avoided, np.int64)


def draw_queries(
    shape: str,
    formula: Formula,
    graph: Adjacency,
    attempts: int,
    rng: np.random.Generator,
    targets: np.ndarray | None = None,
) -> QuerySet:
    """Return the queries of `formula` that `attempts` random groundings on `graph` produce.

    An attempt is dropped if it reaches a dead end, or if `targets` is given and does not mark its answer.
    """
    registers = np.empty((attempts, len(collect_terms(formula.body))), np.int32)
    relations = np.zeros((attempts, formula.relation_count), np.int32)
    grounded = np.empty(attempts, bool)
    kernels.ground(*_plan_steps(formula), graph, rng, registers, relations, grounded)
    if targets is not None:
        grounded &= targets[registers[:, get_register(formula, formula.answer)]]
    return QuerySet(shape, formula, registers[grounded, : formula.anchor_count], relations[grounded])
