"""Build the network's training examples: a tenth of a graph's edges are held out and predicted from the rest."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.predictors.paths.feature_extractor import FeatureExtractor
from openworld.predictors.paths.network import apply_log_transform
from openworld.predictors.paths.settings import MiningSettings

HELD_OUT_FRACTION = 0.1
# This fraction of the rows is sampled independently of the hidden edges, so that probabilities can be fitted.
UNCONDITIONAL_ROW_FRACTION = 0.25
ROWS_PER_CHUNK = 1024


class PathExamples(NamedTuple):
    """These tensors hold the features, labels and weights of sampled (head, relation) rows."""

    row_features: Tensor  # [rows, ROW_FEATURES]: logarithms, in half precision
    pair_features: Tensor  # [rows, candidates, PAIR_FEATURES]
    answers: Tensor  # [rows, candidates]: marks the hidden tails
    ranking_weights: Tensor  # [rows]: gives each hidden edge equal weight
    probability_weights: Tensor  # [rows]: importance weights with respect to all rows of the graph

    def select_rows(self, rows: Tensor) -> PathExamples:
        """Return the examples with the indices `rows`."""
        return PathExamples(*(part[rows] for part in self))

    def to(self, device: torch.device) -> PathExamples:
        """Return the examples on `device`, in single precision."""
        return PathExamples(*(part.to(device, torch.float32 if part.is_floating_point() else None) for part in self))

    @classmethod
    def concatenate(cls, parts: list[PathExamples]) -> PathExamples:
        """Return the concatenation of `parts`, which must have the same number of candidates."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def get_forward_triples(edges: Adjacency) -> np.ndarray:
    """Return the triples [edges, 3] of `edges` without their inverses."""
    triples = edges.triples()
    return triples[triples[:, 1] % 2 == 0]


def split_held_out_edges(edges: Adjacency, rng: np.random.Generator) -> tuple[Adjacency, Adjacency]:
    """Split `edges` at random into visible and hidden ones. A hidden edge with an isolated end is dropped."""
    triples = rng.permutation(get_forward_triples(edges))
    hidden, visible = np.split(triples, [round(HELD_OUT_FRACTION * len(triples))])
    has_visible_edge = np.bincount(visible[:, ::2].ravel(), minlength=edges.entity_count) > 0
    hidden = hidden[has_visible_edge[hidden[:, ::2]].all(axis=1)]
    sizes = edges.entity_count, edges.relation_count
    return Adjacency.from_triples(visible, *sizes), Adjacency.from_triples(hidden, *sizes)


def build_examples(
    visible: Adjacency, hidden: Adjacency, count: int, settings: MiningSettings, rng: np.random.Generator
) -> PathExamples:
    """Return training examples whose features depend on `visible` only.

    Args:
        visible: The edges that features are computed from.
        hidden: The held-out edges, which only select rows and label their answers.
        count: The maximum number of rows.
        settings: The limits of mining.
        rng: The generator that samples rows.
    """
    feature_extractor, triples = FeatureExtractor(visible, settings), hidden.triples()
    sampled_triples = rng.permutation(triples)[: max(1, round((1 - UNCONDITIONAL_ROW_FRACTION) * count))]
    unconditional_triples = sampled_triples[
        : round(len(sampled_triples) * UNCONDITIONAL_ROW_FRACTION / (1 - UNCONDITIONAL_ROW_FRACTION))
    ].copy()
    rows = np.concatenate([sampled_triples, unconditional_triples])[:, :2]
    is_unconditional, unconditional_draws = np.arange(len(rows)) >= len(sampled_triples), np.zeros(len(rows))
    for relation in np.unique(rows[:, 1]).tolist():
        missing_estimates = feature_extractor.get_domain_statistics(relation).missing_edge_estimates.astype(np.float64)
        probabilities = missing_estimates + 0.25 * missing_estimates.mean() + 1e-9
        probabilities /= probabilities.sum()
        has_relation = rows[:, 1] == relation
        rows[has_relation & is_unconditional, 0] = rng.choice(
            len(probabilities), (has_relation & is_unconditional).sum(), p=probabilities
        )
        unconditional_draws[has_relation] = (
            probabilities[rows[has_relation, 0]] * len(unconditional_triples) * (triples[:, 1] == relation).mean()
        )
    _, unique_indices, draws = np.unique(rows[:, ::-1], axis=0, return_index=True, return_counts=True)
    heads, relations = rows[unique_indices].T

    keys, row_keys = (
        hidden.get_edge_keys(),
        (heads.astype(np.int64) * hidden.relation_count + relations) * hidden.entity_count,
    )
    answer_counts = keys.searchsorted(row_keys + hidden.entity_count) - keys.searchsorted(row_keys)
    weights = draws / (answer_counts * len(sampled_triples) / len(triples) + unconditional_draws[unique_indices])
    weights *= len(sampled_triples) / len(triples)
    parts = []
    for start in range(0, len(heads), ROWS_PER_CHUNK):
        span = slice(start, start + ROWS_PER_CHUNK)
        tails, *feature_arrays = feature_extractor.extract_features(heads[span], relations[span])
        answers = np.isin(row_keys[span, None] + tails, keys)
        row_features, pair_features = (apply_log_transform(torch.from_numpy(part)).half() for part in feature_arrays)
        ranking_weights = torch.from_numpy(weights[span] * (answer_counts[span] > 0)).float()
        probability_weights = torch.from_numpy(weights[span]).float()
        parts.append(
            PathExamples(row_features, pair_features, torch.from_numpy(answers), ranking_weights, probability_weights)
        )
    return PathExamples.concatenate(parts)
