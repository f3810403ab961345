"""This module defines the settings and recipes of `gqe-l1`."""

from typing import ClassVar

from pydantic import PositiveFloat

from openworld.methods.settings import (
    FULL_RECIPE,
    KGREASONING_RECIPE,
    LARGE_RECIPE,
    MarginSettings,
)
from openworld.settings import Recipes


class GQEL1Settings(MarginSettings):
    """These settings configure GQE with the L1 distance."""

    compile: bool = False
    """If true, the distance function is compiled with `torch.compile`."""
    learning_rate: PositiveFloat = 0.03

    recipes: ClassVar[Recipes] = {
        "small": {
            "filter_negatives": True,
            "weigh_by_answers": False,
            "dim": 128,
            "link_weight": 1.0,
            "learning_rate": 0.01,
        },
        "medium": {"steps": 1500, "positives": 4, "negatives": 128},
        "large": LARGE_RECIPE | {"dim": 400, "negatives": 256, "compile": True, "learning_rate": 0.0015},
        "published": KGREASONING_RECIPE | {"dim": 800},
    }
    recipes["full"] = (
        recipes["large"]
        | FULL_RECIPE
        | {"dim": 800, "batch_size": 2048, "negatives": 512, "steps": 12_000, "learning_rate": 0.001}
    )
