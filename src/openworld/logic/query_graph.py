"""Represents a conjunctive query as a graph of terms that are joined by signed atoms."""

from dataclasses import dataclass
from functools import lru_cache

from openworld.logic.formula import (
    Anchor,
    Atom,
    Exists,
    Formula,
    Node,
    Not,
    Term,
    Variable,
    collect_terms,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
    map_children,
)
from openworld.logic.normal_forms import is_efo, split_scope, to_dnf_clauses, to_miniscope_form


@dataclass(frozen=True)
class Edge:
    """Represents an atom or its negation in a query graph."""

    atom: Atom
    negated: bool


@dataclass(frozen=True)
class QueryGraph:
    """Represents a conjunctive query by its answer variable and its edges."""

    answer: Variable
    edges: tuple[Edge, ...]

    @property
    def nodes(self) -> list[Term]:
        """Return the answer variable, followed by the other terms in order of appearance."""
        return list(dict.fromkeys([self.answer, *collect_terms(make_conjunction(edge.atom for edge in self.edges))]))

    @property
    def variables(self) -> list[Variable]:
        """Return the nodes that are variables, starting with the answer."""
        return [node for node in self.nodes if isinstance(node, Variable)]

    def list_non_tree_features(self) -> list[str]:
        """Return the names of the features that prevent the graph from being a tree whose leaves are anchors."""
        term_pairs = [{edge.atom.head, edge.atom.tail} for edge in self.edges]
        variable_pairs = [frozenset(pair) for pair in term_pairs if not any(isinstance(term, Anchor) for term in pair)]
        links = {pair for pair in variable_pairs if len(pair) == 2}
        neighbours = {
            variable: {term for pair in term_pairs if variable in pair for term in pair} - {variable}
            for variable in self.variables
        }
        features = {
            "self loop": any(len(pair) == 1 for pair in variable_pairs),
            "multi-edge": len(links) < sum(len(pair) == 2 for pair in variable_pairs),
            "cycle": _has_cycle(links),
            "ungrounded variable": any(
                len(adjacent_terms) <= 1 and all(isinstance(term, Variable) for term in adjacent_terms)
                for variable, adjacent_terms in neighbours.items()
                if variable != self.answer
            ),
        }
        return [feature for feature, is_present in features.items() if is_present]


def _has_cycle(links: set[frozenset[Term]]) -> bool:
    """Return whether any of `links` remains after leaves are pruned repeatedly."""
    while leaves := {link for link in links if any(sum(term in other for other in links) == 1 for term in link)}:
        links = links - leaves
    return bool(links)


@lru_cache(maxsize=1024)
def build_query_graphs(formula: Formula) -> tuple[QueryGraph, ...] | None:
    """Return one graph per DNF clause of `formula`, or None if it is not EFO or a clause lacks the answer variable."""
    if not is_efo(formula) or any(
        formula.answer not in get_free_variables(clause) for clause in to_dnf_clauses(formula.body)
    ):
        return None
    return tuple(
        QueryGraph(formula.answer, tuple(map(_to_edge, get_conjuncts(clause))))
        for clause in to_dnf_clauses(formula.body)
    )


def _to_edge(literal: Node) -> Edge:
    atom = literal.body if isinstance(literal, Not) else literal
    assert isinstance(atom, Atom)
    return Edge(atom, negated=isinstance(literal, Not))


@lru_cache(maxsize=1024)
def move_negation_to_last_hop(formula: Formula) -> Formula:
    """Rewrite each ¬∃x (φ(x) ∧ r(x, y)) in `formula` as ∃x (φ(x) ∧ ¬r(x, y)).

    The two differ in their answers. This is how message passing encodes a negated path as a graph; a
    method that uses it has to learn the meaning from its training queries.
    """

    def rewrite_node(node: Node) -> Node:
        if isinstance(node, Not) and isinstance(node.body, Exists) and len(get_free_variables(node)) == 1:
            source, link = split_scope(node.body, *get_free_variables(node))
            if isinstance(link, Atom) and get_conjuncts(source) and len(to_dnf_clauses(source)) == 1:
                return Exists(node.body.variable, make_conjunction([source, Not(link)]))
        return map_children(node, rewrite_node)

    return Formula(formula.answer, rewrite_node(to_miniscope_form(formula)))
