"""Computes precision, recall and F1 at k, with ties scored by their expectation over random orders."""

import numpy as np


def compute_metrics_at_k(scores: np.ndarray, is_gold: np.ndarray, k: int) -> dict[str, float]:
    """Return the metrics of the top `k` of one query's candidates, from their `scores` and `is_gold` flags."""
    listed = min(k, len(scores))
    last = np.partition(scores, -listed)[-listed]
    above, tied = scores > last, scores == last
    hits = float(is_gold[above].sum() + (listed - above.sum()) * is_gold[tied].mean())
    gold = int(is_gold.sum())
    return {"precision": hits / listed, "recall": hits / gold, "f1": 2 * hits / (listed + gold)}
