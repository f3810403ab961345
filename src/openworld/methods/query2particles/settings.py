"""This module defines the settings and recipes of `query2particles`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from openworld.methods.settings import (
    FULL_RECIPE,
    LARGE_RECIPE,
    EmbeddingSettings,
)
from openworld.settings import Fraction, Recipes


class Query2ParticlesSettings(EmbeddingSettings):
    """These settings configure Query2Particles."""

    dim: PositiveInt = 48
    """Each particle has this many dimensions."""
    particles: PositiveInt = 2
    """A query without unions is represented by this many particles."""
    deviation: PositiveFloat = 0.1
    """The initial embeddings have this standard deviation."""
    dropout: Fraction = 0.0
    """This is the dropout rate of the attention and feed-forward layers."""
    identity_start: bool = False
    """If true, attention starts near the identity. That trains faster, but is worse at negation on small graphs."""
    equal_norms: bool = False
    """If true, entity vectors are scaled to a root mean square of 1 for scoring."""
    chain_block: Literal["chains", "sets"] = "sets"
    """An attention block precedes each projection of a projection (`chains`), or of any non-anchor set (`sets`)."""
    loss: Literal["softmax"] = "softmax"  # the paper's loss is a softmax too

    recipes: ClassVar[Recipes] = {
        "medium": {"steps": 1500, "dim": 64, "positives": 4},
        "large": LARGE_RECIPE
        | {
            "dim": 320,
            "deviation": 1.0,
            "identity_start": True,
            "equal_norms": True,
            "steps": 4500,
            "link_weight": 4.0,
            "temperature": 34.0,
            "normaliser_weight": 0.05,
            "learning_rate": 0.03,
            "network_learning_rate": 0.0008,
            "weight_decay": 0.02,
            "warmup_steps": 100,
        },
        "published": {
            "dim": 400,
            "deviation": 1.0,
            "chain_block": "chains",
            "dropout": 0.1,
            "label_smoothing": 0.5,
            "steps": 100_000,
            "batch_size": 8192,
            "link_weight": 1.0,
            "negation_weight": 0.1,
            "positives": 1,
            "negatives": None,
            "weigh_by_answers": False,
            "learning_rate": 1e-3,
            "network_learning_rate": None,
            "weight_decay": 0.0,
            "warmup_steps": 1000,
            "schedule": "constant",
            "validations": 50,
            "patience": 10,
        },
    }
    recipes["full"] = recipes["large"] | FULL_RECIPE | {"dim": 400, "steps": 8000}
