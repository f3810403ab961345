"""This module defines the settings and recipes of `gnn-qe`."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from openworld.methods.settings import TrainingSettings
from openworld.settings import Fraction, MemoryEstimate, Recipes, SettingsDict

# Bytes saved for the backward pass per element of a layer's state, for a query with two projections.
BYTES_PER_STATE = {"sum": 48, "pna": 200}

SPARSE_GRAPH_RECIPE: SettingsDict = {"dim": 16, "layers": 3, "learning_rate": 0.02}


class GNNQESettings(TrainingSettings):
    """These settings configure GNN-QE."""

    dim: PositiveInt = 32
    """Each node's state has this many dimensions."""
    layers: PositiveInt = 2
    """Each projection runs this many message passing layers."""
    aggregation: Literal["sum", "pna"] = "sum"
    """Messages are summed, or combined by principal neighbourhood aggregation (`pna`)."""
    traversal_dropout: Fraction = 0.5
    """Training drops each edge that a query traverses with this probability."""
    temperature: PositiveFloat = 1.0
    """This is the temperature of the softmax that weights the non-answers."""
    loss: Literal["softmax", "paper"] = "softmax"
    """The loss is the paper's weighted cross-entropy, or a softmax loss plus a tenth of that."""
    steps: PositiveInt = 250
    batch_size: PositiveInt = 32
    link_weight: PositiveFloat = 4.0
    learning_rate: PositiveFloat = 0.03
    network_learning_rate: PositiveFloat | None = None
    validations: PositiveInt = 2
    validation_queries: PositiveInt = 50

    recipes: ClassVar[Recipes] = {
        "medium": SPARSE_GRAPH_RECIPE | {"steps": 500, "validations": 5},
        "large": SPARSE_GRAPH_RECIPE | {"steps": 2000, "validations": 8},
        "published": {
            "dim": 32,
            "layers": 4,
            "aggregation": "pna",
            "traversal_dropout": 0.25,
            "loss": "paper",
            "temperature": 0.2,
            "steps": 10_000,
            "batch_size": 192,
            "link_weight": 1.0,
            "negation_weight": 0.1,
            "learning_rate": 0.005,
            "schedule": "constant",
            "validations": 10,
            "patience": 10,
        },
        "full": {"dim": 32, "layers": 4, "batch_size": 48, "learning_rate": 0.01, "steps": 4000, "validations": 8},
    }

    def memory(self, entity_count: int, relation_count: int, key: str) -> MemoryEstimate:
        states = self.batch_size * entity_count * self.dim * self.layers
        return {f"Lower {key}.batch_size": BYTES_PER_STATE[self.aggregation] * states}
