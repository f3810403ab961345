"""A link predictor as a plugin: HolE (Nickel, Rosasco and Poggio, 2016), which scores r · (h ⋆ t)."""

import torch
from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.predictors.base import LinkPredictor
from openworld.predictors.layers import table
from openworld.predictors.settings import TrainedPredictorSettings


class HolESettings(TrainedPredictorSettings):
    dim: int = 64


class HolE(LinkPredictor):
    name = "hole"
    settings_type = HolESettings

    def __init__(self, settings: HolESettings, edges: Adjacency) -> None:
        super().__init__(settings, edges)
        self.entities = table(edges.entity_count, settings.dim, 0.1)
        self.relations = table(edges.relation_count, settings.dim, 0.1)

    def tail_scores(self, heads: Tensor, relations: Tensor) -> Tensor:
        """r · (h ⋆ t) = t · (h ∗ r), and a convolution is a product of spectra."""
        spectra = torch.fft.rfft(self.entities(heads)) * torch.fft.rfft(self.relations(relations))
        return torch.fft.irfft(spectra, self.settings.dim) @ self.entities.weight.T
