"""This module defines the settings of trained methods. Like each method's settings.py, it does not import torch.

A class's defaults are its recipe for small graphs. `published` is the paper's, for FB15k-237.
"""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from openworld.logic.shapes import BETAE_TRAINING_SHAPES
from openworld.predictors.settings import DEFAULT_PREDICTOR
from openworld.settings import BYTES_PER_SCORE, Fraction, MemoryEstimate, OptimiserSettings, Settings, SettingsDict


class UsesPredictor(Settings):
    """These settings belong to a method that takes a frozen link predictor."""

    # Whether the predictor must have a vector for each entity.
    needs_embeddings: ClassVar[bool] = False

    predictor: str = DEFAULT_PREDICTOR
    """The method uses the link predictor with this name."""


class TrainingSettings(OptimiserSettings):
    """These settings belong to a method that is trained on queries."""

    query_splits: ClassVar[tuple[str, ...]] = ("train", "valid")
    # Shapes that the method trains on by default, in addition to those of BetaE's ten that it supports.
    extra_train_shapes: ClassVar[tuple[str, ...]] = ()

    train_shapes: list[str] | None = None
    """The method trains on these shapes. Null means those of BetaE's ten that it supports, and any that it adds."""
    query_factor: PositiveInt = 1
    """This factor multiplies the default number of training queries of each shape."""
    steps: PositiveInt = 600
    """Training runs for at most this many optimiser steps."""
    batch_size: PositiveInt = 256
    """Each step samples about this many queries, over all shapes."""
    link_weight: PositiveFloat = 2.0
    """This is the relative weight of 1p queries in a batch, where other positive shapes have weight 1."""
    negation_weight: PositiveFloat = 0.3
    """This is the relative weight of each shape with negation in a batch."""
    network_learning_rate: PositiveFloat | None = 0.003
    validation_queries: PositiveInt = 200
    """Validation ranks at most this many queries of each training shape."""

    def get_training_shapes(self) -> list[str]:
        """Return `train_shapes`, or the default shapes if it is not set."""
        return self.train_shapes or [*BETAE_TRAINING_SHAPES, *self.extra_train_shapes]

    def memory(self, entity_count: int, relation_count: int, key: str) -> MemoryEstimate:
        return {f"Lower {key}.batch_size": BYTES_PER_SCORE * self.batch_size * entity_count}


class EmbeddingSettings(TrainingSettings):
    """These settings belong to a method that is trained to score sampled answers above negatives."""

    loss: Literal["softmax", "paper"] = "softmax"
    """The loss is a softmax over the negatives, or that of the method's paper."""
    temperature: PositiveFloat = 1.0
    """Scores are divided by this temperature in the softmax loss."""
    label_smoothing: Fraction = 0.0
    """The softmax loss spreads this fraction of the target uniformly over the negatives."""
    normaliser_weight: NonNegativeFloat = 0.0
    """This weights a penalty on the variance, over the batch, of the softmax's log normaliser."""
    positives: PositiveInt = 8
    """Each step samples this many answers for each query."""
    negatives: PositiveInt | None = 256
    """Each query is contrasted with this many negatives. Null means all entities."""
    shared_negatives: bool = True
    """If true, the whole batch shares one sample of negatives."""
    popular_negatives: NonNegativeFloat = 0.75
    """Shared negatives are sampled in proportion to this power of their frequency as answers."""
    filter_negatives: bool = False
    """If true, a query's answers are masked out of its shared negatives."""
    weigh_by_answers: bool = True
    """If true, each query's loss is weighted by 1 / sqrt(4 + its number of answers)."""

    def memory(self, entity_count: int, relation_count: int, key: str) -> MemoryEstimate:
        scores = self.batch_size * min(self.negatives or entity_count, entity_count)
        return {f"Lower {key}.batch_size or {key}.negatives": BYTES_PER_SCORE * scores}


class MarginSettings(EmbeddingSettings):
    """These settings belong to an embedding method with a margin."""

    dim: PositiveInt = 64
    """Embeddings have this many dimensions."""
    margin: float = 6.0
    """This is the margin γ of the score or the loss. It also determines `initial_spread`."""

    @property
    def initial_spread(self) -> float:
        """Return the half-width of the uniform range of initial embeddings."""
        return (self.margin + 2) / self.dim


# KGReasoning's 450,000 steps are three updates each.
KGREASONING_RECIPE: SettingsDict = {
    "loss": "paper",
    "steps": 1_350_000,
    "batch_size": 512,
    "link_weight": 1.0,
    "negation_weight": 0.1,
    "positives": 1,
    "negatives": 128,
    "shared_negatives": False,
    "learning_rate": 1e-4,
    "network_learning_rate": None,
    "weight_decay": 0.0,
    "schedule": "fifths",
    "validations": 30,
    "patience": 30,
    "margin": 24,
}
LARGE_RECIPE: SettingsDict = {
    "steps": 4000,
    "batch_size": 1024,
    "positives": 4,
    "negatives": 1024,
    "filter_negatives": True,
    "weigh_by_answers": False,
    "precision": "auto",
    "validations": 8,
    "patience": 8,  # most of the gain comes last, as the learning rate falls
    "validation_queries": 500,
}
# What every `full` recipe changes in its method's large one.
FULL_RECIPE: SettingsDict = {
    "query_factor": 10,
    "batch_size": 4096,
    "negatives": 2048,
    "warmup_steps": 200,
    "compile_step": True,
}


class DivergenceSettings(MarginSettings):
    """These settings belong to a method whose score falls quadratically with an entity's offset from the query."""

    root_scale: PositiveFloat | None = None
    """The score falls by this multiple of the divergence's square root. Null means by the divergence itself."""
