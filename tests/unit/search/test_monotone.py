"""Test that a further condition raises no score, on a graph that is large enough to have a beam."""

import numpy as np
import pytest
import torch
from helpers.builders import make_random_edges, make_single_query_batch
from helpers.methods import build_test_method

from openworld.queries.budget import get_used_steps, set_step_limit
from openworld.search import monotone
from openworld.search.monotone import MonotoneSolver
from openworld.search.solver import Solver
from openworld.search.witnesses import find_witnesses

EDGES = make_random_edges(0, entity_count=300, relation_count=2, edge_count=3000)
TWO_HOPS = "?y : r1(a1, ?x) & r2(?x, ?y)"
THREE_HOPS = "?y : r1(a1, ?x) & r2(?x, ?z) & r1(?z, ?y)"


@pytest.fixture(scope="module")
def score_cache_and_settings():
    solver = build_test_method("qto", {"beam": 2, "exists": "probabilistic-sum"}, edges=EDGES).build_solver()
    return solver.score_cache, solver.settings


def count_increases(solver, query, condition):
    rng, increase_count = np.random.default_rng(0), 0
    for _ in range(10):
        anchors, relations = rng.integers(300, size=2).tolist(), rng.integers(4, size=3).tolist()
        before, after = (
            solver.solve(make_single_query_batch(text, anchors, relations))
            for text in (query, f"{query} & {condition}")
        )
        increase_count += bool((after > before * (1 + 1e-5)).any())
    return increase_count


@pytest.mark.parametrize(
    ("query", "condition"),
    [
        (TWO_HOPS, "r3(a2, ?x)"),
        (TWO_HOPS, "!r3(a1, ?x)"),
        (TWO_HOPS, "r3(?x, ?w) & r3(a2, ?w)"),
        (THREE_HOPS, "r3(a2, ?x)"),
        (THREE_HOPS, "r3(a2, ?z)"),
        ("?y : r1(a1, ?y) & r2(?y, ?x)", "r3(a2, ?x)"),
    ],
)
def test_condition_raises_scores_under_top_k_beam_but_not_under_threshold(score_cache_and_settings, query, condition):
    assert count_increases(MonotoneSolver(*score_cache_and_settings, 2**26), query, condition) == 0
    assert count_increases(Solver(*score_cache_and_settings, 2**26), query, condition) > 0


@pytest.mark.parametrize("condition", ["r3(?x, ?y)", "r3(?x, ?z)", "!r3(?x, ?y)", "(r3(?x, ?y) | r3(a2, ?z))"])
def test_condition_between_variables_raises_no_score(score_cache_and_settings, condition):
    assert count_increases(MonotoneSolver(*score_cache_and_settings, 2**26), THREE_HOPS, condition) == 0


def test_beam_falls_back_to_top_k_above_step_limits(score_cache_and_settings, monkeypatch):
    solver = MonotoneSolver(*score_cache_and_settings, 2**26)
    query = make_single_query_batch("?y : r1(?x, ?y)", [], [0])
    expected = Solver(*score_cache_and_settings, 2**26).solve(query)
    assert (solver.solve(query) > expected).any()
    with set_step_limit(10**6):
        assert torch.equal(solver.solve(query), expected)
    monkeypatch.setattr(monotone, "MAX_STEPS_PER_VARIABLE", 10**6)
    assert torch.equal(solver.solve(query), expected)


def test_witnesses_of_several_answers_share_one_search(score_cache_and_settings):
    solver, query = MonotoneSolver(*score_cache_and_settings, 2**26), make_single_query_batch(THREE_HOPS, [0], [0, 2])
    with set_step_limit(10**12):
        expected = [find_witnesses(solver, query, [answer])[0] for answer in range(10)]
        separate_steps = get_used_steps()
        actual = find_witnesses(solver, query, range(10))
        assert get_used_steps() - separate_steps < separate_steps / 2
    assert [witness.tied for witness in actual] == [witness.tied for witness in expected]
