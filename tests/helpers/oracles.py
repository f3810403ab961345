"""Independent answers to queries: by SQL, and by brute force. Neither uses the package's parser or normal forms.

A query here is nested tuples: ("atom", relation, head, tail), ("not", q), ("and" | "or" | "->" | "<->", q, q) or
("exists" | "forall", variable, q). Variables start with "?", and the answer is ?y.
"""

import itertools
import sqlite3

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from openworld.errors import OpenWorldError
from openworld.logic import formula as ast
from openworld.logic.parser import parse_question
from openworld.queries.query_set import QuerySet

ENTITY_COUNT = 5
RELATION_COUNT = 2  # without inverses


def format_query(query):
    match query:
        case ("atom", relation, head, tail):
            return f"{relation}({head}, {tail})"
        case ("not", body):
            return f"!({format_query(body)})"
        case ("exists" | "forall" as quantifier, variable, body):
            return f"{quantifier} {variable} ({format_query(body)})"
    return f"({format_query(query[1])} {query[0]} {format_query(query[2])})"


def find_free_variables(query):
    match query:
        case ("atom", _, *ends):
            return {end for end in ends if end.startswith("?")}
        case ("exists" | "forall", variable, body):
            return find_free_variables(body) - {variable}
    return set().union(*map(find_free_variables, query[1:]))


def compute_sql_answers(query, triples, entity_count=ENTITY_COUNT):
    """Entities are written as numbers, and so are relations; an odd one is an inverse."""

    def to_condition(part):
        match part:
            case ("atom", relation, head, tail):
                ends = [f"{end[1:]}.id" if end.startswith("?") else end for end in (head, tail)]
                head, tail = ends[::-1] if int(relation) % 2 else ends
                return f"EXISTS (SELECT 1 FROM edge WHERE h = {head} AND r = {int(relation) // 2 * 2} AND t = {tail})"
            case ("not", body):
                return f"NOT ({to_condition(body)})"
            case ("exists", variable, body):
                return f"EXISTS (SELECT 1 FROM entity {variable[1:]} WHERE {to_condition(body)})"
            case ("forall", variable, body):
                return f"(SELECT MIN({to_condition(body)}) FROM entity {variable[1:]})"
        operator = {"and": "AND", "or": "OR", "->": "<=", "<->": "="}[part[0]]
        return f"(({to_condition(part[1])}) {operator} ({to_condition(part[2])}))"

    for variable in sorted(find_free_variables(query) - {"?y"}):
        query = ("exists", variable, query)
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE entity (id); CREATE TABLE edge (h, r, t)")
    database.executemany("INSERT INTO entity VALUES (?)", [(entity,) for entity in range(entity_count)])
    database.executemany("INSERT INTO edge VALUES (?, ?, ?)", triples.tolist())
    answers_of_query = [
        row[0] for row in database.execute(f"SELECT y.id FROM entity y WHERE {to_condition(query)} ORDER BY 1")
    ]
    database.close()
    return answers_of_query


def _draw_query(rng, scope, depth, fresh):
    kinds = ["atom", "and", "or", "not", "exists", "hop", "forall", "->", "<->"]
    weights = np.array([2, 5, 2, 1.5, 1, 2, 0.7, 0.5, 0.2])
    kind = rng.choice(kinds, p=weights / weights.sum()) if depth else "atom"
    if kind == "atom":
        ends = [rng.choice(scope), rng.choice(scope) if rng.random() < 0.55 else rng.integers(ENTITY_COUNT)]
        ends = ends if rng.random() < 0.97 else rng.integers(ENTITY_COUNT, size=2)
        return ("atom", str(rng.integers(2 * RELATION_COUNT)), *map(str, rng.permutation(np.array(ends, str))))
    if kind == "not":
        return ("not", _draw_query(rng, scope, depth - 1, fresh))
    if kind in ("exists", "forall", "hop"):
        variable, outer = f"?v{next(fresh)}", str(rng.choice(scope))
        if kind == "hop":
            link = ("atom", str(rng.integers(2 * RELATION_COUNT)), *map(str, rng.permutation([variable, outer])))
            return ("exists", variable, ("and", _draw_query(rng, [variable], depth - 1, fresh), link))
        return (str(kind), variable, _draw_query(rng, [outer, variable, variable], depth - 1, fresh))
    return (str(kind), *(_draw_query(rng, scope, depth - 1, fresh) for _ in range(2)))


@st.composite
def draw_query_case(draw):
    """A random answerable query, the same as a set of one, and a random graph's triples."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    for _ in range(50):
        scope = ["?y", "?x", "?z"][: rng.integers(1, 4)]
        query = _draw_query(rng, scope, rng.integers(1, 5), itertools.count())
        try:
            question = parse_question(f"?y : {format_query(query)}")
        except OpenWorldError:
            continue
        ids = (
            np.array([list(map(int, names))], np.int32) for names in (question.names.anchors, question.names.relations)
        )
        triples_drawn = np.argwhere(rng.random((ENTITY_COUNT, RELATION_COUNT, ENTITY_COUNT)) < rng.uniform(0.1, 0.6))
        return query, QuerySet("random", question.formula, *ids), (triples_drawn * [1, 2, 1]).astype(np.int32)
    return assume(False)


def evaluate_by_enumeration(formula, atom_value, both, either, negate, entity_count):
    """Each answer's value, by trying every assignment. ∃ is `max`; `atom_value` takes an atom and an assignment."""

    def value(node, assignment):
        match node:
            case ast.Atom():
                return atom_value(node, assignment)
            case ast.Not(body):
                return negate(value(body, assignment))
            case ast.Exists(variable, body):
                return max(value(body, {**assignment, variable: entity}) for entity in range(entity_count))
        first, *rest = (value(part, assignment) for part in node.parts)
        for other in rest:
            first = (both if isinstance(node, ast.And) else either)(first, other)
        return first

    body = formula.body
    for variable in ast.get_free_variables(body) - {formula.answer}:
        body = ast.Exists(variable, body)
    return [value(body, {formula.answer: entity}) for entity in range(entity_count)]


def ground_atom(atom, assignment, queries, row=0):
    head, tail = (
        queries.anchors[row, end.slot] if isinstance(end, ast.Anchor) else assignment[end]
        for end in (atom.head, atom.tail)
    )
    return int(head), int(queries.relations[row, atom.relation]), int(tail)
