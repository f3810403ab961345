import numpy as np
import pytest
from helpers.builders import make_graph, make_random_triples
from scipy import stats

from openworld.evaluation.jackknife import EdgeGroups
from openworld.evaluation.statistics import EDGE_GROUP_COUNT, Measurement, QueryNoise, Variance, apply_holm_correction
from openworld.queries.engine import compute_exact_answers
from openworld.queries.sampling import sample_queries

NOTHING_SHARED = np.zeros((2, 0), int)
QUERIES, EDGES, SHAPES, TRIALS = 150, 25, 2, 600


def simulate_p_value(rng, seeds, of_seeds, of_edges, lead=0.0):
    """Two methods on queries of three answers. Two of those rest on the query's own edge, and one on any other."""
    query, noise, by_seed = np.repeat(np.arange(QUERIES), 3), [], [[], []]
    edge_luck = rng.normal(0, of_edges, (2, EDGES))
    seed_luck = [rng.normal(0, of_seeds, (count, 1)) * (count > 1) for count in seeds]
    for _ in range(SHAPES):
        edge = rng.integers(EDGES, size=(QUERIES, 2))[:, [0, 0, 1]].ravel()
        difficulty = rng.random(QUERIES)[query]
        values = [
            difficulty
            + edge_effects[edge]
            + luck
            + rng.normal(0, 0.1, QUERIES)[query]
            + rng.normal(0, 0.1, (len(luck), len(query)))
            for edge_effects, luck in zip(edge_luck, seed_luck, strict=True)
        ]
        values[0] += lead
        lost = np.stack([np.arange(len(query)), edge % EDGE_GROUP_COUNT])
        noise.append(QueryNoise.from_answers(values[0].mean(axis=0) - values[1].mean(axis=0), query, lost))
        for seed_values, method_values in zip(by_seed, values, strict=True):
            seed_values.append(method_values.mean(axis=1))
    first, second = (np.mean(method_values, axis=0) for method_values in by_seed)
    variances = QueryNoise.compute_mean_variance(noise), Variance.from_mean_difference(first, second)
    return Measurement(first.mean() - second.mean(), variances).compute_p_value()


def measure_rejection_rate(trials, **noise):
    rng = np.random.default_rng(0)
    return np.mean([simulate_p_value(rng, **noise) < 0.05 for _ in range(trials)])


# A method with one seed stands for one that is not trained.
@pytest.mark.parametrize(
    ("seeds", "of_seeds", "of_edges"),
    [((3, 3), 0, 0), ((3, 3), 0.05, 0), ((3, 3), 0, 0.1), ((3, 3), 0.02, 0.05), ((2, 1), 0.02, 0), ((5, 3), 0.05, 0.1)],
)
def test_false_positive_rate_is_at_most_seven_percent(seeds, of_seeds, of_edges):
    assert measure_rejection_rate(TRIALS, seeds=seeds, of_seeds=of_seeds, of_edges=of_edges) <= 0.07


def test_real_difference_is_significant():
    """Its standard error is about 0.023."""
    assert measure_rejection_rate(200, seeds=(3, 3), of_seeds=0.02, of_edges=0.05, lead=0.1) > 0.8


def test_with_one_source_of_noise_test_is_students_or_welchs():
    rng = np.random.default_rng(1)
    first, second = rng.normal(0, 1, 3), rng.normal(2, 3, 6)
    welch = Measurement(first.mean() - second.mean(), (Variance.from_mean_difference(first, second),))
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert (welch.compute_p_value(), *welch.compute_interval()) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    values = rng.normal(0.4, 1, 15)
    noise = QueryNoise.compute_mean_variance([QueryNoise.from_answers(values, np.arange(15), NOTHING_SHARED)])
    assert Measurement(values.mean(), (noise,)).compute_p_value() == pytest.approx(stats.ttest_1samp(values, 0).pvalue)
    assert Measurement(0.0, (Variance(0.0, 1),)).compute_p_value() == 1


def test_repeated_edges_do_not_reduce_variance():
    values = np.random.default_rng(2).random(EDGE_GROUP_COUNT)
    edge = np.tile(np.arange(EDGE_GROUP_COUNT), 30)
    answers = np.arange(len(edge))
    noise = QueryNoise.from_answers(values[edge], answers, np.stack([answers, edge]))
    for shapes in (1, 3):
        assert QueryNoise.compute_mean_variance([noise] * shapes).value == pytest.approx(
            values.var(ddof=1) / EDGE_GROUP_COUNT, rel=0.01
        )


def test_jackknife_dependencies_match_answers_on_reduced_graph():
    rng = np.random.default_rng(0)
    rows = [f"e{h} r{r} e{t}" for h, r, t in rng.permutation(make_random_triples(rng, 25, 4, 260)).tolist()]
    graph = make_graph(rows[:180], rows[180:200], rows[200:])
    edges = EdgeGroups(graph)
    assert (edges.group >= 0).sum() == 2 * len(rows[200:])
    for queries in sample_queries(graph, "test", ["1p", "3p", "up", "3c"], 30):
        answers, groups = edges.find_answer_dependencies(queries)
        assert len(answers)
        for group in range(EDGE_GROUP_COUNT):
            left = compute_exact_answers(queries, graph.build_adjacency(edges.complete.triples()[edges.group != group]))
            assert answers[groups == group].tolist() == np.flatnonzero(~queries.hard.is_in(left)).tolist()


def test_holm_adjustment_counts_omitted_tests():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert apply_holm_correction([0.04, 0.01], test_count=3) == pytest.approx([0.08, 0.03])
