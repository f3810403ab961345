"""Bounds the answers of a formula in an open world, where edges may be added but not removed."""

from openworld.logic.formula import (
    And,
    Atom,
    Exists,
    Formula,
    Node,
    Not,
    Or,
    Variable,
    get_free_variables,
    make_conjunction,
    make_disjunction,
    make_negation,
)
from openworld.logic.normal_forms import to_miniscope_form

TRUE, FALSE = And(()), Or(())


def compute_upper_bound(formula: Formula) -> Node:
    """Return a condition on the known edges that every answer of `formula` satisfies, whatever edges are added.

    The condition may be `TRUE` or `FALSE`.
    """
    return _compute_bound(to_miniscope_form(formula), upper=True, ignored=frozenset())


def _compute_bound(node: Node, *, upper: bool, ignored: frozenset[Variable]) -> Node:
    """Return a necessary condition for `node` if `upper` is true, and otherwise a sufficient one."""
    match node:
        case And(parts):
            bounds = [_compute_bound(part, upper=upper, ignored=ignored) for part in parts]
            return FALSE if FALSE in bounds else make_conjunction(bounds)
        case Or(parts):
            bounds = [_compute_bound(part, upper=upper, ignored=ignored) for part in parts]
            return TRUE if TRUE in bounds else make_disjunction(bounds)
        case Exists(variable, body) if upper:
            # Any entity could become the witness, and trying each would take a table of all pairs.
            return _compute_bound(body, upper=True, ignored=ignored | {variable})
        case Exists(variable, body):
            lower_bound = _compute_bound(body, upper=False, ignored=ignored)
            return Exists(variable, lower_bound) if variable in get_free_variables(lower_bound) else lower_bound
        case _ if upper and (isinstance(node, Atom) or get_free_variables(node) & ignored):
            return TRUE
        case Not(body):
            return make_negation(_compute_bound(body, upper=not upper, ignored=ignored))
    return node
