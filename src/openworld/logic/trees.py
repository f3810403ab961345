"""Represents tree-form queries as operator trees, which apply set operations to anchors."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

from openworld.logic.formula import Anchor, And, Atom, Exists, Formula, Node, Not, Or, Variable
from openworld.logic.normal_forms import (
    is_efo,
    minimize_quantifier_scope,
    split_scope,
    to_dnf_clauses,
    to_miniscope_form,
)
from openworld.logic.text import PLACEHOLDERS, Names


@dataclass(frozen=True)
class Projection:
    """Denotes the entities that an edge of `relation` reaches from `source`, backwards if `inverse` is true."""

    source: Tree
    relation: int  # a slot
    inverse: bool


@dataclass(frozen=True)
class Intersection:
    """Denotes the entities that are in all `operands`."""

    operands: tuple[Tree, ...]


@dataclass(frozen=True)
class Union:
    """Denotes the entities that are in any of `operands`."""

    operands: tuple[Tree, ...]


@dataclass(frozen=True)
class Complement:
    """Denotes the entities that are not in `source`."""

    source: Tree


@dataclass(frozen=True)
class Difference:
    """Denotes the entities that are in `minuend` but not in `subtrahend`."""

    minuend: Tree
    subtrahend: Tree


Tree = Anchor | Projection | Intersection | Union | Complement | Difference


class _NotTreeFormError(Exception):
    pass


def get_operands(tree: Tree) -> tuple[Tree, ...]:
    """Return the direct subtrees of `tree`."""
    match tree:
        case Projection() | Complement():
            return (tree.source,)
        case Intersection() | Union():
            return tree.operands
        case Difference(minuend, subtrahend):
            return (minuend, subtrahend)
    return ()


def collect_operator_types(tree: Tree) -> set[type]:
    """Return the classes of all nodes in `tree`."""
    return {type(tree)}.union(*map(collect_operator_types, get_operands(tree)))


@lru_cache(maxsize=1024)
def build_operator_tree(formula: Formula) -> Tree | None:
    """Return the tree of `formula`, with negation as `Complement`, or None if `formula` is not tree-form."""
    try:
        return _build_subtree(to_miniscope_form(formula), formula.answer)
    except _NotTreeFormError:
        return None


def _build_subtree(node: Node, target: Variable, *, distribute: bool = True) -> Tree:
    match node:
        case Atom() if target in (node.head, node.tail) and isinstance(start := node.get_other_term(target), Anchor):
            return Projection(start, node.relation, inverse=node.head == target)
        case Not(body):
            return Complement(_build_subtree(body, target))
        case And(parts) if parts:
            return Intersection(tuple(_build_subtree(part, target, distribute=distribute) for part in parts))
        case Or(parts):
            return Union(tuple(_build_subtree(part, target, distribute=distribute) for part in parts))
        case Exists(variable, _):
            source, link = split_scope(node, target)
            if isinstance(link, Atom) and link.get_other_term(target) == variable:
                inner = _build_subtree(source, variable, distribute=distribute)
                return Projection(inner, link.relation, inverse=link.head == target)
            # A union across the link, as in r(a, x) & (s(x, y) | t(x, y)), is a tree once distributed.
            if distribute and len(branches := to_dnf_clauses(node)) > 1:
                narrowed = (minimize_quantifier_scope(branch, frozenset({target})) for branch in branches)
                return Union(tuple(_build_subtree(branch, target, distribute=False) for branch in narrowed))
    raise _NotTreeFormError


def _make_intersection(parts: tuple[Tree, ...]) -> Tree:
    return parts[0] if len(parts) == 1 else Intersection(parts)


def _replace_operands(tree: Tree, operands: tuple[Tree, ...]) -> Tree:
    match tree:
        case Projection(_, relation, inverse):
            return Projection(operands[0], relation, inverse)
        case Intersection() | Union():
            return type(tree)(operands)
        case Complement() | Difference():
            return type(tree)(*operands)
    return tree


def expand_unions(tree: Tree) -> list[Tree]:
    """Return trees without unions whose union is `tree`, which must not contain a `Difference`."""
    match tree:
        case Union(parts):
            return [branch for part in parts for branch in expand_unions(part)]
        case Complement(source):
            return [_make_intersection(tuple(map(Complement, expand_unions(source))))]
    combinations = itertools.product(*map(expand_unions, get_operands(tree)))
    return [_replace_operands(tree, operands) for operands in combinations]


def rewrite_as_differences(tree: Tree) -> Tree:
    """Rewrite each A ∩ ¬B in `tree` as A − B. A complement that has no positive sibling is unchanged."""
    parts = tuple(map(rewrite_as_differences, get_operands(tree)))
    positive_parts = tuple(part for part in parts if not isinstance(part, Complement))
    if not isinstance(tree, Intersection) or not positive_parts:
        return _replace_operands(tree, parts)
    difference = _make_intersection(positive_parts)
    for part in parts:
        if isinstance(part, Complement):
            difference = Difference(difference, part.source)
    return difference


def classify_formula(formula: Formula) -> str:
    """Return a description of the logical fragment that contains `formula`."""
    if formula.has_paths:
        return "with a closure, an equation or another exact condition"
    if build_operator_tree(formula) is None:
        return "EFO" if is_efo(formula) else "mixed (neither tree-form nor EFO)"
    return "tree-form and EFO" if is_efo(formula) else "tree-form"


def format_tree_lines(tree: Tree, names: Names = PLACEHOLDERS) -> list[str]:
    """Return `tree` as lines of indented text, with slot names from `names`."""
    if isinstance(tree, Anchor):
        return [names.format_term(tree)]
    lines = [type(tree).__name__.lower()]
    if isinstance(tree, Projection):
        lines[0] += f" {names.format_relation(tree.relation)}{' (inverse)' if tree.inverse else ''}"
    for index, operand in enumerate(get_operands(tree), start=1):
        first, *rest = format_tree_lines(operand, names)
        connector, indent = ("└─ ", "   ") if index == len(get_operands(tree)) else ("├─ ", "│  ")
        lines += [connector + first, *(indent + line for line in rest)]
    return lines
