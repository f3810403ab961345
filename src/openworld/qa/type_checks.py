"""This module rejects a query with an atom that entity types make unsatisfiable, and suggests corrections."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from openworld.errors import OpenWorldError
from openworld.logic.formula import (
    Anchor,
    Atom,
    Node,
    PathAtom,
    Term,
    Variable,
    get_children,
    get_conjuncts,
    strip_quantifiers,
    substitute,
)
from openworld.logic.property_paths import Closure, Step
from openworld.logic.text import format_node, quote_name
from openworld.qa.graph_view import GraphView, Query

MAX_LISTED_TYPES = 4


class AtomEndpoint(NamedTuple):
    """An endpoint is one argument of an atom, with the directed relation id whose edges start at it."""

    atom: Atom | PathAtom
    term: Term
    relation: int


def check_types(query: Query, graph_view: GraphView) -> None:
    """Raise `OpenWorldError` if the entity types of `graph_view` make an atom of `query` unsatisfiable."""
    if graph_view.schema.is_typed.any():
        _TypeChecker(query, graph_view).check(query.formula.body, [])


def format_type_union(types: list[str] | tuple[str, ...]) -> str:
    """Join `types` with "or", truncating a long list. An empty list gives "anything"."""
    suffix = " or others" if len(types) > MAX_LISTED_TYPES else ""
    return " or ".join(types[:MAX_LISTED_TYPES]) + suffix or "anything"


class _TypeChecker:
    def __init__(self, query: Query, graph_view: GraphView) -> None:
        self.query = query
        self.known = graph_view
        self.schema = graph_view.schema

    def iter_endpoints(self, atom: Node) -> Iterator[AtomEndpoint]:
        match atom:
            case Atom(slot, head, tail):
                relation = self.query.relations[slot]
            case PathAtom(Closure(Step(slot, inverse), False), head, tail):
                relation = self.query.relations[slot] ^ inverse
            case _:
                return
        yield from (AtomEndpoint(atom, head, relation), AtomEndpoint(atom, tail, relation ^ 1))

    def check(self, node: Node, asserted: list[AtomEndpoint]) -> None:
        """Check the types in `node`. `asserted` holds the endpoints of the atoms in its enclosing conjunctions."""
        conjuncts = get_conjuncts(strip_quantifiers(node))
        for conjunct in conjuncts:
            for endpoint in self.iter_endpoints(conjunct):
                if not self.is_compatible(endpoint, asserted):
                    raise OpenWorldError(self.format_type_error(endpoint, asserted))
                asserted = [*asserted, endpoint]
        for conjunct in conjuncts:
            for child in get_children(conjunct):
                self.check(child, asserted)

    def is_compatible(self, endpoint: AtomEndpoint, asserted: list[AtomEndpoint]) -> bool:
        if isinstance(endpoint.term, Anchor):
            type_index = self.schema.type_indices[self.query.anchors[endpoint.term.slot]]
            return bool(self.schema.get_compatible_head_mask(endpoint.relation)[type_index])
        return bool(
            self.get_compatible_type_mask(
                [endpoint, *(other for other in asserted if other.term == endpoint.term)]
            ).any()
        )

    def get_compatible_type_mask(self, endpoints: list[AtomEndpoint]) -> np.ndarray:
        """Return a mask over type indices: the non-empty type sets that are compatible with all `endpoints`."""
        return np.all(
            [
                self.schema.is_typed,
                *(self.schema.get_compatible_head_mask(endpoint.relation) for endpoint in endpoints),
            ],
            axis=0,
        )

    def format_type_error(self, endpoint: AtomEndpoint, asserted: list[AtomEndpoint]) -> str:
        question, schema = self.query.question, self.schema
        same_term_endpoints = [other for other in asserted if other.term == endpoint.term]
        if isinstance(endpoint.term, Variable):
            reasons = (
                f"{self.format_atom(other.atom)} needs {format_type_union(schema.get_head_types(other.relation))}"
                for other in (*same_term_endpoints, endpoint)
            )
            problem = (
                f"{question.names.format_term(endpoint.term)} can have no type: "
                f"{', and '.join(dict.fromkeys(reasons))}."
            )
        else:
            entity_types = format_type_union(schema.get_entity_types(self.query.anchors[endpoint.term.slot]))
            problem = (
                f"{self.format_atom(endpoint.atom)} cannot hold: "
                f"{question.names.format_term(endpoint.term)} has the type {entity_types}."
            )
        directions = (
            f"{self.known.relations.get_label(relation // 2)} goes "
            f"from {format_type_union(schema.get_head_types(relation))} "
            f"to {format_type_union(schema.get_head_types(relation ^ 1))}."
            for relation in dict.fromkeys(
                other.relation & ~1
                for other in (endpoint, *same_term_endpoints)
                if other is endpoint or isinstance(endpoint.term, Variable)
            )
        )
        suggestions = dict.fromkeys(self.iter_suggestions(endpoint, asserted))
        hint = [f"Did you mean {' or '.join(suggestions)}?"] if suggestions else []
        return " ".join([problem, *directions, *hint, "--ignore-types asks anyway."])

    def iter_suggestions(self, endpoint: AtomEndpoint, asserted: list[AtomEndpoint]) -> Iterator[str]:
        """Yield each conflicting atom that is valid when reversed, then the atom with each valid same-named entity."""
        all_endpoints = [
            *(other for other in asserted if other.atom != endpoint.atom),
            *self.iter_endpoints(endpoint.atom),
        ]
        conflicting_atoms = [
            other.atom for other in asserted if other.term == endpoint.term and isinstance(endpoint.term, Variable)
        ]
        for atom in (endpoint.atom, *conflicting_atoms):
            swapped = substitute(atom, {atom.head: atom.tail, atom.tail: atom.head})
            remaining_endpoints = [other for other in all_endpoints if other.atom != atom]
            if all(
                self.is_compatible(swapped_endpoint, [*remaining_endpoints, *self.iter_endpoints(swapped)])
                for swapped_endpoint in self.iter_endpoints(swapped)
            ):
                yield self.format_atom(swapped)
        if isinstance(endpoint.term, Anchor):
            entities, names = self.known.entities, self.query.question.names
            compatible_mask = self.schema.get_compatible_head_mask(endpoint.relation) & self.schema.is_typed
            for entity_id in entities.find_same_name_indices(self.query.anchors[endpoint.term.slot]):
                if compatible_mask[self.schema.type_indices[entity_id]]:
                    text = format_node(
                        endpoint.atom, names.replace_anchor(endpoint.term.slot, entities.keys[entity_id])
                    )
                    yield (
                        f"{text}, with the {format_type_union(self.schema.get_entity_types(entity_id))} "
                        f"{quote_name(entities.names[entity_id])}"
                    )

    def format_atom(self, atom: Node) -> str:
        return format_node(atom, self.query.question.names)
