"""Compares the chances that `paths` gives edges with how often they are test edges. The facts are all the others.

python benchmarks/paths_frequencies.py nell995 nell_v3

A name is from the catalogue, or a folder in BetaE's format. Few rows hold a likely edge, so rows are drawn by
importance sampling and weighted to stand for all the rows of the relations that have test edges.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import openworld
from openworld.datasets.betae import read_betae_graph
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.predictors.paths.network import PROPOSAL_COLUMN
from openworld.predictors.paths.training_data import build_examples

BOUNDS = [0.001, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9]
ROWS = 6000


def compare(name: str) -> None:
    graph = read_betae_graph(Path(name)) if Path(name).is_dir() else openworld.read_graph(name)
    facts, held_out = graph.adjacency(TRAIN, VALID), graph.adjacency(TEST)
    predictor = openworld.train_predictor(graph, "paths")
    examples = build_examples(facts, held_out, ROWS, predictor.settings.mining, np.random.default_rng(0))
    probabilities = torch.cat(
        [
            predictor.network(rows.float(), pairs.float())[1].sigmoid() * (pairs[..., PROPOSAL_COLUMN] > 0)
            for rows, pairs in zip(examples.row_features.split(64), examples.pair_features.split(64), strict=True)
        ]
    ).numpy()
    weights = np.broadcast_to(examples.probability_weights.numpy()[:, None], probabilities.shape)
    bands, true = np.digitize(probabilities, BOUNDS), examples.answers.numpy()
    print(f"{name}: {len(held_out.tails) / (len(held_out.tails) + len(facts.tails)):.1%} of the edges are held out")
    print("| Score from | Edges judged | Mean score | Held out |")
    for band, bound in enumerate(BOUNDS, 1):
        if (in_band := bands == band).any():
            score, frequency = (
                np.average(values[in_band], weights=weights[in_band]) for values in (probabilities, true)
            )
            print(f"| {bound} | {in_band.sum():,} | {score:.3f} | {frequency:.3f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compare(name)
