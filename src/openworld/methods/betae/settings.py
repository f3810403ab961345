"""This module defines the settings and recipes of `betae`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from openworld.methods.settings import (
    FULL_RECIPE,
    KGREASONING_RECIPE,
    LARGE_RECIPE,
    DivergenceSettings,
)
from openworld.settings import Fraction, Recipes


class BetaESettings(DivergenceSettings):
    """These settings configure BetaE."""

    dim: PositiveInt = 32
    hidden: PositiveInt = 128
    """The projection network's hidden layers have this width."""
    relation_scale: PositiveFloat = 1.0
    """A relation's vector is multiplied by this factor in the projection's input."""
    union: Literal["dnf", "de-morgan"] = "dnf"
    """A union is evaluated in disjunctive normal form, or by De Morgan's law."""
    dropout: Fraction = 0.0
    """This is the dropout rate of the projection's input."""
    compile: bool = False
    """If true, the gamma functions are compiled with `torch.compile`."""
    learning_rate: PositiveFloat = 0.01

    recipes: ClassVar[Recipes] = {
        "medium": {"steps": 1500, "dim": 64, "hidden": 256, "positives": 4},
        "large": LARGE_RECIPE
        | {
            "dim": 320,
            "hidden": 1024,
            "relation_scale": 5.0,
            "root_scale": 8.0,
            "dropout": 0.1,
            "steps": 6000,
            "link_weight": 4.0,
            "negation_weight": 0.6,
            "normaliser_weight": 0.03,
            "learning_rate": 0.004,
            "network_learning_rate": 0.0006,
            "warmup_steps": 50,
            "compile": True,
        },
        "published": KGREASONING_RECIPE | {"dim": 400, "hidden": 1600, "margin": 60},
    }
    recipes["full"] = recipes["large"] | FULL_RECIPE | {"dim": 400, "hidden": 1600, "steps": 8000}
