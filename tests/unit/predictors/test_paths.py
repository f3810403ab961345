"""Test the `paths` predictor against brute-force counts, and test its documented properties."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from helpers.builders import CPU, ROOT, make_graph, make_random_edges, make_random_triples, make_single_query_batch
from hypothesis import given
from hypothesis import strategies as st

import openworld
from openworld.config.experiment import read_experiment
from openworld.evaluation.evaluator import evaluate_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.methods.instant.model import Instant
from openworld.nn.top_k import select_top_k_indices
from openworld.predictors.paths import evidence, features
from openworld.predictors.paths.cross_validation import EdgeFolds, cross_validate_edges
from openworld.predictors.paths.feature_extractor import FeatureExtractor
from openworld.predictors.paths.model import WEIGHTS_PATH, Paths
from openworld.predictors.paths.network import apply_log_transform
from openworld.predictors.paths.rule_traversal import decode_rule_body
from openworld.predictors.paths.settings import MiningSettings, PathsSettings
from openworld.predictors.paths.subgraph_sampling import add_composed_relations, sample_subgraph
from openworld.predictors.paths.training_data import build_examples, get_forward_triples, split_held_out_edges
from openworld.training.weights import load_tensors

UNLIMITED = MiningSettings(bodies=4000, paths_counted=10**9, paths_followed=10**9, width=200, frontier=200)


def build_paths(edges, **settings):
    return Paths(PathsSettings(**settings), edges)


def compute_all_scores(predictor):
    """Return the scores [heads, relations, tails] of all triples."""
    edges = predictor.edges
    rows = torch.cartesian_prod(torch.arange(edges.entity_count), torch.arange(edges.relation_count))
    return predictor.tail_scores(*rows.T).unflatten(0, (edges.entity_count, -1))


def to_edge_set(edges):
    return set(map(tuple, edges.triples().tolist()))


def enumerate_pairs_by_body(edges, max_length):
    """Return every pair that a path of distinct entities joins, by the path's relations."""
    outgoing, pairs_by_body = defaultdict(list), defaultdict(set)
    for head, relation, tail in to_edge_set(edges):
        outgoing[head].append((relation, tail))

    def extend_path(path, body):
        for relation, tail in outgoing[path[-1]]:
            if tail not in path:
                pairs_by_body[*body, relation].add((path[0], tail))
                if len(body) + 1 < max_length:
                    extend_path((*path, tail), (*body, relation))

    for start in range(edges.entity_count):
        extend_path((start,), ())
    return pairs_by_body


def make_family_triples(count=40):
    """Relation 0 is parent, 2 is grandparent and 4 is lives-in. Entity 4k + 1 is the parent of 4k, and so on."""
    rows = []
    for first in range(0, 4 * count, 4):
        rows += [(first + offset, 0, first + offset + 1) for offset in range(3)]
        rows += [(first + offset, 2, first + offset + 2) for offset in range(2)]
        rows += [(first + offset, 4, 4 * count + first // 4 % 5) for offset in range(4)]
    return rows, 4 * count + 5


def build_adjacency(rows, entity_count, relation_count=6):
    return Adjacency.from_triples(np.array(rows, np.int64).reshape(-1, 3), entity_count, relation_count)


@pytest.mark.parametrize("seed", range(4))
def test_mined_rule_counts_match_brute_force(seed):
    edges = make_random_edges(seed, entity_count=14, relation_count=2, edge_count=24 + 4 * seed)
    known, joined = to_edge_set(edges), enumerate_pairs_by_body(edges, 5)
    feature_extractor, lengths = FeatureExtractor(edges, UNLIMITED), set()
    for relation in range(edges.relation_count):
        feature_extractor.get_rule_set(relation)
        rules, heads = (
            feature_extractor.rules[relation],
            {head for head, edge_relation, _ in known if edge_relation == relation},
        )
        mined = {
            decode_rule_body(code, edges.relation_count): row
            for code, row in zip(rules.codes, rules.counts, strict=True)
        }
        for body, counts in mined.items():
            pairs = {(head, tail) for head, tail in joined[body] if head in heads}
            hits = {(head, tail) for head, tail in pairs if (head, relation, tail) in known}
            starts = [head for head, _ in pairs]
            assert (counts["pairs"], counts["hits"], counts["heads"]) == (len(pairs), len(hits), len(set(starts)))
            assert counts["hit_rates"] == pytest.approx(sum(1 / starts.count(head) for head, _ in hits))
        supported = {body for body, pairs in joined.items() if any((h, relation, t) in known for h, t in pairs)}
        assert {body for body in supported if len(body) <= 3} - {(relation,)} <= mined.keys() <= supported
        assert (relation,) not in mined
        lengths |= set(map(len, mined))
    assert lengths >= {2, 3, 4, 5}


@pytest.mark.parametrize("seed", range(3))
def test_tail_scores_are_invariant_to_id_permutation(seed):
    rng = np.random.default_rng(seed)
    triples = make_random_triples(rng, 30, 3, 50)
    entities = rng.permutation(30)
    # A relation may also be swapped with its inverse.
    relations = ((2 * rng.permutation(3) + rng.integers(2, size=3))[:, None] ^ np.arange(2)).ravel()
    renamed = np.column_stack([entities[triples[:, 0]], relations[triples[:, 1]], entities[triples[:, 2]]])
    before, after = (
        compute_all_scores(build_paths(build_adjacency(edge_array, 30), mining=UNLIMITED))
        for edge_array in (triples, renamed)
    )
    torch.testing.assert_close(after[entities][:, relations][:, :, entities], before, atol=2e-3, rtol=0)
    assert before[before < 0].std() > 1


def test_build_examples_features_exclude_hidden_edges():
    edges, settings = make_random_edges(0, entity_count=40, relation_count=3, edge_count=300), MiningSettings()
    visible, hidden = split_held_out_edges(edges, np.random.default_rng(0))
    assert to_edge_set(hidden)
    assert not to_edge_set(hidden) & to_edge_set(visible)
    assert to_edge_set(hidden) | to_edge_set(visible) <= to_edge_set(edges)
    examples = build_examples(visible, hidden, 1000, settings, np.random.default_rng(0))
    # Each example is what a graph that never had the hidden edges gives for some row.
    rows = np.argwhere(np.ones((edges.entity_count, edges.relation_count)))
    extracted = FeatureExtractor(build_adjacency(get_forward_triples(visible), 40), settings).extract_features(*rows.T)
    possible = {
        apply_log_transform(torch.from_numpy(row_features)).half().numpy().tobytes()
        for row_features in extracted.pair_features
    }
    assert {row_features.numpy().tobytes() for row_features in examples.pair_features} <= possible
    assert examples.answers.sum() == len(hidden.tails)


def test_train_predictor_scores_ignore_held_out_edges():
    rows = [
        f"e{head} r{relation} e{tail}"
        for head, relation, tail in make_random_triples(np.random.default_rng(0), 20, 2, 160)
    ]
    rows = list(np.random.default_rng(0).permutation(rows))
    graphs = make_graph(rows[40:], rows[:10], rows[10:20]), make_graph(rows[40:], rows[20:30], rows[30:40])
    for settings in ({}, {"fit": True, "steps": 3, "rows": 50, "validations": 1}):
        first, second = (compute_all_scores(openworld.train_predictor(graph, "paths", settings)) for graph in graphs)
        assert torch.equal(first, second)


def test_tail_scores_are_independent_of_batching_threads_and_restored_rules(umls):
    predictor = build_paths(edges := umls.adjacency(TRAIN))
    heads, relations = torch.arange(40), torch.arange(40) * 7 % 5
    batched = predictor.tail_scores(heads, relations)
    restored = predictor.bind(edges)
    restored.feature_extractor.load_arrays(predictor.feature_extractor.to_arrays())
    assert restored.feature_extractor.rules.keys() == set(range(5))
    row_by_row = torch.cat([restored.tail_scores(heads[[row]], relations[[row]]) for row in reversed(range(40))]).flip(
        0
    )
    torch.testing.assert_close(row_by_row, batched, atol=1e-4, rtol=0)
    ids = heads.numpy(), relations.numpy()
    threaded = predictor.bind(edges).feature_extractor.extract_features(*ids, threads=3)
    assert all(map(np.array_equal, threaded, predictor.feature_extractor.extract_features(*ids), strict=True))


def test_get_top_k_tails_matches_dense_probabilities():
    predictor = build_paths(edges := make_random_edges(0, entity_count=300, relation_count=3, edge_count=1500))
    heads, relations = torch.arange(30), torch.arange(30) % 6
    probabilities, tails = predictor.get_top_k_tails(heads, relations)
    dense_probabilities = predictor.tail_scores(heads, relations).exp()
    torch.testing.assert_close(probabilities, dense_probabilities.gather(1, tails))
    certain = {(row, row % 6, tail) for row, tail in (dense_probabilities >= 1).nonzero().tolist()}
    assert certain == {edge for edge in to_edge_set(edges) if edge[0] < 30 and edge[1] == edge[0] % 6}
    assert predictor.tail_scores(heads[:0], relations[:0]).shape == (0, 300)


def test_paths_predicts_and_explains_missing_edge():
    rows, count = make_family_triples()
    rows.remove((0, 2, 2))
    predictor = build_paths(build_adjacency(rows, count))
    probabilities = predictor.tail_scores(torch.tensor([0]), torch.tensor([2]))[0].exp()
    assert probabilities.argmax() == 2
    assert probabilities[2] > 0.3 > 10 * probabilities.topk(2).values[1]
    assert predictor.find_evidence(0, 2, 2)[0] == evidence.Evidence("path", (0, 1, 2), (0, 0), 79, 80, 120)


@pytest.mark.parametrize(("seed", "counted_paths"), [(0, 10**6), (1, 10**6), (2, 60)])
def test_find_evidence_paths_and_counts_match_brute_force(seed, counted_paths, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_COUNTED_PATHS", counted_paths)
    edges = make_random_edges(seed, entity_count=16, relation_count=2, edge_count=44)
    known, joined, kinds = to_edge_set(edges), enumerate_pairs_by_body(edges, 5), set()
    # The statistics are exact even where mining samples.
    predictor = build_paths(edges, mining={"heads": 5, "width": 4, "frontier": 3})
    for head, relation, tail in np.random.default_rng(seed).integers([16, 4, 16], size=(150, 3)).tolist():
        for rule in predictor.find_evidence(head, relation, tail):
            assert set(zip(rule.entities, rule.relations, rule.entities[1:], strict=False)) <= known
            if rule.kind == "path":
                assert (rule.entities[0], rule.entities[-1]) == (head, tail)
                assert len(set(rule.entities)) == len(rule.relations) + 1
                starts = rule.counted_starts or range(16)
                pairs = {pair for pair in joined[rule.relations] if pair[0] in starts}
            else:
                assert rule.entities[0] == (head if rule.kind == "head" else tail)
                members = [entity for entity in range(16) if (entity, *rule.relations, rule.entities[1]) in known]
                pairs = {(entity, tail) if rule.kind == "head" else (head, entity) for entity in members}
            assert (rule.confirmed, rule.pairs) == (sum((x, relation, y) in known for x, y in pairs), len(pairs))
            kinds.add("sampled" if rule.counted_starts else rule.kind)
    assert kinds == {"path", "head", "tail"} | ({"sampled"} if counted_paths < 100 else set())


def test_cross_validate_edges_hides_scored_edge():
    rows, count = make_family_triples()
    rows[rows.index((0, 2, 2))] = (0, 2, 50)
    edges = build_adjacency(rows, count)
    requested = np.array([row for row in rows if row[1] == 2])
    scored_edges = cross_validate_edges(build_paths(edges), EdgeFolds(edges, requested, 5))
    assert (scored_edges.probability.argmin(), scored_edges.alternative[0]) == (0, 2)
    assert scored_edges.rank[0] > 1 == np.median(scored_edges.rank)
    reference_predictor = build_paths(build_adjacency([row for row in rows if row != (0, 2, 50)], count))
    expected = reference_predictor.tail_scores(torch.tensor([0]), torch.tensor([2]))[0].exp()
    single_edge = cross_validate_edges(build_paths(edges), EdgeFolds(edges, requested[:1], 5))
    assert (single_edge.probability[0], single_edge.alternative_probability[0]) == pytest.approx(
        expected[[50, 2]].tolist(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        ([], 3),
        ([(0, 0, 0)], 1),
        ([(0, 0, 1)], 2),
        ([(0, 0, leaf) for leaf in range(1, 3000)], 3001),
        ([(head, 0, tail) for head in range(150) for tail in range(150)], 150),
    ],
    ids=["empty", "loop", "edge", "star", "complete"],
)
def test_tail_scores_are_finite_on_degenerate_graphs(rows, count):
    predictor = build_paths(build_adjacency(rows, count, 4))
    heads, relations = torch.cartesian_prod(torch.tensor([0, count // 2, count - 1]), torch.arange(4)).T
    scores = predictor.tail_scores(heads, relations)
    assert (scores.isfinite() & (scores <= 0)).all()
    assert all(isinstance(rule.pairs, int) for rule in predictor.find_evidence(count - 1, 0, count // 2))


def test_bind_with_new_entities_matches_new_model():
    rows, count = make_family_triples()
    extended_edges = build_adjacency([*rows, (count, 0, 1), (count, 6, 0)], count + 1, 8)
    query = make_single_query_batch("2p", [count], [2, 4])
    scores = Instant.from_edges(build_adjacency(rows, count)).bind(extended_edges).score(query)
    assert torch.equal(scores, Instant.from_edges(extended_edges).score(query))
    assert scores.argmax() == count - 5  # where the new child's grandparent lives


def test_shipped_weights_meet_size_limit_and_umls_mrr(umls):
    assert WEIGHTS_PATH.stat().st_size < 10**6
    assert len(set(features.PAIR_FEATURES + features.ROW_FEATURES)) == len(
        features.PAIR_FEATURES + features.ROW_FEATURES
    )
    ranker = Ranker(build_paths(umls.adjacency(TRAIN)).score, "paths", umls.entity_count, CPU)
    assert evaluate_links(ranker, umls.adjacency(VALID), umls.adjacency(TRAIN, VALID, TEST), 150)["mrr"] > 0.8


def test_shipped_weights_record_the_settings_of_their_preset():
    _, record = load_tensors(WEIGHTS_PATH)
    experiment = read_experiment([ROOT / "workflow" / "presets" / f"{record['preset']}.yaml"])
    assert PathsSettings(**record["settings"]) == experiment.predictor_configs["paths"].candidate_settings[0]
    assert [record["seed"]] == list(experiment.seeds)
    assert set(record["data"]) == {*experiment.datasets, *record["settings"]["pretraining_datasets"]}


def test_pretraining_reinitialises_network_and_reduces_loss():
    rows, count = make_family_triples(80)
    graph = openworld.split_graph(openworld.read_graph([tuple(map(str, row)) for row in rows]))
    settings = {"pretraining_datasets": ["other"], "rows": 200, "steps": 60, "batch_size": 8, "warmup_steps": 5}
    predictor = openworld.train_predictor(graph, "paths", settings, extra_graphs=[build_adjacency(rows, count)])
    assert not torch.equal(predictor.network.pair_means, build_paths(predictor.edges).network.pair_means)
    history = predictor.outcome.history
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]
    assert predictor.outcome.validation > 0.7


def test_sample_subgraph_is_smaller_and_has_no_isolated_entities():
    edges = make_random_edges(0, entity_count=20_000, relation_count=5, edge_count=60_000)
    for seed in range(5):
        subgraph = sample_subgraph(edges, np.random.default_rng(seed))
        assert 0 < len(subgraph.tails) < len(edges.tails)
        assert np.diff(subgraph.first_row).all()


@pytest.mark.parametrize("seed", range(3))
def test_composed_relations_equal_a_two_step_body(seed):
    edges = make_random_edges(seed, entity_count=60, relation_count=5, edge_count=120)
    triples = get_forward_triples(edges)
    extended = add_composed_relations(triples, edges.entity_count, np.random.default_rng(seed))
    assert np.array_equal(extended[: len(triples)], triples)
    added = extended[len(triples) :]
    compositions = {}
    for (head, first, middle), (start, second, tail) in itertools.product(to_edge_set(edges), repeat=2):
        if middle == start and head != tail:
            compositions.setdefault((first, second), set()).add((head, tail))
    assert len(added)
    for relation in set(added[:, 1].tolist()):
        assert relation % 2 == 0
        assert relation > triples[:, 1].max()
        assert {(head, tail) for head, _, tail in added[added[:, 1] == relation].tolist()} in compositions.values()


def test_device_adjacency_degrees_match_dense_table():
    edges = make_random_edges(0)
    table = torch.zeros(edges.relation_count, edges.entity_count, dtype=torch.long)
    for head, relation, _ in to_edge_set(edges):
        table[relation, head] += 1
    facts, requested_relations = DeviceAdjacency(edges, CPU), torch.tensor([5, 0, 5, 2])
    relations, heads = torch.ones_like(table).nonzero().T
    assert torch.equal(facts.get_degrees(heads, relations), table.flatten())
    assert torch.equal(facts.get_degree_matrix(requested_relations).long(), table[requested_relations])
    assert torch.equal(facts.entities_by_degree, table.sum(dim=0).argsort(stable=True))


def test_instant_scores_graph_too_large_for_dense_tables():
    """A dense table over relations or entities would hold at least 10**10 entries."""
    triples = make_random_triples(np.random.default_rng(0), 100_000, 50_000, 100_000)
    edges = Adjacency.from_triples(triples, 100_000, 100_000)
    head, relation, _ = triples[0].tolist()
    assert (
        Instant.from_edges(edges).score(make_single_query_batch("2p", [head], [relation, relation ^ 1]))[0, head] == 1
    )


@given(st.lists(st.integers(-2, 20), min_size=1, max_size=100), st.integers(1, 10))
def test_select_top_k_indices_matches_stable_sort(values, count):
    values, count = np.array(values, np.float32), min(count, len(values))
    assert sorted(select_top_k_indices(values, count)) == sorted(np.argsort(-values, kind="stable")[:count])
