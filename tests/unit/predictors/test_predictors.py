import numpy as np
import pytest
import torch
from helpers.builders import (
    CPU,
    EMBEDDING_MODELS,
    build_predictor,
    make_random_edges,
    make_random_predictor,
    set_work_sizes,
)
from torch.testing import assert_close

from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.methods.base import Context
from openworld.methods.calibrated import short_rules
from openworld.methods.calibrated.association_rules import CONFIDENCE_PSEUDOCOUNT, MIN_CONFIDENCE, AssociationRules
from openworld.methods.calibrated.model import Calibrated
from openworld.methods.calibrated.settings import CalibratedSettings
from openworld.predictors.embeddings.batches import LinkBatch, LinkBatches
from openworld.predictors.embeddings.candidates import CandidateSampler
from openworld.predictors.embeddings.objective import LinkObjective
from openworld.predictors.embeddings.settings import EmbeddingPredictorSettings
from openworld.predictors.layers import multiply_by_relation_matrices
from openworld.search.edge_scorers import SoftmaxEdgeScorer, SquashedEdgeScorer
from openworld.search.score_cache import EdgeScoreCache
from openworld.training.trainer import train

EDGES = make_random_edges(0, entity_count=12, relation_count=3, edge_count=60)
HEADS, RELATIONS = torch.cartesian_prod(torch.arange(12), torch.arange(6)).T


def compute_reference_scores(predictor, model):
    """Return scores [heads, relations, tails] in float64, computed from each model's definition."""
    entities, relations = predictor.entities.weight.double(), predictor.relations.weight.double()
    if model in ("complex", "rotate"):
        entities = torch.view_as_complex(entities.view(12, -1, 2))
        relations = torch.view_as_complex(relations.view(6, -1, 2)) if model == "complex" else (1j * relations).exp()
    h, r, t = entities[:, None, None], relations[None, :, None], entities[None, None]
    return {
        "complex": lambda: (h * r * t.conj()).sum(-1).real,
        "distmult": lambda: (h * r * t).sum(-1),
        "transe": lambda: -(h + r - t).norm(dim=-1),
        "rotate": lambda: -(h * r - t).norm(dim=-1),
        "rescal": lambda: torch.einsum("hi,rij,tj->hrt", entities, relations.view(6, 6, 6), entities),
    }[model]()


def build_known_mask(edges):
    table = torch.zeros(edges.entity_count, edges.relation_count, edges.entity_count, dtype=torch.bool)
    table[tuple(torch.from_numpy(edges.triples()).long().T)] = True
    return table


@pytest.mark.parametrize("model", EMBEDDING_MODELS)
def test_scoring_methods_match_model_definition(model):
    predictor = make_random_predictor(EDGES, model)
    expected, vectors = compute_reference_scores(predictor, model).float(), predictor.entities.weight
    tolerances = {"rtol": 1e-4, "atol": 2e-3}
    assert_close(predictor.tail_scores(HEADS, RELATIONS), expected[HEADS, RELATIONS], **tolerances)
    messages = predictor.to_head(vectors[HEADS], RELATIONS)
    assert_close(predictor.compare(messages, vectors), expected[:, RELATIONS, HEADS].T, **tolerances)
    by_products = predictor.score_from_products(
        messages @ vectors.T, messages.norm(dim=1, keepdim=True), vectors.norm(dim=1)
    )
    assert_close(by_products, expected[:, RELATIONS, HEADS].T, **tolerances)
    assert_close(
        predictor.score_relations(vectors, vectors.flip(0)), expected[range(12), :, range(11, -1, -1)], **tolerances
    )
    assert_close(
        predictor.score_self_loops(torch.tensor([4, 1])), expected.diagonal(dim1=0, dim2=2)[[4, 1]], **tolerances
    )


@pytest.mark.parametrize("rows", [1, 7, 500])
def test_multiply_by_relation_matrices_matches_batched_matmul(rows):
    torch.manual_seed(rows)
    vectors, matrices = torch.randn(rows, 4, requires_grad=True), torch.randn(9, 4, 4, requires_grad=True)
    relations = torch.randint(3, (rows,)) ** 2
    actual, expected = (
        multiply_by_relation_matrices(vectors, relations, matrices),
        (vectors[:, None] @ matrices[relations])[:, 0],
    )
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(values.square().mean(), (vectors, matrices)) for values in (actual, expected)))


def compute_loss(objective, step=0):
    torch.manual_seed(step)
    objective.select_batch(step)
    return objective.loss(step, np.random.default_rng(step))


def compute_reference_loss(predictor, relation_weight):
    """Return Lacroix et al.'s loss with Chen et al.'s relation prediction, triple by triple."""
    scores = compute_reference_scores(predictor, "complex")
    h, r, t = torch.from_numpy(EDGES.triples()).long().T
    entities, relations = (
        torch.view_as_complex(table.weight.double().view(-1, 6, 2)).abs().pow(3).sum(1)
        for table in (predictor.entities, predictor.relations)
    )
    penalty = entities[h] + relations[r] + entities[t]
    return (0.01 * penalty - scores.log_softmax(2)[h, r, t] - relation_weight * scores.log_softmax(1)[h, r, t]).mean()


@pytest.mark.parametrize("block_size", [None, 5])
@pytest.mark.parametrize(("tails_per_row", "relation_weight"), [(8, 0), (2, 0), (1, 0.5)])
def test_link_objective_matches_reference_loss_and_gradient(tails_per_row, relation_weight, block_size):
    predictor = make_random_predictor(EDGES).requires_grad_()
    predictor.settings = EmbeddingPredictorSettings(
        tails_per_row=tails_per_row, relation_weight=relation_weight, batch_size=1000, block_size=block_size
    )
    actual, expected = (
        compute_loss(LinkObjective(predictor, EDGES, EDGES, 0)),
        compute_reference_loss(predictor, relation_weight),
    )
    assert_close(actual, expected.float())
    assert_close(*(torch.autograd.grad(loss, list(predictor.parameters())) for loss in (actual, expected)))


@pytest.mark.parametrize("relation_triples", [None, 30])
def test_sampled_relation_prediction_loss_is_unbiased(relation_triples):
    predictor = make_random_predictor(EDGES)
    predictor.settings = EmbeddingPredictorSettings(
        relation_weight=1, batch_size=1000, relation_triples=relation_triples
    )
    objective = LinkObjective(predictor, EDGES, EDGES, 0)
    losses = np.array([float(compute_loss(objective, step)) for step in range(200)])
    assert losses.mean() == pytest.approx(float(compute_reference_loss(predictor, 1)), abs=4 * losses.std() / 200**0.5)


def test_sampled_candidates_approximate_full_softmax():
    edges = make_random_edges(0, entity_count=2000, relation_count=2, edge_count=100)
    predictor = make_random_predictor(edges, rank=2)

    def compute_sampled_loss(candidates):
        predictor.settings = EmbeddingPredictorSettings(candidates=candidates)
        return float(compute_loss(LinkObjective(predictor, edges, edges, 0)))

    assert compute_sampled_loss(800) == pytest.approx(compute_sampled_loss(None), rel=0.01)
    assert compute_sampled_loss(800) != compute_sampled_loss(None)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "shared_count"), [(12, 4), (30, 4), (16, 0)])
def test_candidate_sampler_weights_are_unbiased(width, shared_count):
    # Relation 0 has the tails 20 to 44.
    edges = Adjacency.from_triples(np.array([[3, 0, tail] for tail in range(20, 45)]), 60, 2)
    batch = LinkBatch(*map(torch.tensor, ([[3, 50]], [[0, 0]], [[[25, 30], [25, 25]]], [[2, 1]])))
    sampler, rng, totals = CandidateSampler(edges, width, shared_count, CPU), np.random.default_rng(0), np.zeros(60)
    torch.manual_seed(0)
    for _ in range(4000):
        sampler.shuffle(rng)
        candidates = sampler.sample(batch)
        assert torch.equal(candidates.entities[0, candidates.tail_columns], batch.tails)
        entities = torch.cat([candidates.entities[0], candidates.shared_entities]).numpy()
        weights = torch.cat([candidates.log_weights[0], candidates.shared_log_weights[0]]).exp().numpy()
        counted = entities[weights > 0]
        assert len(set(counted)) == len(counted)
        totals[counted] += weights[weights > 0]
    assert totals[[3, 25, 30, 50]].tolist() == [4000] * 4
    assert totals / 4000 == pytest.approx(np.ones(60), abs=0.25)
    assert totals.mean() / 4000 == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("block_size", [None, 3, 1000])
@pytest.mark.parametrize("tails_per_row", [1, 2, 8])
def test_link_batches_cover_each_triple_once_with_constant_shape(tails_per_row, block_size):
    batches, triples, shapes = LinkBatches(EDGES, 7, tails_per_row, block_size, CPU), [], set()
    batches.shuffle(np.random.default_rng(0))
    for batch_index in range(batches.steps_per_epoch):
        batches.select(batch_index)
        batch = batches.get_batch()
        shapes.add(batch.tails.shape)
        assert batch.tail_counts.any()
        assert block_size is None or (batch.relations == batch.relations[:, :1]).all()
        for head, relation, tails, count in zip(*(part.flatten(0, 1).tolist() for part in batch), strict=True):
            triples += [[head, relation, tail] for tail in tails[:count]]
    assert len(shapes) == 1
    assert sorted(triples) == EDGES.triples().tolist()


@pytest.mark.parametrize("model", EMBEDDING_MODELS)
def test_block_loss_and_gradient_are_independent_of_tile_size(model, monkeypatch):
    edges = make_random_edges(0, entity_count=200, relation_count=8, edge_count=150)
    predictor, results = make_random_predictor(edges, model).requires_grad_(), []
    predictor.settings = EmbeddingPredictorSettings(model=model, batch_size=60, block_size=5, candidates=64)
    for tile_elements in 1, 2**26:
        set_work_sizes(monkeypatch, tile_elements=tile_elements)
        loss = compute_loss(LinkObjective(predictor, edges, edges, 0))
        results.append([loss, *torch.autograd.grad(loss, list(predictor.parameters()))])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_block_candidates_approximate_full_softmax():
    edges = make_random_edges(0, entity_count=2000, relation_count=2, edge_count=600)
    predictor, losses = make_random_predictor(edges, rank=2), []
    for settings in {}, {"block_size": 40, "candidates": 800}:
        predictor.settings = EmbeddingPredictorSettings(batch_size=2000, relation_weight=0, **settings)
        losses.append(float(compute_loss(LinkObjective(predictor, edges, edges, 0))))
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    assert losses[1] != losses[0]


def get_dense_truths(truths, relations=RELATIONS):
    return EdgeScoreCache(truths, None, 2**20).get_dense_scores(HEADS, relations).view(12, 6, 12)


@pytest.mark.parametrize("scaling", ["count", "mean"])
def test_softmax_edge_scorer_matches_qto_and_fit_formulas(scaling):
    predictor, known = make_random_predictor(EDGES), build_known_mask(EDGES)
    probabilities, counts = compute_reference_scores(predictor, "complex").softmax(2), known.sum(2, keepdim=True)
    scale = (
        counts.clamp(min=1)
        if scaling == "count"
        else torch.where(counts > 0, counts / (probabilities * known).sum(2, keepdim=True), 1)
    )
    expected = torch.where(
        known, 1, torch.where(probabilities * scale > 0.005, (probabilities * scale).clamp(max=0.999), 0)
    ).float()
    truths = SoftmaxEdgeScorer(
        DeviceAdjacency(EDGES, CPU), predictor, scaling, 0.005, 0.999, transposes=scaling == "mean"
    )
    assert_close(get_dense_truths(truths), expected, rtol=1e-4, atol=1e-5)
    backwards = expected.permute(2, 1, 0) if scaling == "mean" else expected[:, torch.arange(6) ^ 1]
    assert_close(get_dense_truths(truths, truths.reverse_relations(RELATIONS)), backwards, rtol=1e-4, atol=1e-5)


def test_squashed_edge_scorer_matches_sigmoid_and_min_max():
    predictor, facts = make_random_predictor(EDGES), DeviceAdjacency(make_random_edges(0, edge_count=0), CPU)
    scores = compute_reference_scores(predictor, "complex").float()
    assert_close(get_dense_truths(SquashedEdgeScorer(facts, predictor, "sigmoid")), scores.sigmoid())
    lowest, highest = scores.amin(2, keepdim=True), scores.amax(2, keepdim=True)
    assert_close(
        get_dense_truths(SquashedEdgeScorer(facts, predictor, "min-max")), (scores - lowest) / (highest - lowest)
    )


def make_hub_graph():
    """Return a graph with one entity linked to all others, so that its neighbor list is searched, not scanned."""
    edges = make_random_edges(0, entity_count=60, relation_count=2, edge_count=130).triples()
    spokes = np.array([(0, 2, entity) for entity in range(1, 60)], np.int32)
    return Adjacency.from_triples(np.concatenate([edges, spokes]), 60, 4)


def test_short_rule_features_match_matrix_products():
    edges = make_hub_graph()
    links = build_known_mask(edges).permute(1, 0, 2).double()  # [relations, heads, tails]
    loopless = links * (1 - torch.eye(60))
    paths = torch.einsum("shx,uxt->suht", loopless, loopless)
    bodies = torch.einsum("shx,uxt->su", links, links) + short_rules.CONFIDENCE_PSEUDOCOUNT
    for relation in range(4):
        confidence = ((paths * links[relation]).sum((2, 3)) / bodies).clamp(max=1)[:, :, None, None]
        other_links = links[[other for other in range(4) if other != relation]]
        link_confidence = (other_links * links[relation]).sum((1, 2), keepdim=True) / (
            other_links.sum((1, 2), keepdim=True) + short_rules.CONFIDENCE_PSEUDOCOUNT
        )
        actual = torch.from_numpy(
            short_rules.ShortRules(edges).compute_features(
                np.arange(60), np.full(60, relation), np.tile(np.arange(60), (60, 1))
            )
        )
        expected = [
            other_links.sum(0),
            (other_links * link_confidence).amax(0),
            paths.sum((0, 1)),
            (confidence * (paths > 0)).amax((0, 1)),
            (confidence * paths).sum((0, 1)),
        ]
        assert_close(actual[..., :5], torch.stack(expected, -1).float())


def test_short_rule_features_are_independent_of_batching():
    edges, rng = make_random_edges(0, entity_count=30, relation_count=20, edge_count=900), np.random.default_rng(0)
    mined, rows = short_rules.ShortRules(edges), (rng.integers(30, size=50), rng.integers(40, size=50))
    tails = np.tile(np.arange(30), (50, 1))
    row_by_row = [mined.compute_features(*(array[row : row + 1] for array in (*rows, tails))) for row in range(50)]
    assert np.array_equal(mined.compute_features(*rows, tails), np.concatenate(row_by_row))


def test_association_rule_features_match_matrix_products():
    edges = make_hub_graph()
    members = build_known_mask(edges).flatten(0, 1).double()  # [constant and relation, members]
    shared = (members @ members.T).fill_diagonal_(0)
    confidence = shared / (members.sum(1, keepdim=True) + CONFIDENCE_PSEUDOCOUNT)
    confidence *= (shared >= 2) & (confidence >= MIN_CONFIDENCE)
    totals = (members.T @ confidence).view(60, 60, 4)  # [member, constant, relation]
    actual = AssociationRules(edges).compute_features(np.arange(60), np.full(60, 2), np.tile(np.arange(60), (60, 1)))
    assert totals.any()
    assert_close(torch.from_numpy(actual[..., [1, 3]]), torch.stack([totals[:, :, 3], totals[:, :, 2].T], -1).float())


@pytest.mark.slow
def test_calibrated_fits_true_probabilities_without_storing_validation_edges():
    """Each relation links two groups at random, with its own density, and a tenth of the edges go to each split."""
    rng, densities = np.random.default_rng(0), {0: 0.4, 2: 0.8}
    triples = np.array(
        [
            (h, r, t)
            for r, density in densities.items()
            for h in range(60)
            for t in range(60, 120)
            if rng.random() < density
        ]
    )
    split = rng.choice(3, len(triples), p=[0.8, 0.1, 0.1])
    train_edges, valid, test = (Adjacency.from_triples(triples[split == split_id], 120, 4) for split_id in range(3))
    torch.manual_seed(0)
    settings = EmbeddingPredictorSettings(rank=4, steps=100, validations=1)
    predictor = build_predictor(settings, train_edges)
    train(LinkObjective(predictor, train_edges, valid, 0), settings, name="predictor", seed=0)
    (method_settings,) = CalibratedSettings.build_variants({}, "small")
    method = Calibrated(method_settings, Context(train_edges, predictor.requires_grad_(False)))
    method.fit(valid, 0)
    with torch.no_grad():
        rows = torch.cartesian_prod(torch.arange(120), torch.arange(4)).T
        truths = method.build_solver().score_cache.get_dense_scores(*rows).view(120, 4, 120)

    assert torch.equal(truths == 1, build_known_mask(train_edges))
    for relation, density in densities.items():
        block, in_valid, in_test = (
            table[:60, relation, 60:] for table in (truths, *map(build_known_mask, (valid, test)))
        )
        expected_probability = 0.1 * density / (1 - 0.9 * density)
        assert float(block[(block < 1) & ~in_valid].mean()) == pytest.approx(expected_probability, rel=0.2)
        # The edges that it was fitted on score a little higher. As facts they would score 3.5 to 16 times as high.
        assert float(block[in_valid].mean()) == pytest.approx(float(block[in_test].mean()), rel=0.25)
        assert truths[:60, relation, :60].mean() < 0.005
