"""This module derives, from a question that may use literals, the query over entities that a method can score.

Each part that is never predicted becomes a lookup in a table of the entities, or pairs of them, that satisfy it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from openworld.graph.terms import TermIndex
from openworld.logic.formula import (
    Anchor,
    Atom,
    Constraint,
    Exists,
    Formula,
    LeftJoin,
    Node,
    Not,
    PathAtom,
    Term,
    Variable,
    collect_atoms,
    collect_terms,
    collect_variables,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
    make_disjunction,
    make_negation,
    map_children,
    strip_quantifiers,
)
from openworld.logic.normal_forms import insert_quantifier
from openworld.logic.property_paths import Lookup, PairTable, list_steps
from openworld.logic.question import NO_ANSWER, Question
from openworld.logic.text import format_template
from openworld.qa.graph_view import Query
from openworld.queries.binding import BoundQuery
from openworld.queries.relational import RelationalEvaluator


@dataclass(frozen=True)
class SearchPlan:
    """A plan says how to predict the answers of a bound query."""

    query: Query | None  # None if nothing can be predicted
    is_plain: bool = False  # whether `query` is the question itself
    value_body: Node = field(default_factory=lambda: make_conjunction([]))  # gives a predicted answer its literals
    tables: dict[PairTable, tuple[Node, list[Variable]]] = field(default_factory=dict)
    note: str | None = None

    def fill_tables(self, evaluator: RelationalEvaluator) -> None:
        """Compute the pairs of each lookup table with `evaluator`."""
        for table, (node, variables) in self.tables.items():
            if table.pairs is not None:
                continue
            ids = evaluator.solve(node, variables).to_matrix(variables)
            ids = ids[((ids >= 0) & (ids < evaluator.terms.graph.entity_count)).all(axis=1)]
            table.pairs = ids[:, [0, -1]] if variables else np.zeros((len(ids), 2), np.int64)


def plan_search(query: BoundQuery, terms: TermIndex) -> SearchPlan:
    """Return the plan for `query`, whose ids are those of `terms`."""
    question, planner = query.question, _Planner(query, terms)
    if not len(terms.graph.triples):
        return SearchPlan(None)
    if not query.value_variables and planner.convert(question.formula.body) == question.formula.body:
        return SearchPlan(Query(question, query.anchors, query.relations), is_plain=True)
    planner.tables.clear()
    answers = [variable for variable in question.answers if variable not in query.exact_variables]
    body = planner.quantify_values(question.formula.body, frozenset(answers))
    value_parts = [
        part for part in get_conjuncts(body) if (set(question.answers) - set(answers)) & set(collect_variables(part))
    ]
    # A literal in an answer belongs to an entity, which must be searched for even if it is not selected.
    answers += [v for part in value_parts for v in collect_variables(part) if v in get_free_variables(part)]
    answers, body = list(dict.fromkeys(answers)), planner.convert(body)
    if not collect_atoms(body) or (question.answers and not answers):
        return SearchPlan(None)
    if any(len(variables) > 2 for _, variables in planner.tables.values()):
        return SearchPlan(
            None, note="Nothing is predicted, because one condition on values joins three or more entities."
        )
    anchors = [term if term < terms.graph.entity_count else 0 for term in query.anchors]
    search_question = Question(
        Formula(answers[0] if answers else NO_ANSWER, body),
        replace(question.names, anchors=(*question.names.anchors, "")),
        tuple(answers),
    )
    relations = tuple(relation * terms.has_edges(relation) for relation in query.relations)
    value_body = strip_quantifiers(make_conjunction(value_parts))
    return SearchPlan(Query(search_question, (*anchors, 0), relations), False, value_body, planner.tables)


class _Planner:
    def __init__(self, query: BoundQuery, terms: TermIndex) -> None:
        self.query = query
        self.terms = terms
        self.tables: dict[PairTable, tuple[Node, list[Variable]]] = {}

    def quantify_values(self, node: Node, free_variables: frozenset[Variable]) -> Node:
        """Return `node` with each value variable but `free_variables` in its narrowest ∃, and no other ∃."""
        body = strip_quantifiers(node)
        variables = get_free_variables(body) & self.query.value_variables - free_variables
        for variable in sorted(variables, key=lambda v: (v not in self.query.exact_variables, v.name)):
            body = insert_quantifier(body, variable)
        return body

    def convert(self, node: Node) -> Node:
        """Return `node` with a lookup in place of each part that the solver cannot evaluate."""
        query, terms = self.query, self.terms
        match node:
            case Not(Exists() as body) if query.value_variables & set(collect_variables(body)):
                inner = self.convert(self.quantify_values(body, get_free_variables(body)))
                for variable in sorted(get_free_variables(inner) - get_free_variables(body), key=lambda v: v.name):
                    inner = Exists(variable, inner)
                return make_negation(inner)
            case Exists(variable, _) if variable in query.exact_variables:
                part = strip_quantifiers(node)
                is_trivial = isinstance(part, LeftJoin) and set(part.outputs).isdisjoint(get_free_variables(node))
                return make_conjunction([]) if is_trivial else self.build_lookup(node)
            case Exists(variable, body) if variable in query.value_variables:
                return make_disjunction([self.build_lookup(node), Exists(variable, self.convert(body))])
            case Constraint():
                return self.build_lookup(node)
            case Atom() | PathAtom():
                anchors = [query.anchors[term.slot] for term in collect_terms(node) if isinstance(term, Anchor)]
                if isinstance(node, Atom):
                    is_exact = not terms.has_edges(query.relations[node.relation])
                else:
                    is_exact = any(terms.has_literals(query.relations[step.relation]) for step in list_steps(node.path))
                return (
                    self.build_lookup(node) if is_exact or max(anchors, default=0) >= terms.graph.entity_count else node
                )
        return map_children(node, self.convert)

    def build_lookup(self, node: Node) -> PathAtom:
        variables = [variable for variable in collect_variables(node) if variable in get_free_variables(node)]
        table = PairTable(format_template(node, self.query.question.names, variables[:2]))
        self.tables[table] = node, variables
        ends: Sequence[Term] = variables if variables else (Anchor(len(self.query.anchors)),)
        return PathAtom(Lookup(table), ends[0], ends[-1])
