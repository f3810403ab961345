"""Defines predicates for the fragments of first-order logic that the built-in methods support."""

from openworld.logic.formula import Formula
from openworld.logic.query_graph import build_query_graphs, move_negation_to_last_hop
from openworld.logic.trees import Complement, build_operator_tree, collect_operator_types


def is_any_formula(formula: Formula) -> bool:
    """Return True for every `formula`."""
    return True


def is_tree(formula: Formula) -> bool:
    """Return whether `formula` is tree-form."""
    return build_operator_tree(formula) is not None


def is_positive_tree(formula: Formula) -> bool:
    """Return whether `formula` is tree-form and has no negation."""
    tree = build_operator_tree(formula)
    return tree is not None and Complement not in collect_operator_types(tree)


def has_query_graphs(formula: Formula) -> bool:
    """Return whether `formula` can be written as a union of query graphs."""
    return build_query_graphs(formula) is not None


def has_relaxed_query_graphs(formula: Formula) -> bool:
    """Return whether `formula` has query graphs after the negation of a path is moved to its last hop."""
    return has_query_graphs(move_negation_to_last_hop(formula))
