"""Compares a search method's scores with how often they come true in the test split.

python benchmarks/calibration.py results/records/fb15k237/calibrated/seed0 docs/calibration.png
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from openworld.artifacts.layout import get_queries_path
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import SHAPES
from openworld.methods.base import Method
from openworld.queries.batch import QueryBatch
from openworld.queries.engine import compute_exact_answers
from openworld.queries.query_set import EvaluationQueries, QuerySet, select_evenly_spaced
from openworld.stages.method import load_method
from openworld.training.device import acquire_device

EDGES = np.linspace(0.1, 1, 10)
MIN_PAIRS = 200


def collect_scored_pairs(
    method: Method, graph: KnowledgeGraph, queries: QuerySet
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Scores in the bins, and whether each comes true. Answers on train + valid are left out."""
    observed, unobserved = graph.adjacency(TRAIN, VALID), graph.adjacency(TRAIN, VALID, TEST)
    for rows in np.array_split(np.arange(len(queries)), -(-len(queries) // 256)):
        scores = method.score(QueryBatch.from_query_set(queries, rows, method.context.device)).cpu()
        easy, true = (compute_exact_answers(queries.select_rows(rows), edges) for edges in (observed, unobserved))
        scores[easy.rows, easy.values] = 0
        row, entity = (scores >= EDGES[0]).nonzero().T.numpy()
        size = graph.entity_count
        yield scores.numpy()[row, entity], np.isin(row * size + entity, true.rows * size + true.values)


def compute_reliability(method: Method, graph: KnowledgeGraph, queries: QuerySet) -> np.ndarray:
    """[bins, 3]: pairs, mean score and test frequency."""
    scores, true = map(np.concatenate, zip(*collect_scored_pairs(method, graph, queries), strict=True))
    bins = np.digitize(scores, EDGES[1:-1])
    counts, score_sums, true_sums = (np.bincount(bins, weights, len(EDGES) - 1) for weights in (None, scores, true))
    return np.stack([counts, score_sums / counts.clip(1), true_sums / counts.clip(1)], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--queries", type=int, default=1000)
    arguments = parser.parse_args()
    dataset = arguments.model.parents[1]
    graph = KnowledgeGraph.load(dataset / "graph")
    drawn = np.random.default_rng(0).choice(graph.relation_count * graph.entity_count, arguments.rows, replace=False)
    relations, heads = np.divmod(np.sort(drawn).astype(np.int32)[:, None], graph.entity_count)
    panels = {f"Edges of {arguments.rows:,} uniform rows": QuerySet("1p", parse_shape(SHAPES["1p"]), heads, relations)}
    for queries in EvaluationQueries.load(get_queries_path(dataset, "test")):
        if queries.shape in ("2p", "2i"):
            sample = queries.select_rows(select_evenly_spaced(len(queries), arguments.queries))
            panels[f"{len(sample):,} test {queries.shape} queries"] = sample

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    with acquire_device("auto") as device, torch.no_grad():
        method, _ = load_method(arguments.model, graph, device)
        for axes, (title, queries) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            table = compute_reliability(method, graph, queries)
            print(
                title, *(f"  {pairs:7.0f} pairs, score {s:.3f}, frequency {f:.3f}" for pairs, s, f in table), sep="\n"
            )
            axes.fill_between([0, 1], [-0.1, 0.9], [0.1, 1.1], color="0.92", label="within 0.1")
            axes.plot([0, 1], [0, 1], color="0.6", linewidth=0.8)
            full, thin = table[table[:, 0] >= MIN_PAIRS], table[(table[:, 0] > 0) & (table[:, 0] < MIN_PAIRS)]
            axes.plot(*full[:, 1:].T, "o-", color="C0", label=f"{MIN_PAIRS} pairs or more")
            axes.plot(*thin[:, 1:].T, "o", color="C0", fillstyle="none", label="fewer")
            axes.set(title=title, xlabel="Mean score", ylabel="Test frequency", xlim=(0, 1), ylim=(0, 1))
    figure.axes[0].legend(frameon=False)
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
