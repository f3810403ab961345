"""Compare ULTRA with its formulas on dense matrices, and with its published metrics."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.builders import CPU, make_graph, make_random_edges, set_work_sizes
from helpers.fake_device import DEVICE, FakeDeviceMode
from helpers.ultra import compute_dense_logits

from openworld import train_predictor
from openworld.errors import OpenWorldError
from openworld.evaluation.evaluator import rank_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.predictors.ultra import checkpoints
from openworld.predictors.ultra.model import Ultra
from openworld.predictors.ultra.network import UltraNetwork
from openworld.predictors.ultra.settings import UltraSettings

HEADS, RELATIONS = torch.tensor([0, 3, 3, 7, 11, 5]), torch.tensor([5, 0, 1, 4, 2, 0])


def make_random_ultra(edges):
    torch.manual_seed(0)
    return Ultra(UltraSettings(), edges)


@pytest.mark.parametrize("tile", [1, 2**10, 2**18])
def test_tail_scores_match_dense_reference(monkeypatch, tile):
    set_work_sizes(monkeypatch, tile_elements=tile)
    ultra = make_random_ultra(edges := make_random_edges(1, relation_count=5, edge_count=14))
    expected = [
        compute_dense_logits(ultra.network, edges, torch.eye(12)[head], relation, relation // 2 * 2)
        for head, relation in zip(HEADS, RELATIONS, strict=True)
    ]
    torch.testing.assert_close(ultra.tail_scores(HEADS, RELATIONS), torch.stack(expected), atol=1e-3, rtol=1e-3)


def test_bind_accepts_new_graph_and_is_invariant_to_id_permutation():
    edges = make_random_edges(2, entity_count=15, relation_count=4, edge_count=25)
    ultra = make_random_ultra(make_random_edges(1)).bind(edges)
    entity_ids, relation_ids = np.random.default_rng(0).permutation(15), np.array([4, 5, 0, 1, 6, 7, 2, 3])
    heads, relations, tails = edges.triples().T
    renamed = Adjacency.from_triples(
        np.stack([entity_ids[heads], relation_ids[relations], entity_ids[tails]], 1), 15, 8
    )
    scores = ultra.bind(renamed).tail_scores(torch.tensor(entity_ids)[HEADS], torch.tensor(relation_ids)[RELATIONS])
    torch.testing.assert_close(scores[:, entity_ids], ultra.tail_scores(HEADS, RELATIONS), atol=1e-3, rtol=1e-3)


def test_tail_scores_on_fake_device_match_cpu():
    ultra = make_random_ultra(make_random_edges(1))
    expected = ultra.tail_scores(HEADS, RELATIONS)
    with FakeDeviceMode():
        actual = ultra.to(DEVICE).tail_scores(HEADS.to(DEVICE), RELATIONS.to(DEVICE)).cpu()
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def load_ultra(settings=None):
    return train_predictor(make_graph(["a r b", "b r c", "c r a"], ["a r c"], ["b r a"]), "ultra", settings)


def test_checkpoint_download_verifies_sha256(monkeypatch, tmp_path):
    (server_directory := tmp_path / "served").mkdir()
    torch.save({"model": (weights := UltraNetwork().state_dict())}, server_directory / "ultra_3g.pth")
    monkeypatch.delenv("OPENWORLD_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=server_directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(checkpoints, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(OpenWorldError, match=r"SHA-256.*fdedc01b"):
            load_ultra()
        digest = hashlib.sha256((server_directory / "ultra_3g.pth").read_bytes()).hexdigest()
        monkeypatch.setitem(checkpoints.SHA256, "ultra_3g.pth", digest)
        torch.testing.assert_close(load_ultra().network.state_dict(), weights)
        server.shutdown()


class MkdirOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_load_checkpoint_rejects_invalid_file_without_running_code(tmp_path):
    path = tmp_path / "weights.pth"
    with pytest.raises(OpenWorldError, match=r"weights\.pth.*No such file"):
        load_ultra({"weights": path})
    for content in (
        {"model": MkdirOnUnpickle(tmp_path / "ran")},
        {"model": {"other": torch.ones(1)}},
        [1],
        b"",
        b"text",
    ):
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        with pytest.raises(OpenWorldError, match=r"weights\.pth.*ultra_3g\.pth.*`model`"):
            load_ultra({"weights": path})
    assert not (tmp_path / "ran").exists()


def test_published_weights_reproduce_published_metrics(real_data):
    weights = Path(os.environ.get("ULTRA_WEIGHTS", real_data), "ultra_3g.pth")
    if not weights.exists() or not (directory := real_data / "grail" / "fb237_v1_ind").exists():
        pytest.skip("needs grail/ under OPENWORLD_DATA, and ultra_3g.pth there or in the directory ULTRA_WEIGHTS")
    splits = [np.loadtxt(directory / f"{split}.txt", dtype=str) for split in ("train", "valid", "test")]
    rows = np.concatenate(splits)
    (entities, ends), (relations, relation_indices) = (
        np.unique(array, return_inverse=True) for array in (rows[:, ::2], rows[:, 1])
    )
    triples = np.stack([ends[:, 0], 2 * relation_indices, ends[:, 1]], axis=1)
    facts, held_out, known = (
        Adjacency.from_triples(array, len(entities), 2 * len(relations))
        for array in (*np.split(triples, [len(splits[0])]), triples)
    )
    ultra = load_ultra({"weights": weights}).bind(facts)
    _, counts = rank_links(Ranker(ultra.score, "ultra", len(entities), CPU), held_out, known)
    ranks = 1 + counts.sum(axis=1)  # ULTRA counts ties against the answer
    assert (len(ranks), round(100 * (1 / ranks).mean(), 1), round(100 * (ranks <= 10).mean(), 1)) == (822, 48.6, 65.7)
