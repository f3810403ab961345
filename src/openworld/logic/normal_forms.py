"""Converts formulas to miniscope form (each ∃ at its narrowest scope) and to unions of conjunctive queries."""

import itertools
import math
from functools import lru_cache

from openworld.logic.formula import (
    Anchor,
    And,
    Atom,
    Exists,
    Formula,
    Node,
    Not,
    Or,
    PathAtom,
    Term,
    Variable,
    collect_atoms_and_paths,
    collect_variables,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
    make_disjunction,
    make_negation,
    map_children,
    strip_quantifiers,
    walk,
)


def is_efo(formula: Formula) -> bool:
    """Return whether `formula` is existential first-order: it has no path atoms, and only atoms are negated."""
    negated = (node.body for node in walk(formula.body) if isinstance(node, Not))
    return not formula.has_paths and all(isinstance(body, Atom) for body in negated)


@lru_cache(maxsize=1024)
def to_miniscope_form(formula: Formula) -> Node:
    """Return the body of `formula` with every ∃ explicit and at its narrowest scope. Nothing is distributed."""
    return minimize_quantifier_scope(formula.body, frozenset({formula.answer}))


def minimize_quantifier_scope(node: Node, free_variables: frozenset[Variable]) -> Node:
    """Quantify every free variable of `node` that is not in `free_variables`, inserting the innermost ∃ first."""

    def minimize_negated_scopes(part: Node) -> Node:
        if isinstance(part, Not) and isinstance(part.body, Exists):
            return make_negation(minimize_quantifier_scope(part.body, get_free_variables(part)))
        return map_children(part, minimize_negated_scopes)

    body = minimize_negated_scopes(strip_quantifiers(node))
    distances = compute_distances(collect_atoms_and_paths(body), free_variables)
    anchored = {term for atom in collect_atoms_and_paths(body) if _has_anchor(atom) for term in (atom.head, atom.tail)}
    pending = [
        variable for variable in collect_variables(body) if variable in get_free_variables(body) - free_variables
    ]

    def compute_sort_key(variable: Variable) -> tuple[int, float, bool]:
        # Quantify leaves first. In a cycle an anchored variable is last, because the outermost one is enumerated.
        scope_variables = (get_free_variables(part) for part in _find_scope(body, variable))
        return len(frozenset().union(*scope_variables)), -distances.get(variable, math.inf), variable in anchored

    while pending:
        variable = min(reversed(pending), key=compute_sort_key)
        pending.remove(variable)
        body = insert_quantifier(body, variable)
    return body


def _has_anchor(atom: Atom | PathAtom) -> bool:
    return isinstance(atom.head, Anchor) or isinstance(atom.tail, Anchor)


def compute_anchor_distances(node: Node) -> dict[Term, int]:
    """Return the distance in atoms from each variable of `node` to the nearest variable adjacent to an anchor."""
    atoms = collect_atoms_and_paths(node)
    return compute_distances(
        atoms, frozenset().union(*(get_free_variables(atom) for atom in atoms if _has_anchor(atom)))
    )


def compute_distances(atoms: list[Atom | PathAtom], sources: frozenset[Variable]) -> dict[Term, int]:
    """Return the distance from `sources` to each reachable variable, along those `atoms` that have no anchor."""
    distances: dict[Term, int] = dict.fromkeys(sources, 0)
    frontier: list[Term] = list(sources)
    for term in frontier:
        for atom in atoms:
            if term in (atom.head, atom.tail) and not _has_anchor(atom) and atom.get_other_term(term) not in distances:
                distances[atom.get_other_term(term)] = distances[term] + 1
                frontier.append(atom.get_other_term(term))
    return distances


def _find_scope(node: Node, variable: Variable) -> list[Node]:
    """Return the parts of `node` that the narrowest ∃ over `variable` would cover."""
    if not isinstance(node, And | Or):
        return [node]
    parts_in_scope = [part for part in node.parts if variable in get_free_variables(part)]
    return _find_scope(parts_in_scope[0], variable) if len(parts_in_scope) == 1 else parts_in_scope


def insert_quantifier(node: Node, variable: Variable) -> Node:
    """Return `node` with an ∃ over its free `variable`, at the narrowest scope."""
    if not isinstance(node, And | Or):
        return Exists(variable, node)
    make_connective = make_conjunction if isinstance(node, And) else make_disjunction
    parts_in_scope = [part for part in node.parts if variable in get_free_variables(part)]
    quantified = (
        insert_quantifier(parts_in_scope[0], variable)
        if len(parts_in_scope) == 1
        else Exists(variable, make_connective(parts_in_scope))
    )
    first_index = node.parts.index(parts_in_scope[0])
    return make_connective(
        [
            *node.parts[:first_index],
            quantified,
            *(part for part in node.parts[first_index:] if part not in parts_in_scope),
        ]
    )


def split_scope(node: Exists, target: Variable) -> tuple[Node, Node]:
    """Split the body of `node` into the conjuncts that do not contain `target` and those that do."""
    parts = get_conjuncts(node.body)
    return (
        make_conjunction(part for part in parts if target not in get_free_variables(part)),
        make_conjunction(part for part in parts if target in get_free_variables(part)),
    )


def to_dnf_clauses(node: Node) -> list[Node]:
    """Return the clauses of `node` in disjunctive normal form. Variables become free; a negated ∃ is one literal."""
    match node:
        case Exists(_, body):
            return to_dnf_clauses(body)
        case Or(parts):
            return [clause for part in parts for clause in to_dnf_clauses(part)]
        case And(parts):
            return [make_conjunction(combination) for combination in itertools.product(*map(to_dnf_clauses, parts))]
    return [node]


def to_conjunctive_queries(formula: Formula) -> list[Formula]:
    """Return formulas whose union is `formula`, with no disjunction outside negated quantifiers."""
    return [Formula(formula.answer, clause) for clause in to_dnf_clauses(formula.body)]


def count_max_dnf_clauses(node: Node) -> int:
    """Return the largest number of DNF clauses of `node` or a negated part of it, without expanding them."""

    def count_clauses(part: Node) -> int:
        match part:
            case Exists(_, body):
                return count_clauses(body)
            case Or(parts):
                return sum(map(count_clauses, parts))
            case And(parts):
                return math.prod(map(count_clauses, parts))
        return 1

    return max(map(count_clauses, walk(node)))
