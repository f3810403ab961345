import itertools

import numpy as np
import pytest
import torch
from helpers.builders import CPU, get_formula, make_graph
from hypothesis import given
from hypothesis import strategies as st

from openworld.errors import OpenWorldError
from openworld.evaluation.cardinality import (
    ESTIMATORS,
    THRESHOLDS,
    CountingScorer,
    compute_cardinality_error,
    estimate_counts,
    select_best_estimator,
)
from openworld.evaluation.evaluator import evaluate_links, evaluate_queries
from openworld.evaluation.metrics import METRICS, add_group_means, aggregate_over_queries, compute_answer_metrics
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TEST, TRAIN
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.queries.engine import compute_dense_answers
from openworld.queries.query_set import EvaluationQueries, QuerySet
from openworld.queries.ragged import Ragged
from openworld.queries.sampling import sample_queries


def make_ragged(lists):
    return Ragged.from_lengths(
        np.array([len(values) for values in lists]), np.array([*itertools.chain(*lists)], np.int32)
    )


def make_queries(easy, hard, name="1p"):
    """Query i has the anchor i, so a table of scores can be looked up by anchor."""
    ids = np.arange(len(hard), dtype=np.int32)[:, None]
    return EvaluationQueries(
        name,
        get_formula(name),
        ids,
        0 * ids,
        make_ragged(easy),
        make_ragged(hard),
        make_ragged(hard),
        make_ragged(easy),
    )


def evaluate(scores, easy, hard, batch_size=None):
    scores = torch.as_tensor(scores, dtype=torch.float32)
    ranker = Ranker(lambda batch: scores[batch.anchors[:, 0]], "my-method", scores.shape[1], CPU)
    ranker.batch_size = batch_size or ranker.batch_size
    metrics, ranks = evaluate_queries(ranker, lambda formula: True, [make_queries(easy, hard)], "test")
    return metrics["1p"], ranks.to_pandas()


@pytest.mark.parametrize("answer", [0, 4, 9])
def test_constant_scorer_gets_expectation_over_tie_orders(answer):
    metrics, _ = evaluate([[1.0] * 10], [[]], [[answer]])
    assert metrics == pytest.approx({"mrr": 0.2929, "hits_at_1": 0.1, "hits_at_3": 0.3, "hits_at_10": 1}, abs=1e-4)


def test_grouping_by_relation_changes_only_the_scoring_order(umls):
    (queries,) = sample_queries(umls, "test", ["2i"], 100)
    table, scored_relations = torch.rand(umls.entity_count, umls.entity_count), []

    def score(batch):
        scored_relations.extend(batch.relations.tolist())
        return table[batch.anchors].sum(dim=1)

    results = []
    for is_grouped in (False, True):
        ranker = Ranker(score, "", umls.entity_count, CPU, group_by_relation=is_grouped)
        ranker.batch_size = 7
        results.append(ranker.rank(queries, [queries.easy, queries.hard], [queries.hard, queries.easy_sample]))
    np.testing.assert_equal(*results)
    assert scored_relations == queries.relations.tolist() + sorted(queries.relations.tolist())


def test_nan_score_is_error_that_names_method():
    with pytest.raises(OpenWorldError, match="my-method gave a NaN"):
        evaluate([[0.0, float("nan"), 1.0]], [[]], [[1]])


def test_other_answers_do_not_count_against_answer():
    _, ranks = evaluate([[5, 4, 3, 2, 1]], [[0]], [[2, 3]])
    assert ranks[["kind", "answer", "above", "tied"]].values.tolist() == [
        ["hard", 2, 1, 0],
        ["hard", 3, 1, 0],
        ["easy", 0, 0, 0],
    ]


def test_infinite_scores_rank_and_tie_like_any_others():
    inf = float("inf")
    _, ranks = evaluate([[inf, inf, -inf, -inf, -inf, 0]], [[4]], [[0, 2]])
    assert ranks[ranks.kind == "hard"][["above", "tied"]].values.tolist() == [[0, 1], [2, 1]]


@given(st.integers(0, 12), st.integers(0, 12))
def test_tie_metrics_are_means_over_possible_ranks(above, tied):
    actual = compute_answer_metrics(np.array([above]), np.array([tied]))
    ranks = np.arange(above + 1, above + tied + 2)
    assert actual["mrr"][0] == pytest.approx(np.mean(1 / ranks))
    assert [actual[f"hits_at_{k}"][0] for k in (1, 3, 10)] == pytest.approx([np.mean(ranks <= k) for k in (1, 3, 10)])


@given(st.integers(0, 1000), st.integers(1, 7))
def test_ranks_match_plain_count_at_any_batch_size(seed, batch_size):
    rng = np.random.default_rng(seed)
    scores = rng.integers(4, size=(6, 9))
    easy, hard = zip(
        *((sorted(order[:2]), sorted(order[2 : rng.integers(3, 7)])) for order in (rng.permutation(9) for _ in scores)),
        strict=True,
    )
    _, ranks = evaluate(scores, easy, hard, batch_size)
    assert len(ranks) == sum(map(len, easy + hard))
    for row in ranks.itertuples():
        rivals = np.delete(scores[row.query], easy[row.query] + hard[row.query])
        answer_score = scores[row.query, row.answer]
        assert (row.above, row.tied) == ((rivals > answer_score).sum(), (rivals == answer_score).sum())


def test_answers_are_averaged_before_queries():
    actual = aggregate_over_queries(np.array([0, 0, 0, 1]), np.array([0, 0, 0, 3]), np.zeros(4, int))
    assert actual["mrr"] == pytest.approx((1 + 1 / 4) / 2)


def test_links_are_averaged_over_triples_in_both_directions():
    graph = make_graph(["a r b", "c r d"], ["a r c"], ["a r d", "c r b"])
    ranker = Ranker(lambda batch: torch.tensor([[4.0, 3, 2, 1]]).repeat(len(batch), 1), "", 4, CPU)
    # The ranks of d, b, then backwards of a and c; every known fact is filtered.
    expected = np.mean([1 / 2, 1 / 2, 1, 1 / 2])
    assert evaluate_links(ranker, graph.adjacency(TEST), graph.adjacency(TRAIN, 1, TEST))["mrr"] == pytest.approx(
        expected
    )


def test_unsupported_shape_has_no_figure_and_no_mean():
    ranker = Ranker(lambda batch: torch.zeros(len(batch), 3), "", 3, CPU)
    sets = [make_queries([[]], [[0]], "2in"), make_queries([[]], [[1]])]
    metrics, ranks = evaluate_queries(ranker, lambda formula: not formula.has_negation, sets, "test")
    assert list(metrics) == ["1p"]
    assert ranks["query"].to_pylist() == [1]
    scored = {
        name: dict.fromkeys(METRICS, index)
        for index, name in enumerate([*SHAPE_GROUPS["avg_p"], *SHAPE_GROUPS["avg_n"][:4]])
    }
    assert add_group_means(scored)["avg_p"]["mrr"] == 4
    assert "avg_n" not in add_group_means(scored)


def test_answer_counts_choose_their_threshold_and_report_error():
    truths = torch.tensor([[1, 0.65, 0.55, 0.5], [1, 1, 0.65, 0.55], [0.65, 0.55, 0.5, 0.5]])
    queries = make_queries([[0], [0, 1], []], [[1], [2], [0]])
    counting = CountingScorer(lambda batch: truths[batch.anchors[:, 0]])
    evaluate_queries(Ranker(counting, "", 4, CPU), lambda formula: True, [queries], "valid")
    estimates = counting.get_estimates([queries])[queries.shape]
    assert compute_cardinality_error(estimates, queries, select_best_estimator(estimates, queries)) == pytest.approx(
        {"estimator": "at least 0.6", "mape": 0, "spearman": 1}
    )
    assert compute_cardinality_error(estimates, queries, ESTIMATORS.index("at least 1.0"))["mape"] == pytest.approx(
        (1 / 2 + 1 / 3 + 1) / 3
    )


def test_answer_counts_match_plain_count_over_several_tiles():
    truths = np.random.default_rng(0).integers(0, 21, (7, 50_000)).astype(np.float32) / 20
    plain = [(truths >= np.float32(threshold)).sum(axis=1) for threshold in THRESHOLDS]
    expected = np.stack([*plain, truths.sum(axis=1, dtype=np.float64)], axis=1)
    assert estimate_counts(torch.from_numpy(truths)).numpy() == pytest.approx(expected, rel=1e-6)


def test_demoting_known_answers_raises_mrr_but_not_mrr_new(umls):
    sets, train = sample_queries(umls, "test", ["2p", "2in", "inp"], 60), umls.adjacency(TRAIN)
    noise = torch.rand(umls.relation_count, umls.entity_count, generator=torch.Generator().manual_seed(0))

    def measure_metrics(weight):
        def score(batch):
            queries = QuerySet("", batch.formula, batch.anchors.numpy(), batch.relations.numpy())
            return noise[batch.relations[:, 0]] + weight * torch.from_numpy(compute_dense_answers(queries, train))

        return evaluate_queries(Ranker(score, "", umls.entity_count, CPU), lambda formula: True, sets, "test", train)

    (faithful, ranks), (trick, _) = measure_metrics(2), measure_metrics(-2)
    assert faithful["2p"]["mrr_new"] == faithful["2p"]["mrr"] == trick["2p"]["mrr"]
    assert trick["2in"]["mrr"] > faithful["2in"]["mrr"]
    for queries in sets[1:]:
        by_query = []
        for row, known in enumerate(compute_dense_answers(queries, train)):
            scores, others = noise[queries.relations[row, 0]].numpy(), ~known
            others[[*queries.easy[row], *queries.hard[row]]] = False
            ranks_of_answers = [
                1 + (scores[others] > scores[answer]).sum() for answer in queries.hard[row] if not known[answer]
            ]
            by_query += [np.mean(1 / np.array(ranks_of_answers))] if ranks_of_answers else []
        for metrics in (faithful, trick):
            assert metrics[queries.shape]["mrr_new"] == pytest.approx(np.mean(by_query))
    assert ranks.to_pandas().query("kind == 'easy'").above_new.isna().all()
