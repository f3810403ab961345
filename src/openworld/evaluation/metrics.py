"""Computes MRR and Hits from counts of non-answers, with ties scored by their expectation over random orders."""

from collections.abc import Mapping

import numpy as np

from openworld.logic.shapes import SHAPE_GROUPS

HITS_AT = (1, 3, 10)
# `mrr_new` is the MRR once the answers on the edges that the method saw have left the candidates.
METRICS = ("mrr", *(f"hits_at_{k}" for k in HITS_AT), "mrr_new")

Metrics = dict[str, float]


def compute_answer_metrics(above: np.ndarray, tied: np.ndarray) -> dict[str, np.ndarray]:
    """Return each answer's expected metrics when its rank is uniform from `above` + 1 to `above` + `tied` + 1."""
    rank_counts = tied + 1
    harmonic = np.concatenate([[0.0], np.cumsum(1 / np.arange(1, (above + rank_counts).max(initial=0) + 1))])
    hits = {f"hits_at_{k}": np.clip(k - above, 0, rank_counts) / rank_counts for k in HITS_AT}
    return {"mrr": (harmonic[above + rank_counts] - harmonic[above]) / rank_counts, **hits}


def aggregate_over_queries(query: np.ndarray, above: np.ndarray, tied: np.ndarray) -> Metrics:
    """Return metrics averaged over each query's answers and then over queries.

    `query`, `above` and `tied` each have one entry for each answer.
    """
    _, group, sizes = np.unique(query, return_inverse=True, return_counts=True)
    weights = 1 / (sizes[group] * len(sizes))
    return {
        name: min(1.0, float((values * weights).sum())) for name, values in compute_answer_metrics(above, tied).items()
    }


def add_group_means(by_shape: Mapping[str, Metrics]) -> dict[str, Metrics]:
    """Return `by_shape` with avg_p, avg_n and avg_efo, each only if all of its shapes and their metric are present."""
    means = {
        mean: {
            name: float(np.mean([by_shape[shape][name] for shape in shapes]))
            for name in METRICS
            if all(name in by_shape[shape] for shape in shapes)
        }
        for mean, shapes in SHAPE_GROUPS.items()
        if all(shape in by_shape for shape in shapes)
    }
    return {**by_shape, **means}
