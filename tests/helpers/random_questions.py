"""Random questions in the whole language, and their answers from Oxigraph, which shares no code with the package.

They are the nested tuples of oracles.py, whose atoms may also have the relations `0+`, `0*` and `=`.
"""

import itertools

import numpy as np
import pyoxigraph

from helpers.oracles import ENTITY_COUNT, _draw_query, find_free_variables
from openworld.errors import OpenWorldError
from openworld.logic.parser import parse_question
from openworld.qa.options import QueryOptions, get_entity_columns

BASE_IRI = "http://example.org/"
RELATION_COUNT = 4


def format_named_query(query, entities, relations):
    match query:
        case ("atom", relation, *ends):
            head, tail = (end if end.startswith("?") else entities[int(end)] for end in ends)
            return (
                f"{head} = {tail}"
                if relation == "="
                else f"{relations[int(relation[0])]}{relation[1:]}({head}, {tail})"
            )
        case ("not", body):
            return f"!({format_named_query(body, entities, relations)})"
        case ("exists" | "forall" as quantifier, variable, body):
            return f"{quantifier} {variable} ({format_named_query(body, entities, relations)})"
    left, right = (format_named_query(operand, entities, relations) for operand in query[1:3])
    return f"({left} {query[0]} {right})"


def _add_random_paths(query, rng):
    if query[0] == "atom":
        kind = rng.choice(["", "+", "*", "="], p=[0.6, 0.15, 0.15, 0.1])
        return ("atom", "=" if kind == "=" else query[1] + kind, *query[2:])
    return tuple(_add_random_paths(part, rng) if isinstance(part, tuple) else str(part) for part in query)


def make_random_question(rng, entities, relations, *, answer_counts=(0, 1, 1, 2, 2, 3), include_paths=True):
    """The text of a question that the parser accepts, its answer variables, and its body as tuples."""
    while True:
        answer_variables = ["?y", "?x", "?z"][: rng.choice(answer_counts)]
        scope = ["?y", "?x", "?z"][: max(len(answer_variables), rng.integers(1, 4))]
        query = _draw_query(rng, scope, rng.integers(1, 4), itertools.count())
        query = _add_random_paths(query, rng) if include_paths else query
        text = (f"{', '.join(answer_variables)} : " if answer_variables else "") + format_named_query(
            query, entities, relations
        )
        try:
            parse_question(text)
        except OpenWorldError:
            continue
        return text, answer_variables, query


def make_random_facts(rng):
    """Triples of e0, e1, ... and r0, r1, ..., in which each of them occurs."""
    edge_indices = np.argwhere(
        rng.random((ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT)) < rng.uniform(0.05, 0.4)
    ).tolist()
    edge_indices += [(index, index % RELATION_COUNT, rng.integers(ENTITY_COUNT)) for index in range(ENTITY_COUNT)]
    return sorted({(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in edge_indices})


def compute_oxigraph_answers(sparql, facts):
    """A set of tuples of names. For ASK, it holds the empty tuple or nothing."""
    store = pyoxigraph.Store()
    store.extend(pyoxigraph.Quad(*(pyoxigraph.NamedNode(BASE_IRI + name) for name in fact)) for fact in facts)
    solutions = store.query(sparql)
    if isinstance(solutions, pyoxigraph.QueryBoolean):
        return {()} if solutions else set()
    return {tuple(value.value.removeprefix(BASE_IRI) for value in solution) for solution in solutions}


def to_sparql(answers, query):
    def format_all_values(variable):
        return f"VALUES {variable} {{ {' '.join(f':e{index}' for index in range(ENTITY_COUNT))} }}"

    def to_condition(part):
        match part:
            case ("atom", relation, *ends):
                head, tail = (end if end.startswith("?") else f":e{end}" for end in ends)
                return f"({head} = {tail})" if relation == "=" else f"EXISTS {{ {head} :r{relation} {tail} }}"
            case ("not", body):
                return f"(!{to_condition(body)})"
            case ("exists", variable, body):
                return f"EXISTS {{ {format_all_values(variable)} FILTER({to_condition(body)}) }}"
            case ("forall", variable, body):
                return to_condition(("not", ("exists", variable, ("not", body))))
            case ("->", first, second):
                return to_condition(("or", ("not", first), second))
        operator = {"and": "&&", "or": "||", "<->": "="}[part[0]]
        return f"(({to_condition(part[1])}) {operator} ({to_condition(part[2])}))"

    form = f"SELECT {' '.join(answers)}" if answers else "ASK"
    values = " ".join(map(format_all_values, sorted(find_free_variables(query))))
    return f"PREFIX : <{BASE_IRI}> {form} {{ {values} FILTER({to_condition(query)}) }}"


def get_known_answers(table):
    """In the form of `compute_oxigraph_answers`."""
    keys = table[table.known].filter(regex="key$")
    return {tuple(row) for row in keys.to_numpy().tolist()}


def compare_with_oxigraph(session, store, text, base_iri=None):
    """Return the known rows of `session` and the rows of the Oxigraph `store` for the SPARQL query `text`.

    Both are lists of distinct tuples, without blank nodes. A literal is its value, datatype and language.
    """
    result = session.run_query(text, QueryOptions(top=10_000))
    variables = result["variables"]
    actual = [
        tuple(
            (row[key], *types[variable]) if variable in types else row[key]
            for variable, (key, _) in zip(variables, get_entity_columns(variables), strict=True)
        )
        for row, types in zip(result["answers"], result["literal_types"], strict=True)
        if row["known"]
    ]
    solutions = store.query(text, base_iri=base_iri)
    if isinstance(solutions, pyoxigraph.QueryBoolean):
        return actual, [()] if solutions else []

    def convert_term(term):
        if not isinstance(term, pyoxigraph.Literal):
            return term and term.value
        is_text = term.language or term.datatype.value.endswith("#string")
        return term.value, "" if is_text else term.datatype.value, term.language or ""

    rows = ([solution[variable] for variable in variables] for solution in solutions)
    named_rows = (row for row in rows if not any(isinstance(term, pyoxigraph.BlankNode) for term in row))
    return actual, list(dict.fromkeys(tuple(map(convert_term, row)) for row in named_rows))
