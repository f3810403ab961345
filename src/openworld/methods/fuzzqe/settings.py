"""This module defines the settings and recipes of `fuzzqe`."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from openworld.methods.settings import (
    FULL_RECIPE,
    KGREASONING_RECIPE,
    LARGE_RECIPE,
    EmbeddingSettings,
)
from openworld.settings import Recipes, SettingsDict

# What the small and the large recipe share. The class's defaults are the paper's operators.
SPARSE_SET_RECIPE: SettingsDict = {
    "basis_rank": "one",
    "link_weight": 3.0,
    "norm_affine": (1.5, -1.0),
    "temperature": 0.025,
    "logic": "product",
    "entities": "cube",
    "centred": True,
    "initial_range": (-0.1, 0.1),
    "weight_decay": 0.03,
}


class FuzzQESettings(EmbeddingSettings):
    """These settings configure FuzzQE."""

    dim: PositiveInt = 64
    """A fuzzy set has this many cells."""
    bases: PositiveInt = 16
    """Each relation's matrix is a combination of this many shared bases."""
    basis_rank: Literal["full", "one"] = "full"
    """The bases have full rank, at d² multiplications each, or rank one, at 2d."""
    logic: Literal["godel", "product"] = "godel"
    """Intersections and unions use this t-norm and its t-conorm."""
    squash: Literal["clamp", "sigmoid"] = "sigmoid"
    """This function maps values to [0, 1]."""
    norm_affine: tuple[PositiveFloat, float] = (1.0, 0.0)
    """These are the fixed gain and shift of the projection's layer normalisation."""
    entities: Literal["simplex", "cube"] = "simplex"
    """Entity vectors lie on the simplex, as in the paper, or in the unit cube with cosine scores, as in its code."""
    initial_range: tuple[float, float] = (0.0, 1.0)
    """The entities' raw values are initialised uniformly in this range."""
    centred: bool = False
    """If true, a projection first subtracts the set's mean membership."""
    margin: NonNegativeFloat = 0.0
    """This is the margin of the paper's loss."""
    temperature: PositiveFloat = 0.005
    learning_rate: PositiveFloat = 0.03

    recipes: ClassVar[Recipes] = {
        "small": SPARSE_SET_RECIPE | {"dim": 128, "bases": 128},
        "medium": {"steps": 1500, "dim": 128, "positives": 4},
        "large": LARGE_RECIPE
        | SPARSE_SET_RECIPE
        | {
            "dim": 1000,
            "bases": 1152,
            "steps": 4500,
            "negation_weight": 0.15,
            "temperature": 0.018,
            "learning_rate": 0.02,
            "network_learning_rate": 0.0005,
        },
        "published": KGREASONING_RECIPE
        | {
            "dim": 1000,
            "bases": 30,
            "logic": "product",
            "squash": "clamp",
            "entities": "cube",
            "margin": 0.0,
            "temperature": 0.05,
            "steps": 450_000,
            "learning_rate": 5e-4,
            "weight_decay": 0.05,
            "schedule": "cosine",
        },
    }
    recipes["full"] = recipes["large"] | FULL_RECIPE | {"dim": 2000, "bases": 2048, "steps": 6000}
