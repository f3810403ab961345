"""A `SearchMethod` as a plugin: the truth of an unknown edge falls with its rank under the link predictor."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.methods.search.base import SearchMethod
from openworld.methods.search.settings import SolverSettings
from openworld.predictors.base import LinkPredictor
from openworld.search.edge_scorers import EdgeScorer


class RankSearchSettings(SolverSettings):
    top_truth: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The truth of the unknown edge that the predictor ranks first."""
    decay: PositiveFloat = 1.0
    """The exponent in `top_truth / rank ** decay`."""

    grid: ClassVar[dict[str, list]] = {
        "top_truth": [0.1, 0.5, 0.9],
        "decay": [0.5, 1.0, 2.0],
        "logic": ["product", "godel"],
    }


class RankScorer(EdgeScorer):
    """Convert the logits of a link predictor to truths that depend only on their order."""

    def __init__(self, adjacency: DeviceAdjacency, predictor: LinkPredictor, settings: RankSearchSettings) -> None:
        super().__init__(adjacency)
        self.predictor = predictor
        self.settings = settings

    def predict_truths(self, heads: Tensor, relations: Tensor) -> Tensor:
        logits = self.predictor.tail_scores(heads, relations)
        # Known edges rank last here. The solver sets their truth to 1.
        logits[self.get_known_edges(heads, relations)] = -torch.inf
        ranks = logits.argsort(dim=1, descending=True, stable=True).argsort(dim=1) + 1
        return self.settings.top_truth / ranks.float() ** self.settings.decay


class RankSearch(SearchMethod):
    """Search over the edge truths of `RankScorer`."""

    name = "rank-search"
    settings_type = RankSearchSettings

    def truths(self) -> EdgeScorer:
        adjacency = DeviceAdjacency(self.context.edges, self.context.device)
        return RankScorer(adjacency, self.predictor, self.settings)
