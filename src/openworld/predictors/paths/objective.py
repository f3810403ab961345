"""Fit the network to rank held-out edges first, and to predict the probability that an edge is held out."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.predictors.paths.network import MASKED_SCORE, EdgeNetwork
from openworld.predictors.paths.settings import PathsSettings
from openworld.predictors.paths.subgraph_sampling import sample_subgraph
from openworld.predictors.paths.training_data import PathExamples, build_examples, split_held_out_edges
from openworld.training.model import GraphModel

ROWS_PER_SUBGRAPH = 1500
MAX_FOLDS = 20
VALIDATION_ROWS = 2000


def build_training_examples(
    graphs: Sequence[Adjacency], settings: PathsSettings, rng: np.random.Generator
) -> PathExamples:
    """Return examples from held-out folds and sampled subgraphs of `graphs`, as `settings` specifies."""
    parts: list[PathExamples] = []

    def add_examples(edges: Adjacency, row_count: int) -> int:
        visible, hidden = split_held_out_edges(edges, rng)
        if not len(hidden.tails):
            return 0
        parts.append(build_examples(visible, hidden, row_count, settings.mining, rng))
        return len(parts[-1].answers)

    for edges in graphs:
        remaining_count = settings.rows
        for _ in range(MAX_FOLDS):
            if remaining_count > settings.rows / 4:
                remaining_count -= add_examples(edges, remaining_count)
        for _ in range(settings.excerpts if edges.entity_count > 10 * settings.mining.candidates else 0):
            add_examples(sample_subgraph(edges, rng), ROWS_PER_SUBGRAPH)
    if not parts:
        raise OpenWorldError("The graph has too few edges to fit `paths` on. Leave out `fit`.")
    # A graph with fewer entities than candidates has narrower rows.
    width = max(part.answers.shape[1] for part in parts)
    return PathExamples.concatenate([part for part in parts if part.answers.shape[1] == width])


def compute_margins(scores: Tensor, answers: Tensor) -> Tensor:
    """Return `scores` [rows, candidates] minus the logsumexp of each row's scores outside the mask `answers`."""
    return scores - scores.masked_fill(answers, MASKED_SCORE).logsumexp(dim=1, keepdim=True)


class PathsObjective:
    """The loss is a ranking loss plus the binary cross-entropy of the probabilities.

    Args:
        model: The model that is trained, whose settings apply.
        network: Its edge network.
        graphs: The training edges of each graph.
        valid: The validation edges of the first graph.
        seed: The seed of the examples and of new weights.
    """

    def __init__(
        self,
        model: GraphModel,
        network: EdgeNetwork,
        graphs: Sequence[Adjacency],
        valid: Adjacency,
        seed: int,
    ) -> None:
        self.model, self.network = model, network
        self.settings = settings = model.settings
        self.steps = settings.steps
        self.device = network.pair_means.device
        rng = np.random.default_rng(seed)
        examples = build_training_examples(graphs, settings, rng)
        self.examples = PathExamples(*(part.to(self.device) for part in examples))  # still in half precision
        self.validation = build_examples(graphs[0], valid, VALIDATION_ROWS, settings.mining, rng)
        if settings.pretraining_datasets:
            torch.manual_seed(seed)
            sample = examples.select_rows(torch.randperm(len(examples.answers))[:VALIDATION_ROWS]).to(self.device)
            network.reset(sample.row_features, sample.pair_features)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return the mean loss of a random batch. It uses torch's generator, and neither `step` nor `rng`."""
        rows = torch.randint(len(self.examples.answers), (self.settings.batch_size,), device=self.device)
        batch = self.examples.select_rows(rows).to(self.device)
        scores, log_odds = self.network(batch.row_features, batch.pair_features)
        ranking_losses = (functional.softplus(-compute_margins(scores, batch.answers)) * batch.answers).sum(dim=1)
        probability_losses = functional.binary_cross_entropy_with_logits(
            log_odds, batch.answers.float(), reduction="none"
        )
        return (
            ranking_losses * batch.ranking_weights + probability_losses.sum(dim=1) * batch.probability_weights
        ).mean()

    @torch.no_grad()
    def validate(self) -> float:
        """Return the MRR of the validation edges that are among the candidates."""
        total, count = 0.0, 1e-9
        for rows in torch.arange(len(self.validation.answers)).split(256):
            batch = self.validation.select_rows(rows).to(self.device)
            scores, _ = self.network(batch.row_features, batch.pair_features)
            non_answer_scores = scores.masked_fill(batch.answers, -math.inf)
            ranks = 1 + (non_answer_scores[:, None] >= scores[..., None]).sum(dim=2)
            weights = batch.answers * batch.ranking_weights[:, None]
            total, count = total + float((weights / ranks).sum()), count + float(weights.sum())
        return total / count
