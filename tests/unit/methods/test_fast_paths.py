"""These tests compare each fast path of training and scoring with a float64 reference."""

import numpy as np
import pytest
import torch
from helpers.builders import get_formula, make_batch, make_random_queries, set_work_sizes
from helpers.methods import EDGES, EMBEDDING_METHODS, build_test_method, make_objective
from hypothesis import given
from hypothesis import strategies as st

from openworld.methods import embedding
from openworld.methods.betae.gamma_functions import compute_digamma, compute_log_gamma
from openworld.methods.gqe_l1.model import compute_l1_distance
from openworld.methods.negatives import compute_inclusion_probabilities, draw_systematic_sample
from openworld.methods.pairwise import pairwise
from openworld.nn.compile import can_compile
from openworld.nn.matmul import compute_inner_products
from openworld.nn.top_k import select_top_k
from openworld.queries.samplers import TrainingSampler
from openworld.training.sparse_adam import SparseRowAdam

assert_close = torch.testing.assert_close


@pytest.mark.parametrize("leading", [(), (1,), (2,)])
def test_inner_products_and_gradients_match_float64(leading):
    torch.manual_seed(0)
    singles = [torch.randn(*leading, count, 130, requires_grad=True) for count in (400, 1400)]
    doubles = [operand.detach().double().requires_grad_() for operand in singles]
    weights = torch.randn(*leading, 400, 1400)
    actual, expected = compute_inner_products(*singles), torch.einsum("...md,...nd->...mn", *doubles)
    gradients = torch.autograd.grad(actual, singles, weights), torch.autograd.grad(expected, doubles, weights.double())
    # The products and the right gradient sum 130 and 400 terms.
    assert_close([actual, gradients[0][1]], [expected, gradients[1][1]], check_dtype=False, atol=2e-4, rtol=0)
    # The left gradient sums 1400 terms of unit variance, a size that reaches oneDNN. Its partial sums stay below 256,
    # so each float32 addition errs by at most 2**-17. The total error then has a standard deviation of at most
    # 2**-17 * sqrt(1400 / 3) = 1.65e-4, and atol is six times that.
    assert_close(gradients[0][0], gradients[1][0], check_dtype=False, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("series", "exact"), [(compute_log_gamma, torch.lgamma), (compute_digamma, torch.digamma)])
def test_gamma_functions_and_gradients_match_torch(series, exact):
    single = torch.logspace(-3, 9, 500).requires_grad_()
    double = single.detach().double().requires_grad_()
    assert_close(series(single), exact(double), check_dtype=False, atol=3e-6, rtol=2e-6)
    gradients = torch.autograd.grad(series(single).sum(), single), torch.autograd.grad(exact(double).sum(), double)
    assert_close(*gradients, check_dtype=False, atol=3e-6, rtol=1e-5)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=12), st.integers(1, 12))
def test_inclusion_probabilities_are_proportional_and_capped_at_one(weights, count):
    weights, count = np.array(weights), min(count, len(weights))
    probabilities = compute_inclusion_probabilities(weights, count)
    assert probabilities.sum() == pytest.approx(count)
    assert probabilities == pytest.approx(np.minimum(1, weights * (probabilities / weights).max()))


def test_systematic_sample_is_distinct_and_matches_probabilities():
    torch.manual_seed(0)
    probabilities = torch.tensor([1, 0.8, 0.5, 0.4, 0.2, 0.1], dtype=torch.float64)
    draws = torch.stack([draw_systematic_sample(probabilities, 3) for _ in range(3000)])
    assert (draws.sort(dim=1).values.diff(dim=1) > 0).all()
    assert_close(draws.flatten().bincount() / 3000, probabilities, check_dtype=False, atol=0.03, rtol=0)


def test_shared_negatives_estimate_the_softmax_over_all_non_answers():
    method = build_test_method("gqe-l1", {"negatives": 12, "filter_negatives": True, "batch_size": 1})
    objective = make_objective(method, shapes=["1p"])
    row = int(objective.answer_lengths.argmax())
    answers = objective.answers[0][objective.answer_starts[row] : objective.answer_starts[row + 1]].long()
    batch = objective.query_sets[0][row : row + 1]
    with torch.no_grad():
        scores = method.score(batch)[0].double()
        expected = scores.exp().sum() - scores[answers].exp().sum()
        losses = [
            objective._compute_shared_negative_losses([batch], torch.tensor([row]), answers[None, :1])
            for _ in range(400)
        ]
    # The loss is log(1 + negatives / answer), and the estimate of the negatives' sum is unbiased.
    assert float(torch.cat(losses).expm1().mean() * scores[answers[0]].exp()) == pytest.approx(
        float(expected), rel=0.03
    )


def test_sparse_row_adam_matches_adam_on_accessed_rows():
    torch.manual_seed(0)
    table = torch.nn.Embedding(9, 4)
    expected = table.weight.detach().double().clone()
    means, squares = torch.zeros_like(expected), torch.zeros_like(expected)
    optimiser = SparseRowAdam([{"params": [table.weight]}], [table], lr=0.1, weight_decay=0.2, fused=True)
    for step in range(1, 6):
        first, second = torch.randint(8, (4,)), torch.randint(8, (2, 2))
        with optimiser.record_lookups():
            loss = table(first).square().sum() + table(second).sin().sum()
        loss.backward()
        optimiser.step()
        optimiser.update_rows([optimiser.pop_row_gradients(table.weight)])
        gradient = torch.func.grad(lambda weight, a=first, b=second: weight[a].square().sum() + weight[b].sin().sum())(
            expected
        )
        for row in {*first.tolist(), *second.flatten().tolist()}:
            means[row] = 0.9 * means[row] + 0.1 * gradient[row]
            squares[row] = 0.999 * squares[row] + 0.001 * gradient[row] ** 2
            update = means[row] / (1 - 0.9**step) / ((squares[row] / (1 - 0.999**step)).sqrt() + 1e-8)
            expected[row] = expected[row] * (1 - 0.1 * 0.2) - 0.1 * update
    assert_close(table.weight, expected, check_dtype=False, atol=1e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.skipif(not can_compile(), reason="needs a C++ compiler")
def test_compiled_pairwise_distances_and_gradients_equal_cdist(monkeypatch):
    set_work_sizes(monkeypatch, tile_elements=1000)
    torch.manual_seed(0)
    for query_count, entity_count in (9, 23), (16, 40):
        inputs = [torch.randn(1, count, 20, requires_grad=True) for count in (query_count, entity_count)]
        actual, expected = pairwise(compute_l1_distance, *inputs, compiled=True), torch.cdist(*inputs, p=1)
        weights = torch.randn_like(expected)
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(distances, inputs, weights) for distances in (actual, expected)))


@pytest.mark.parametrize("name", EMBEDDING_METHODS)
@torch.no_grad()
def test_tiled_scores_match_untiled_scores(name, monkeypatch):
    method, batch = build_test_method(name), make_batch(make_random_queries(get_formula("up"), EDGES, 7))
    expected = method.score(batch)
    set_work_sizes(monkeypatch, pass_elements=18)
    monkeypatch.setattr(embedding, "MIN_ROWS_PER_TILE", 3)
    assert_close(method.score(batch), expected, atol=1e-4, rtol=1e-4)


@given(st.integers(1, 400), st.integers(1, 30), st.integers(2, 1000))
def test_select_top_k_matches_sort(columns, count, levels):
    values = torch.randint(levels, (3, columns), generator=torch.Generator().manual_seed(columns)).float()
    top_values, top_indices = select_top_k(values, count := min(count, columns))
    assert torch.equal(top_values.sort(descending=True).values, values.sort(descending=True).values[:, :count])
    assert torch.equal(values.gather(1, top_indices), top_values)
    assert (top_indices.sort().values.diff() > 0).all()


def test_objective_shares_memory_with_query_answers():
    train = [TrainingSampler(EDGES, 0, 200).sample(name, get_formula(name), 20) for name in ("2p", "2i")]
    objective = build_test_method("gqe").objective("gqe", train, [])
    _, rows = objective.draw_batches()
    answer_lists = [queries.answers[index] for queries in train for index in range(len(queries))]
    last = objective._gather_answers(rows, objective.answer_lengths[rows, None] - 1)
    assert last[:, 0].tolist() == [answer_lists[row][-1] for row in rows]
    for answers, queries in zip(objective.answers, train, strict=True):
        assert np.shares_memory(answers.numpy(), queries.answers.values)
