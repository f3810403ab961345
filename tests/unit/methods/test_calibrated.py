"""These tests cover how `calibrated` combines a predictor with path rules, and its training sample."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.builders import (
    CPU,
    QUICK_CALIBRATED,
    QUICK_CONFIG,
    make_drug_graph,
    make_graph,
    make_random_edges,
    make_random_predictor,
    run_jobs,
)

from openworld import split_graph, train_method, train_predictor
from openworld.artifacts.layout import DERIVED_FILE
from openworld.evaluation.evaluator import evaluate_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.methods.base import Context
from openworld.methods.calibrated.examples import Examples, SplitSizes, compute_held_out_log_odds, sample_examples
from openworld.methods.calibrated.model import Calibrated
from openworld.methods.calibrated.profiles import HeadProfiles
from openworld.methods.calibrated.reranker import EdgeModel
from openworld.methods.calibrated.reranker_objective import fit_edge_model
from openworld.methods.calibrated.reranker_settings import CalibrationSettings
from openworld.methods.calibrated.settings import CalibratedSettings
from openworld.predictors.embeddings.settings import PretrainedFiles

assert_close = torch.testing.assert_close
EDGES = make_random_edges(0, entity_count=40, relation_count=3, edge_count=200)
HEADS, RELATIONS = torch.cartesian_prod(torch.arange(40), torch.arange(6)).T


def build_calibrated(edges=EDGES, **overrides):
    (settings,) = CalibratedSettings.build_variants(overrides, "small")
    return Calibrated(settings, Context(edges, make_random_predictor(edges))).eval()


def test_candidates_are_top_k_of_mean_predictor_and_rule_probability():
    method = build_calibrated(candidates=5)
    proposals = np.empty((len(HEADS), 40), np.float32)
    method.feature_extractor.paths.feature_extractor.extract_features(HEADS.numpy(), RELATIONS.numpy(), proposals)
    rules = torch.from_numpy(proposals).double().clamp_min(0)
    scores = method.predictor.tail_scores(HEADS, RELATIONS).double().masked_fill(rules == 0, -torch.inf)
    mean = (scores.softmax(dim=1) + rules / rules.sum(dim=1, keepdim=True)) / 2
    candidates = method.feature_extractor.extract_features(HEADS, RELATIONS)
    scores = scores.float().clamp_min(-1e4)
    joined = method.feature_extractor.join_scores(
        RELATIONS, scores, candidates.normalisers, candidates.rule_distribution
    )
    assert_close(joined.softmax(dim=1), mean.float())
    assert_close(mean.gather(1, candidates.tails), mean.topk(5).values, rtol=1e-5, atol=0)


@pytest.mark.slow
def test_path_rules_propose_tails_that_random_embeddings_miss():
    """In separate chains, the last relation joins the ends of the other three. The embeddings are random."""
    starts = 4 * np.arange(100)
    steps = [np.column_stack([starts + hop, np.full(100, 2 * hop), starts + hop + 1]) for hop in range(3)]
    ends = np.column_stack([starts, np.full(100, 6), starts + 3])
    train, valid, test, all_edges = (
        Adjacency.from_triples(np.concatenate(parts), 400, 8)
        for parts in ([*steps, ends[:60]], [ends[60:80]], [ends[80:]], [*steps, ends])
    )

    def compute_mrr(**overrides):
        method = build_calibrated(train, candidates=8, calibration={"least_steps": 60, "batch_size": 256}, **overrides)
        method.fit(valid, 0)
        return evaluate_links(Ranker(method.score, "", 400, CPU), test, all_edges)["mrr"]

    assert compute_mrr() > 0.9
    assert compute_mrr(paths=None) < 0.2


def test_example_weights_estimate_candidate_counts():
    method, held_out = build_calibrated(paths=None), make_random_edges(1, 40, 3, 150)
    rng = np.random.default_rng(0)
    samples = [sample_examples(method.feature_extractor, held_out, SplitSizes(1, 1), 100, rng) for _ in range(40)]
    unknown, answers = torch.ones(len(HEADS), 40), torch.zeros(len(HEADS), 40)
    unknown[method.facts.gather_edges(HEADS, RELATIONS)] = 0
    answers[DeviceAdjacency(held_out, CPU).gather_edges(HEADS, RELATIONS)] = 1
    weights = [
        (group.pair_weights * group.row_weights[:, None], group.is_held_out) for sample in samples for group in sample
    ]
    assert sum(float(values.sum()) for values, _ in weights) == pytest.approx(40 * float(unknown.sum()), rel=0.03)
    estimated_count = sum(float(values[is_held_out].sum()) for values, is_held_out in weights)
    assert estimated_count == pytest.approx(40 * float((unknown * answers).sum()), rel=0.03)


def test_held_out_log_odds_equal_simulated_frequency():
    """A pair is true with the probability 0.6, and a true pair is in one of three sets of the sizes 2.5, 1 and 1."""
    rng = np.random.default_rng(0)
    sets = np.where(rng.random(400_000) < 0.6, rng.choice(3, 400_000, p=np.array([2.5, 1, 1]) / 4.5), -1)
    logit = torch.tensor([[np.log((sets == 1).sum() / (sets == -1).sum())]])
    log_odds = compute_held_out_log_odds(logit, torch.tensor([[2.5 / 2, 2]]).log())
    assert float(log_odds.sigmoid()) == pytest.approx((sets == 0).mean(), abs=0.005)


@pytest.mark.parametrize("held_out_rate", [0.3, 0.7])
def test_certain_edges_score_high_whatever_fraction_is_held_out(held_out_rate):
    """The last feature is the log odds that an edge is true. Training first assumes that half are held out."""
    torch.manual_seed(0)
    log_odds = 6 * torch.randn(2000, 16) - 4
    is_true = torch.rand(2000, 16) < log_odds.sigmoid()
    examples = Examples(
        relations=torch.zeros(2000, dtype=torch.long),
        row_weights=torch.ones(2000),
        row_features=torch.zeros(2000, 1),
        pair_features=torch.cat([torch.zeros(2000, 16, 3), log_odds[..., None]], dim=2),
        is_held_out=is_true & (torch.rand(2000, 16) < held_out_rate),
        pair_weights=torch.ones(2000, 16),
        link_offsets=torch.tensor([1.0, 2.0]).log().expand(2000, -1),
    )
    model = EdgeModel(1, 5, 16)
    fit_edge_model(model, [examples], CalibrationSettings(batch_size=1024), 0)
    scores = model.compute_probability(model(examples.relations, examples.row_features, examples.pair_features))
    assert scores[log_odds > 6].min() > 0.7  # at the assumed rate, 0.3 would give 0.27
    assert scores[log_odds < -6].max() < 0.01


@pytest.mark.parametrize("regressor_count", [None, 3])
def test_profiles_equal_dense_definitions(regressor_count):
    method = build_calibrated(regressors=regressor_count)
    profiles = method.feature_extractor.profiles.compute_profiles(HEADS[:, None], RELATIONS).view(40, 6, 5)
    has_edge = torch.zeros(len(HEADS), 40)
    has_edge[method.facts.gather_edges(HEADS, RELATIONS)] = 1
    has_edge, scores = has_edge.view(40, 6, 40), method.predictor.tail_scores(HEADS, RELATIONS).view(40, 6, 40)
    degrees = has_edge.sum(dim=2)
    regressors = (degrees > 0).sum(dim=0).argsort(descending=True, stable=True)[:regressor_count]

    def predict_by_ridge_regression(values, relation):
        centred = values - values.mean(dim=0)
        inputs = centred[:, regressors[regressors != relation]]
        gram = inputs.T @ inputs + 10 * torch.eye(inputs.shape[1])
        return values[:, relation].mean() + inputs @ torch.linalg.solve(gram, inputs.T @ centred[:, relation])

    predictions = (
        torch.stack([predict_by_ridge_regression(values, relation) for relation in range(6)], dim=1)
        for values in (degrees.log1p(), degrees.sign())
    )
    mean_scores = (scores * has_edge).sum(dim=2) / degrees.clamp_min(1)
    expected = torch.stack([degrees.log1p(), *predictions, scores.logsumexp(dim=2), mean_scores], dim=2)
    assert_close(profiles, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("pool_size", [None, 12])
def test_neighbors_are_the_nearest_other_entities_of_the_pool(pool_size):
    extractor = build_calibrated(neighbors=3, neighbor_pool=pool_size, paths=None).feature_extractor
    degrees = np.bincount(EDGES.tails, minlength=40)
    pool = np.argsort(degrees, kind="stable")[::-1][:pool_size].tolist()
    cosines = torch.cosine_similarity(extractor.vectors[:, None], extractor.vectors, dim=2).numpy()
    expected = [sorted(set(pool) - {entity}, key=lambda other: -cosines[entity, other])[:3] for entity in range(40)]
    assert extractor.votes.neighbours.tolist() == expected


def test_table_size_grows_with_edges_and_not_with_entities_times_relations():
    edges = make_random_edges(0, entity_count=20_000, relation_count=500, edge_count=20_000)
    tables = build_calibrated(edges, paths=None, neighbors=0, regressors=64).export_tables()
    assert sum(table.nbytes for table in tables.values()) < edges.entity_count * edges.relation_count / 4


def train_calibrated(graph, **overrides):
    predictor = train_predictor(graph, "complex", {"rank": 8, "steps": 10, "n3": 0.01, "validations": 1})
    settings = QUICK_CALIBRATED | {"paths": None, "folds": {"count": 2, "scheme": "implied"}} | overrides
    return train_method(graph, "calibrated", settings, predictor=predictor, queries={"tune": []})


@pytest.mark.parametrize("learn_from_validation", [False, True])
def test_validation_edges_change_weights_only_on_request(learn_from_validation):
    triples = EDGES.triples()[EDGES.triples()[:, 1] % 2 == 0]
    graph = split_graph(make_graph([f"e{head} r{relation} e{tail}" for head, relation, tail in triples]))
    # The second graph has fewer validation edges, and they are the first graph's test edges.
    split = np.select([graph.split == VALID, graph.split == TEST], [TEST, VALID], TRAIN).astype(np.uint8)
    split[np.flatnonzero(split == VALID)[::2]] = TEST
    methods = [
        train_calibrated(variant, learn_from_validation=learn_from_validation)
        for variant in (graph, replace(graph, split=split))
    ]
    first, second = (method.state_dict() for method in methods)
    assert all(torch.equal(first[name], second[name]) for name in first) != learn_from_validation
    assert methods[0].settings.fitted_on_validation == learn_from_validation


def test_predictor_that_cannot_be_retrained_makes_the_reranker_use_validation_edges():
    predictor = make_random_predictor(EDGES)
    files = dict.fromkeys(PretrainedFiles.model_fields, Path("file"))
    predictor.settings = predictor.settings.model_copy(update={"pretrained": PretrainedFiles(**files)})
    settings = Calibrated(CalibratedSettings(), Context(EDGES, predictor)).settings
    assert (settings.list_folds(), settings.fitted_on_validation) == ([], True)


def test_load_tables_restores_features_without_mining(monkeypatch):
    first, second = build_calibrated(), build_calibrated()
    tables = first.export_tables()
    monkeypatch.delattr("openworld.predictors.paths.feature_extractor.mine_rules")
    second.load_tables(tables)
    assert_close(
        *(method.feature_extractor.extract_features(HEADS, RELATIONS) for method in (first, second)), rtol=0, atol=0
    )


@pytest.mark.slow
def test_pipeline_computes_tables_once_per_edge_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.tsv").write_text(make_drug_graph()[0])
    compute_scores, edge_counts = HeadProfiles._compute_mean_known_scores, []
    monkeypatch.setattr(
        HeadProfiles,
        "_compute_mean_known_scores",
        lambda profiles, edges: edge_counts.append(len(edges.tails)) or compute_scores(profiles, edges),
    )
    monkeypatch.delattr("openworld.methods.cross_fitting.train_predictor")  # a job trains each fold's predictor
    graphs = {"mine": {"triples": "edges.tsv"}}
    run_jobs(QUICK_CONFIG | {"graphs": graphs, "methods": ["calibrated"], "settings": {"calibrated": QUICK_CALIBRATED}})
    assert len(edge_counts) == len(set(edge_counts)) == 3  # a fold, the training edges, and all edges for questions
    assert not list(Path("results/default").rglob(DERIVED_FILE))


def test_nested_override_keeps_other_recipe_values():
    (settings,) = CalibratedSettings.build_variants({"calibration": {"epochs": 2}}, "small")
    assert (settings.calibration.epochs, settings.calibration.hidden) == (2, 32)
