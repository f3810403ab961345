"""This module detects likely mistakes in a query and suggests corrections."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from openworld.logic.formula import (
    Anchor,
    Atom,
    Exists,
    Node,
    PathAtom,
    Variable,
    collect_atoms,
    collect_atoms_and_paths,
    collect_positive_atoms,
    collect_variables,
    get_free_variables,
    make_conjunction,
    map_children,
    strip_quantifiers,
    substitute,
)
from openworld.logic.property_paths import Closure, Step
from openworld.logic.text import Names, format_node, quote_name
from openworld.qa.graph_view import GraphView, Query
from openworld.qa.known_answers import PreparedQuery


def collect_hints(prepared_query: PreparedQuery, graph_view: GraphView, known_count: int) -> list[str]:
    """Return notes on likely mistakes in `prepared_query`, which has `known_count` known answers in `graph_view`."""
    bound, terms = prepared_query.bound, graph_view.terms
    notes = [
        f"{quote_name(terms.get_texts(term)[1])} has no edges, so nothing is predicted for it."
        for term in dict.fromkeys(
            bound.anchors[term.slot]
            for atom in collect_atoms_and_paths(bound.question.formula.body)
            if isinstance(atom, PathAtom) or terms.has_edges(bound.relations[atom.relation])
            for term in (atom.head, atom.tail)
            if isinstance(term, Anchor)
        )
        if graph_view.graph.entity_count <= term < terms.first_literal
    ]
    if not (query := prepared_query.plan.query):
        return notes
    if prepared_query.plan.is_plain:  # otherwise the rewritten query could not be written down
        notes += _iter_hierarchy_hints(query, graph_view)
    if not known_count:
        notes += _iter_direction_hints(query, graph_view)
    if not query.question.answers and (
        free_names := sorted(variable.name for variable in get_free_variables(query.formula.body))
    ):
        notes.append(f"To list the values of ?{free_names[0]}, make it the answer, as in '?{free_names[0]} : ...'.")
    return notes


def _iter_hierarchy_hints(query: Query, graph_view: GraphView) -> Iterator[str]:
    """Yield a rewritten query that includes subclasses, if a constant in `query` has any.

    An edge to a subclass does not imply an edge to its class, so the original query may miss most answers.
    """
    hierarchy_relations = graph_view.hierarchies
    relation_by_anchor: dict[Anchor, int] = {}
    for atom in collect_atoms(query.formula.body):
        for term, relation in itertools.product((atom.head, atom.tail), hierarchy_relations):
            if isinstance(term, Anchor) and query.relations[atom.relation] not in hierarchy_relations:
                entity = query.anchors[term.slot]
                if set(graph_view.get_neighbors(entity, relation ^ 1).tolist()) - {entity}:
                    relation_by_anchor.setdefault(term, relation)
    if not relation_by_anchor:
        return
    used_names = {variable.name for variable in collect_variables(query.formula.body)}
    fresh_variables = (Variable(name) for number in itertools.count(1) if (name := f"sub{number}") not in used_names)

    def expand_subclasses(node: Node) -> Node:
        if not isinstance(node, Atom) or query.relations[node.relation] in hierarchy_relations:
            return map_children(node, expand_subclasses)
        subclass_variables = {
            term: next(fresh_variables)
            for term in (node.head, node.tail)
            if isinstance(term, Anchor) and term in relation_by_anchor
        }
        slots = {
            term: len(query.relations) + hierarchy_relations.index(relation_by_anchor[term])
            for term in subclass_variables
        }
        closure_atoms = [
            PathAtom(Closure(Step(slots[term]), reflexive=True), subclass_variables[term], term)
            for term in subclass_variables
        ]
        expanded_node = make_conjunction([substitute(node, subclass_variables), *closure_atoms])
        for variable in subclass_variables.values():
            expanded_node = Exists(variable, expanded_node)
        return expanded_node

    names = graph_view.get_labels(replace(query, relations=(*query.relations, *hierarchy_relations)))
    text = replace(query.question, names=names).to_text(strip_quantifiers(expand_subclasses(query.formula.body)))
    subjects = " and ".join(map(names.format_term, relation_by_anchor))
    yield f"{subjects} {'has' if len(relation_by_anchor) == 1 else 'have'} narrower terms. To include them, ask: {text}"


def _iter_direction_hints(query: Query, graph_view: GraphView) -> Iterator[str]:
    """Yield a note for each atom whose constant has edges only in the opposite direction, on an untyped graph."""
    names: Names = query.question.names
    for atom in (
        dict.fromkeys(collect_positive_atoms(query.formula.body)) if not graph_view.schema.is_typed.any() else ()
    ):
        relation = query.relations[atom.relation]
        for term, outgoing_relation in ((atom.head, relation), (atom.tail, relation ^ 1)):
            if isinstance(term, Anchor) and not len(
                graph_view.get_neighbors(query.anchors[term.slot], outgoing_relation)
            ):
                swapped = substitute(atom, {atom.head: atom.tail, atom.tail: atom.head})
                if len(graph_view.get_neighbors(query.anchors[term.slot], outgoing_relation ^ 1)):
                    yield (
                        f"{names.format_term(term)} has such edges only the other way round: "
                        f"{format_node(swapped, names)}"
                    )
                    break
