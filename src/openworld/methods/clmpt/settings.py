"""This module defines the settings and recipes of `clmpt`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from openworld.methods.lmpnn.settings import LMPNNSettings, QueryGraphSettings
from openworld.methods.settings import FULL_RECIPE, LARGE_RECIPE
from openworld.settings import Fraction, Recipes


class CLMPTSettings(QueryGraphSettings):
    """These settings configure CLMPT. `learning_rate` applies to its copy of the predictor's vectors."""

    layers: PositiveInt = 1
    """The transformer encoder has this many layers."""
    heads: PositiveInt = 4
    """Each layer has this many attention heads."""
    head_width: PositiveInt = 16
    """Each attention head has this width."""
    dropout: Fraction = 0.0
    """This is the encoder's dropout rate."""
    norm: Literal["post", "pre"] = "pre"
    """Layer normalisation is applied after (`post`) or before (`pre`) each block."""
    learning_rate: PositiveFloat = 0.003
    network_learning_rate: PositiveFloat | None = 0.001
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    recipes: ClassVar[Recipes] = {
        "small": {"steps": 150, "validations": 2},
        "medium": {"steps": 1000, "hidden": 512, "positives": 4},
        "large": LARGE_RECIPE | {"batch_size": 512, "hidden": 1024, "heads": 8, "head_width": 32, "temperature": 0.03},
        "published": LMPNNSettings.recipes["published"]
        | {
            "norm": "post",
            "layers": 2,
            "heads": 8,
            "head_width": 250,
            "hidden": 8192,
            "dropout": 0.1,
            "steps": 160_000,
            "batch_size": 512,
            "learning_rate": 5e-5,
            "network_learning_rate": None,
            "precision": "float32",
        },
    }
    recipes["full"] = (
        recipes["large"]
        | FULL_RECIPE
        | {"batch_size": 2048, "hidden": 4096, "head_width": 64, "dropout": 0.1, "steps": 12_000}
    )
