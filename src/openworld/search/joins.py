"""Plan the join for an ∃ that can be solved by traversing edges: a conjunction of atoms between its variables."""

from dataclasses import dataclass
from functools import lru_cache

from openworld.logic.formula import (
    Atom,
    Exists,
    Node,
    Not,
    PathAtom,
    Variable,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
)


@dataclass(frozen=True)
class JoinLink:
    """A link is an atom that joins a variable to an earlier one, `start`."""

    atom: Atom | PathAtom
    start: Variable
    negated: bool


@dataclass(frozen=True)
class JoinStep:
    """A step binds one variable of a join."""

    variable: Variable
    constraint: Node  # on this variable alone
    links: tuple[JoinLink, ...]  # the first is positive, and is the one that is followed


@lru_cache(maxsize=1024)
def plan_join(
    node: Exists, target: Variable, fixed: frozenset[Variable], reorder: bool = False
) -> tuple[JoinStep, ...] | None:
    """Return a step for the variable of `node`, for those nested in a cycle with it, and for `target`.

    The result is None if `node` cannot be solved as a join.

    Args:
        node: The ∃ to solve.
        target: The variable of the last step.
        fixed: The variables that are already bound.
        reorder: Whether to reorder the nested variables so that each is linked to an earlier one.
    """
    order: list[Variable] = []
    parts: list[Node] = []

    def flatten_exists(quantified: Exists) -> None:
        order.append(quantified.variable)
        for part in get_conjuncts(quantified.body):
            if isinstance(part, Exists) and len(get_free_variables(part) - fixed) > 1:
                flatten_exists(part)
            else:
                parts.append(part)

    flatten_exists(node)
    edges = [get_free_variables(part) for part in parts if isinstance(part, Atom | PathAtom)]
    for position in range(1, len(order)) if reorder else ():
        reached = frozenset[Variable]().union(*(ends for ends in edges if not ends.isdisjoint(order[:position])))
        order[position:] = sorted(order[position:], key=lambda variable: variable not in reached)
    order.append(target)
    steps: list[JoinStep] = []
    for variable in order:
        step_parts = [
            part
            for part in parts
            if max(get_free_variables(part) - fixed, key=order.index, default=order[0]) == variable
        ]
        links = []
        for part in (part for part in step_parts if len(get_free_variables(part) - fixed) > 1):
            atom = part.body if isinstance(part, Not) else part
            if not isinstance(atom, Atom | PathAtom):
                return None
            (start,) = get_free_variables(atom) - {variable}
            links.append(JoinLink(atom, start, isinstance(part, Not)))
        links.sort(key=lambda link: (link.negated, isinstance(link.atom, PathAtom)))
        if steps and (not links or links[0].negated):
            return None
        constraint = make_conjunction(part for part in step_parts if len(get_free_variables(part) - fixed) <= 1)
        steps.append(JoinStep(variable, constraint, tuple(links)))
    return tuple(steps)
