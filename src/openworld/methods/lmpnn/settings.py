"""This module defines the settings and recipes of `lmpnn`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from openworld.methods.settings import (
    FULL_RECIPE,
    LARGE_RECIPE,
    EmbeddingSettings,
    UsesPredictor,
)
from openworld.settings import Recipes


class QueryGraphSettings(EmbeddingSettings, UsesPredictor):
    """These settings belong to a method that passes messages on query graphs."""

    needs_embeddings: ClassVar[bool] = True

    hidden: PositiveInt = 256
    """The feed-forward network's hidden layer has this width."""
    initial_scale: PositiveFloat = 0.1
    """The vectors of existential and free variables are initialised uniformly between 0 and this value."""
    loss: Literal["softmax"] = "softmax"  # the paper's loss is a softmax too
    temperature: PositiveFloat = 0.05


class LMPNNSettings(QueryGraphSettings):
    """These settings configure LMPNN."""

    self_weight: float = 0.1
    """A node's current vector is added to the sum of its messages with this weight."""

    recipes: ClassVar[Recipes] = {
        "medium": {"steps": 1500, "hidden": 512, "positives": 4, "network_learning_rate": 0.002},
        "large": LARGE_RECIPE
        | {
            "steps": 7000,
            "batch_size": 512,
            "hidden": 1536,
            "temperature": 0.03,
            "negation_weight": 0.6,
            "network_learning_rate": 0.0007,
            "weight_decay": 0.05,
        },
        "published": {
            "hidden": 4096,
            "initial_scale": 1.0,
            "steps": 80_000,
            "batch_size": 1024,
            "link_weight": 1.0,
            "negation_weight": 0.1,
            "positives": 1,
            "negatives": 128,
            "shared_negatives": False,
            "weigh_by_answers": False,
            "network_learning_rate": 1e-4,
            "weight_decay": 1e-4,
            "schedule": "tenth",
            "validations": 20,
            "patience": 20,
        },
    }
    recipes["full"] = recipes["large"] | FULL_RECIPE | {"hidden": 4096, "steps": 12_000}
