"""What each part of `calibrated` brings on single edges, with and without the pairs that a training edge links.

python benchmarks/ablation.py results/records/fb15k237 [ROWS]

FB15k-237 was split so that no such pair has a held-out edge. A model that is fitted on held-out edges learns that, so
the second column gives every row the same knowledge.
"""

import sys
from pathlib import Path

import torch

import openworld
from openworld.evaluation.evaluator import evaluate_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.stages.method import load_method

CPU = torch.device("cpu")


def main(dataset: Path, rows: int) -> None:
    graph = KnowledgeGraph.load(dataset / "graph")
    whole, record = load_method(dataset / "calibrated/seed0", graph, CPU)
    embeddings = whole.predictor
    paths = openworld.train_predictor(graph, "paths")
    paths.feature_extractor = whole.feature_extractor.paths.feature_extractor  # the same rules, mined once
    settings = record["settings"] | {"paths": None}
    without_paths = openworld.train_method(graph, "calibrated", settings, predictor=embeddings, queries={"tune": []})
    scorers = {
        "Embeddings alone": embeddings.score,
        "`paths` alone, as shipped": paths.score,
        "Both, by the mean of their normalised scores": lambda batch: (
            whole.feature_extractor.extract_features(batch.anchors[:, 0], batch.relations[:, 0]).scores
        ),
        "Fitted, with `paths: null`": without_paths.score,
        "Fitted, with both: `calibrated`": whole.score,
    }
    pairs = graph.adjacency(TRAIN).triples() * [1, 0, 1]
    links = DeviceAdjacency(Adjacency.from_triples(pairs, graph.entity_count, 2), CPU)
    test, known = graph.adjacency(TEST), graph.adjacency(TRAIN, VALID, TEST)
    print("| Parts | MRR | With linked pairs ruled out |\n| --- | ---: | ---: |")
    for name, score in scorers.items():
        cached_scores = []

        def score_plain(batch, score=score, cached_scores=cached_scores):
            cached_scores.append(score(batch))
            return cached_scores[-1]

        def score_unlinked(batch, cached_scores=cached_scores):
            scores = cached_scores.pop(0)
            scores[links.gather_edges(batch.anchors[:, 0], 0 * batch.relations[:, 0])] = -torch.inf
            return scores

        rankers = (Ranker(scorer, name, graph.entity_count, CPU) for scorer in (score_plain, score_unlinked))
        cells = (f"{100 * evaluate_links(ranker, test, known, rows)['mrr']:.1f}" for ranker in rankers)
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8000)
