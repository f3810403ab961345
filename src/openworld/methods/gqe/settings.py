"""This module defines the settings and recipes of `gqe`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from openworld.methods.settings import (
    FULL_RECIPE,
    KGREASONING_RECIPE,
    LARGE_RECIPE,
    MarginSettings,
)
from openworld.settings import Recipes


class GQESettings(MarginSettings):
    """These settings configure GQE."""

    pooling: Literal["mean", "min"] = "mean"
    """An intersection pools its operands' features by this elementwise function."""
    margin: float = 1.0
    temperature: PositiveFloat = 0.1
    network_learning_rate: PositiveFloat | None = 0.01

    recipes: ClassVar[Recipes] = {
        "medium": {"steps": 1500, "batch_size": 512, "positives": 4},
        "large": LARGE_RECIPE
        | {"dim": 128, "steps": 3000, "temperature": 0.05, "network_learning_rate": 0.003, "compile_step": True},
        "published": KGREASONING_RECIPE | {"dim": 128, "margin": 1.0, "negatives": 1, "weigh_by_answers": False},
    }
    recipes["full"] = recipes["large"] | FULL_RECIPE | {"dim": 256, "steps": 12_000}
