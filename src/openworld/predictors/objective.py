"""Define the default training objective and the validation of link predictors."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openworld.evaluation.evaluator import evaluate_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.queries.batch import to_long_tensor
lazy from openworld.predictors.base import LinkPredictor

MAX_VALIDATION_ROWS = 5000


class LinkValidation:
    """Calling this returns the MRR of `model` on the `valid` edges, filtered by `train` and `valid` only."""

    def __init__(self, model: LinkPredictor, train: Adjacency, valid: Adjacency, device: torch.device) -> None:
        self.valid = valid
        triples = np.concatenate([train.triples(), valid.triples()])
        self.known_edges = Adjacency.from_triples(triples, train.entity_count, train.relation_count)
        self.ranker = Ranker(model.score, model.settings.model, train.entity_count, device)

    def __call__(self) -> float:
        return evaluate_links(self.ranker, self.valid, self.known_edges, MAX_VALIDATION_ROWS)["mrr"]


class TailObjective:
    """The loss is the cross-entropy of each sampled triple's tail among all entities, in both directions.

    Args:
        model: The predictor, whose edges are the training triples.
        valid: The validation edges.
    """

    def __init__(self, model: LinkPredictor, valid: Adjacency) -> None:
        self.model = model
        self.steps: int = model.settings.steps
        self.device = next(model.parameters()).device
        self.triples = to_long_tensor(model.edges.triples(), self.device)
        self.validation = LinkValidation(model, model.edges, valid, self.device)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return the mean loss of a random batch. It uses torch's generator, and neither `step` nor `rng`."""
        rows = torch.randint(len(self.triples), (self.model.settings.batch_size,), device=self.device)
        heads, relations, tails = self.triples[rows].T
        return functional.cross_entropy(self.model.tail_scores(heads, relations).float(), tails)

    def validate(self) -> float:
        """Return the MRR of the validation edges."""
        return self.validation()
