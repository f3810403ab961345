"""These tests compare GNN-QE, UltraQuery and CLMPT with reference implementations."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.builders import (
    get_formula,
    make_batch,
    make_graph,
    make_random_edges,
    make_random_queries,
    make_single_query_batch,
    set_work_sizes,
)
from helpers.methods import EDGES, build_test_method, make_objective
from helpers.ultra import compute_dense_logits
from torch import nn

import openworld
from openworld.graph.adjacency import Adjacency
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.methods.gnn_qe.training import TraversalDropout, compute_softmax_loss, compute_weighted_cross_entropy
from openworld.predictors.ultra.network import UltraNetwork
from openworld.queries.engine import compute_dense_answers
from openworld.training.step import TrainingStep

assert_close = torch.testing.assert_close
ONE_HOT = torch.eye(20)


def compute_reference_projection(method, members, relation):
    """Compute a projection one node and one message at a time."""
    network, triples = method.network, method.context.edges.triples().tolist()
    query = network.queries.weight[relation]
    states = boundary = members[:, None] * query
    scales = torch.tensor([math.log(1 + sum(tail == node for *_, tail in triples)) for node in range(len(members))])
    for vectors, update in zip(network.relation_vectors, network.updates, strict=True):
        relation_vectors, inputs = vectors(query).view(-1, len(query)), []
        for node, scale in enumerate(scales / scales.mean()):
            messages = torch.stack(
                [boundary[node], *(states[h] * relation_vectors[r] for h, r, t in triples if t == node)]
            )
            if method.settings.aggregation == "sum":
                inputs.append(messages.sum(0))
            else:
                deviation = messages.var(0, correction=0).clamp_min(1e-6).sqrt()
                statistics = torch.cat([messages.mean(0), messages.amax(0), messages.amin(0), deviation])
                inputs.append(torch.cat([statistics, statistics * scale, statistics / max(scale, 0.01)]))
        states = states + update.layer_norm(update.linear(torch.cat([states, torch.stack(inputs)], dim=1))).relu()
    return network.read_out(torch.cat([states, query.expand_as(states)], dim=1))[:, 0].sigmoid()


@pytest.mark.parametrize("aggregation", ["sum", "pna"])
@torch.no_grad()
def test_gnn_qe_matches_reference_nbfnet_with_product_logic(aggregation):
    edges = make_random_edges(3, 20, 3, 25)
    assert (np.diff(edges.first_row) == 0).any()
    method = build_test_method("gnn-qe", {"aggregation": aggregation, "dim": 6, "layers": 3}, edges=edges)
    first, second = (
        compute_reference_projection(method, ONE_HOT[anchor], relation) for anchor, relation in ((3, 1), (7, 4))
    )
    for name, members in ("inp", first * (1 - second)), ("up", first + second - first * second):
        actual = method.score(make_single_query_batch(name, [3, 7], [1, 4, 2]))[0]
        assert_close(actual, compute_reference_projection(method, members, 2), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["gnn-qe", "ultraquery"])
@torch.no_grad()
def test_chunking_and_deduplication_preserve_scores(name, monkeypatch):
    method, batch = (
        build_test_method(name),
        make_batch(make_random_queries(get_formula("2p"), EDGES, 3))[torch.tensor([2, 0, 2, 1, 0])],
    )
    expected = torch.cat([method.score(batch[row : row + 1]) for row in range(5)])
    assert_close(method.score(batch), expected, atol=1e-4, rtol=1e-3)
    set_work_sizes(monkeypatch, tile_elements=1)
    assert_close(method.score(batch), expected, atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_zero_traversal_dropout_matches_engine_and_method():
    method = build_test_method("gnn-qe", {"traversal_dropout": 0.0})
    sets = [
        make_random_queries(get_formula(name), EDGES, 4) for name in (*SHAPE_GROUPS["avg_p"], *SHAPE_GROUPS["avg_n"])
    ]
    for queries, (actual,) in zip(sets, TraversalDropout(method).embed(list(map(make_batch, sets))), strict=True):
        assert actual[:, 1].tolist() == actual[:, 2].tolist() == compute_dense_answers(queries, EDGES).tolist()
        assert_close(actual[:, 0], method.score(make_batch(queries)), atol=1e-4, rtol=1e-3)


def test_training_targets_are_the_exact_answers_despite_dropout():
    sets = [
        make_random_queries(get_formula(name), EDGES, 4) for name in (*SHAPE_GROUPS["avg_p"], *SHAPE_GROUPS["avg_n"])
    ]
    results = TraversalDropout(build_test_method("gnn-qe", {"traversal_dropout": 0.9})).embed(
        list(map(make_batch, sets))
    )
    for queries, (result,) in zip(sets, results, strict=True):
        assert result[:, 2].tolist() == compute_dense_answers(queries, EDGES).tolist()
    assert any(not torch.equal(result[:, 1], result[:, 2]) for (result,) in results)


def test_traversal_dropout_drops_traversed_edges_and_inverses_at_configured_rate():
    # 0 reaches 1, 2 and 3 by relation 0. That is the only edge of 3.
    triples = np.array([[0, 0, 1], [0, 0, 2], [0, 0, 3], [0, 2, 1], [1, 0, 2], [4, 0, 1]])
    edges = Adjacency.from_triples(triples, 5, 4)
    traversal = TraversalDropout(build_test_method("gnn-qe", {"traversal_dropout": 0.25}, edges=edges))
    all_triples, dropped_sets = set(map(tuple, edges.triples().tolist())), []
    for _ in range(500):
        graph = traversal.drop_edges(torch.eye(5)[[0, 4]], torch.tensor([0, 2]))
        dropped_sets.append(all_triples - set(map(tuple, graph.edges[:, graph.mask > 0].flip(0).T.tolist())))
    rates = {edge: np.mean([edge in dropped for dropped in dropped_sets]) for edge in set().union(*dropped_sets)}
    assert rates == pytest.approx(dict.fromkeys([(0, 0, 1), (0, 0, 2), (1, 1, 0), (2, 1, 0)], 0.25), abs=0.05)
    assert np.mean([{(0, 0, 1), (1, 1, 0)} <= dropped for dropped in dropped_sets]) == pytest.approx(1 / 16, abs=0.03)

    with torch.no_grad():
        exact = [traversal.embed([make_single_query_batch("1p", [0], [0])])[0][0][0, 1] for _ in range(200)]
    assert_close(torch.stack(exact).mean(dim=0), torch.tensor([0, 0.75, 0.75, 1, 0]), atol=0.1, rtol=0)


def test_gnn_qe_losses_match_hand_computed_values():
    memberships, answers = torch.tensor([[0.8, 0.5, 0.5, 0.2]]), torch.tensor([[True, True, False, False]])
    # The odds are 4, 1, 1 and 1/4. At a temperature of 1/2 the non-answers weigh 16 to 1.
    expected = -(math.log(0.8 * 0.5) / 2 + (16 * math.log(0.5) + math.log(0.8)) / 17) / 2
    assert_close(compute_weighted_cross_entropy(memberships, answers, 0.5), torch.tensor([expected]))
    assert_close(compute_softmax_loss(memberships, answers), torch.tensor([(math.log(5.25 / 4) + math.log(2.25)) / 2]))

    memberships.requires_grad_()
    all_answers = torch.ones_like(answers)
    loss = compute_weighted_cross_entropy(memberships, all_answers, 0.5) + compute_softmax_loss(
        memberships, all_answers
    )
    assert_close(torch.autograd.grad(loss.sum(), memberships)[0], -1 / (8 * memberships))


def make_family_triples(count):
    """Return triples in which each child has a parent (0), a grandparent (2) and the same residence (4)."""
    rows = [
        row
        for child in range(1, 3 * count, 3)
        for row in ([child, 0, child + 1], [child + 1, 0, child + 2], [child, 2, child + 2], [child, 4, 0])
    ]
    return np.array(rows)


def test_gnn_qe_learns_a_rule_that_holds_for_new_entities():
    edges = Adjacency.from_triples(make_family_triples(8), 25, 6)
    method = build_test_method("gnn-qe", {"steps": 60, "batch_size": 16, "dim": 16}, edges=edges).train()
    objective = make_objective(method, edges, ["1p"])
    training_step = TrainingStep(objective, method.settings, 0)
    for step in range(objective.steps):
        training_step.run(step)
    method.context = replace(method.context, predictor=None)
    *known, _, _ = make_family_triples(10)
    bound = method.eval().bind(Adjacency.from_triples(np.array([*known, [28, 4, 0]]), 31, 6))
    assert bound.score(make_single_query_batch("1p", [28], [2])).argmax() == 30


@pytest.mark.parametrize("threshold", [0.0, 0.5])
@torch.no_grad()
def test_ultraquery_projection_matches_dense_ultra_reference(threshold):
    method = build_test_method("ultraquery", {"threshold": threshold}, edges=(edges := make_random_edges(3, 20, 3, 25)))
    first = compute_dense_logits(method.network, edges, ONE_HOT[3], 1, 1)
    method.network.entity_model.mlp[2].bias -= first.mean()
    first = (first - first.mean()).sigmoid()
    expected = compute_dense_logits(method.network, edges, first * (first > threshold), 5, 5).sigmoid()
    assert_close(method.score(make_single_query_batch("2p", [3], [1, 5]))[0], expected, atol=1e-3, rtol=1e-3)


def test_ultraquery_loads_upstream_checkpoint_and_reports_pretraining_caveat(tmp_path):
    weights, path = UltraNetwork().state_dict(), tmp_path / "ultraquery.pth"
    torch.save({"model": {f"model.model.{name}": values for name, values in weights.items()}}, path)
    graph = make_graph(["a r b", "b r c", "c r a"], ["a r c"], ["b r a"])
    method = openworld.train_method(graph, "ultraquery", {"weights": path})
    assert_close(method.network.state_dict(), weights)
    assert "FB15k-237" in method.settings.caveats()[0]


@pytest.mark.parametrize("norm", ["post", "pre"])
@torch.no_grad()
def test_clmpt_matches_torch_transformer_encoder(norm):
    method = build_test_method("clmpt", {"norm": norm, "layers": 2, "heads": 3, "head_width": 4, "hidden": 7})
    for parameter in method.encoder.parameters():
        parameter.normal_(std=0.4)
    *actual_layers, final_norm = method.encoder
    layers = [nn.TransformerEncoderLayer(12, 3, 7, dropout=0.0, norm_first=norm == "pre") for _ in actual_layers]
    for layer, actual_layer in zip(layers, actual_layers, strict=True):
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = actual_layer.maps.weight, actual_layer.maps.bias
        layer.self_attn.out_proj, (layer.norm1, layer.norm2) = actual_layer.mix, actual_layer.norms
        layer.linear1, _, _, layer.linear2 = actual_layer.feed_forward

    def encode_tokens(*tokens):
        return nn.Sequential(*layers, final_norm)(torch.stack(tokens)).mean(dim=0)

    embedding_model, (r1, r2, r3) = method.embedding_model, torch.tensor([1, 4, 2])
    (a, b), x, y = embedding_model.entities.weight[[3, 7]], method.existential, method.free
    for _ in range(2):
        x, y = (
            encode_tokens(x, embedding_model.to_tail(a, r1), embedding_model.to_head(y, r2)),
            encode_tokens(y, embedding_model.to_tail(x, r2), -embedding_model.to_tail(b, r3)),
        )
    assert_close(
        method.score(make_single_query_batch("pin", [3, 7], [1, 4, 2]))[0],
        torch.cosine_similarity(y, embedding_model.entities.weight),
    )


def test_clmpt_training_leaves_shared_predictor_unchanged():
    method = build_test_method("clmpt").train()
    before = method.predictor.entities.weight.clone()
    assert torch.equal(method.embedding_model.entities.weight, before)
    TrainingStep(make_objective(method), method.settings, 0).run(0)
    assert torch.equal(method.predictor.entities.weight, before)
    assert not torch.equal(method.embedding_model.entities.weight, before)
