import math
from functools import reduce

import numpy as np
import pytest
from helpers.builders import get_formula, make_random_queries, make_random_triples
from helpers.oracles import (
    ENTITY_COUNT,
    RELATION_COUNT,
    compute_sql_answers,
    draw_query_case,
    evaluate_by_enumeration,
    ground_atom,
)
from hypothesis import given, settings

from openworld.datasets.betae import read_betae_graph
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.logic.formula import Anchor, And, Atom, Exists, Not, Or, collect_variables
from openworld.logic.shapes import SHAPES
from openworld.queries import engine
from openworld.queries.betae import read_betae_queries
from openworld.queries.grounding import draw_queries


@settings(max_examples=1500)
@given(draw_query_case())
def test_engine_agrees_with_sql(case):
    query, queries, triples = case
    graph = Adjacency.from_triples(triples, ENTITY_COUNT, 2 * RELATION_COUNT)
    assert engine.compute_exact_answers(queries, graph)[0].tolist() == compute_sql_answers(query, triples)


@pytest.mark.parametrize("entities", [63, 64, 65, 130])
def test_sets_of_several_words_agree_with_sql(entities):
    triples = make_random_triples(np.random.default_rng(entities), entities, 1, 8 * entities)
    graph = Adjacency.from_triples(triples, entities, 2)
    queries = make_random_queries(
        get_formula("?y : r1(a1, ?x) & !r2(?x, ?y) & !r3(?y, ?y) & r4(?x, ?z) & r4(?z, ?y)"), graph, 2
    )
    for (anchor,), relations, actual in zip(
        queries.anchors,
        queries.relations.astype(str),
        map(engine.compute_exact_answers(queries, graph).__getitem__, range(2)),
        strict=True,
    ):
        r1, r2, r3, r4 = relations
        path = ("exists", "?z", ("and", ("atom", r4, "?x", "?z"), ("atom", r4, "?z", "?y")))
        negated = ("not", ("or", ("atom", r2, "?x", "?y"), ("atom", r3, "?y", "?y")))
        query = ("and", ("atom", r1, str(anchor), "?x"), ("and", negated, path))
        assert actual.tolist() == compute_sql_answers(query, triples, entities)


@settings(max_examples=300)
@given(draw_query_case())
def test_missing_link_counts_match_enumeration(case):
    _, queries, triples = case
    unobserved, observed = (
        Adjacency.from_triples(part, ENTITY_COUNT, 2 * RELATION_COUNT) for part in (triples, triples[::2])
    )
    true, seen = ({tuple(edge) for edge in graph.triples().tolist()} for graph in (unobserved, observed))

    def compute_negated_cost(atom, assignment):
        triple = ground_atom(atom, assignment, queries)
        return 0 if triple in seen else -1 if triple in true else -math.inf

    def negate(value):
        return 0 if value == -math.inf else -math.inf

    expected = evaluate_by_enumeration(
        queries.formula, compute_negated_cost, lambda a, b: a + b, max, negate, ENTITY_COUNT
    )
    answers = engine.compute_exact_answers(queries, unobserved)
    missing = engine.count_min_missing_edges(
        queries, answers, unobserved, engine.mark_missing_edges(observed, unobserved)
    )
    assert dict(zip(answers[0], missing[0], strict=True)) == {
        y: -value for y, value in enumerate(expected) if value > -math.inf
    }


def count_missing_by_matrices(formula, costs, anchors, relations):
    """[entities]: by trying every assignment at once. `costs` [relations, heads, tails] is infinite without an edge."""
    names = collect_variables(formula.body)

    def axis(term):
        if isinstance(term, Anchor):
            return anchors[term.slot]
        return np.arange(costs.shape[1]).reshape([-1 if name == term else 1 for name in names])

    def cost(node):
        match node:
            case Atom(relation, head, tail):
                return costs[relations[relation]][axis(head), axis(tail)]
            case Not(body):
                return np.where(np.isinf(cost(body)), 0, np.inf)
            case And(parts):
                return sum(map(cost, parts))
            case Or(parts):
                return reduce(np.minimum, map(cost, parts))
            case Exists(variable, body):
                return cost(body).min(axis=names.index(variable), keepdims=True)

    return cost(formula.body).min(axis=tuple(index for index, name in enumerate(names) if name != formula.answer))


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "4p"])
def test_row_search_and_backward_projection_match_plain_form(name):
    rng, count = np.random.default_rng(0), 70
    spokes = [(hub, 2 * hub, entity) for hub in (0, 1) for entity in rng.choice(count, 60, replace=False)]
    triples = rng.permutation(np.unique(np.concatenate([make_random_triples(rng, count, 2, 200), spokes]), axis=0))
    graph, observed = (Adjacency.from_triples(part, count, 4) for part in (triples, triples[::2]))
    costs = np.full((4, count, count), np.inf, np.float32)
    for edges, cost in ((graph, 1), (observed, 0)):
        costs[tuple(edges.triples().T[[1, 0, 2]])] = cost
    queries = draw_queries(name, get_formula(name), graph, 3000, rng)
    queries = queries.select_rows(np.arange(min(len(queries), 30)))
    answers = engine.compute_exact_answers(queries, graph)
    missing = engine.count_min_missing_edges(queries, answers, graph, engine.mark_missing_edges(observed, graph))
    assert len(answers.values)
    for index in range(len(queries)):
        expected = count_missing_by_matrices(queries.formula, costs, queries.anchors[index], queries.relations[index])
        assert answers[index].tolist() == np.flatnonzero(np.isfinite(expected)).tolist()
        assert missing[index].tolist() == expected[answers[index]].tolist()


def test_large_answer_set_is_sampled_uniformly():
    sets = np.tile(np.array([2**40 - 1, 2**10 - 1], np.uint64), (4000, 1))
    sample = engine.to_member_lists(sets, 10, np.random.default_rng(0)).values.reshape(4000, 10)
    assert (np.diff(sample) > 0).all()
    entities, counts = np.unique(sample, return_counts=True)
    assert entities.tolist() == [*range(40), *range(64, 74)]
    assert np.abs(counts - 800).max() < 4 * math.sqrt(4000 * 0.2 * 0.8)


def test_engine_reproduces_answers_of_wn18rr_qa(real_data):
    graph = read_betae_graph(real_data / "wn18rr-qa")
    observed, unobserved = graph.adjacency(TRAIN, VALID), graph.adjacency(TRAIN, VALID, TEST)
    published = read_betae_queries(real_data / "wn18rr-qa", "test", ["easy-answers", "hard-answers"], unobserved)
    assert len(published) == 14
    for queries, lists in published.values():
        easy = engine.compute_answer_sets(queries, observed)
        hard = engine.compute_answer_sets(queries, unobserved) & ~easy
        for actual, expected in zip(map(engine.to_member_lists, (easy, hard)), lists, strict=True):
            assert np.array_equal(actual.offsets, expected.offsets)
            assert np.array_equal(actual.values, expected.values)
