"""Measures whether `calibrated` answers better once its predictor has learned from all of the user's edges.

python benchmarks/refit.py codex-s

The data set's training and validation edges stand for a user's graph, which is split as the workflow would split it.
Its test edges stand for what that graph lacks, and nothing is trained or tuned on them.
"""

import sys
from dataclasses import replace

import numpy as np

import openworld
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.methods.base import Context


def compute_reciprocal_ranks(method, queries):
    """[queries]: the mean over each one's hard answers. A tie counts half."""
    ranker = Ranker(method.score, "calibrated", method.context.entity_count, method.context.device)
    (counts,) = ranker.rank(queries, [queries.easy, queries.hard], [queries.hard])
    rows = queries.hard.rows
    return np.bincount(rows, 1 / (1 + counts[:, 0] + counts[:, 1] / 2)) / np.bincount(rows)


if __name__ == "__main__":
    whole = openworld.read_graph(sys.argv[1])
    owned = whole.triples[whole.split != TEST]
    graph = openworld.split_graph(replace(whole, triples=owned, split=np.full(len(owned), TRAIN, np.uint8)))
    sets = openworld.sample_queries(whole, "test", ["1p", "2p", "2i", "2in"], count=1000)
    trained = openworld.train_method(graph, "calibrated", {"tune": False})
    overrides = trained.predictor.settings.model_dump() | {"sweep": {}}
    results = []
    for predictor in (trained.predictor, openworld.train_predictor(graph, settings=overrides, all_edges=True)):
        context = Context(graph.adjacency(TRAIN, VALID, TEST), predictor, trained.context.device)
        method = type(trained)(trained.settings, context)
        method.load_state_dict(trained.state_dict())
        results.append([100 * compute_reciprocal_ranks(method.eval(), queries) for queries in sets])
    for queries, before, after in zip(sets, *results, strict=True):
        gains = after - before
        print(
            f"{queries.shape}, {len(gains):,} queries: MRR {before.mean():.1f} from the training edges, "
            f"{after.mean():.1f} from all. Gain {gains.mean():.1f} ± {1.96 * gains.std() / len(gains) ** 0.5:.1f}."
        )
