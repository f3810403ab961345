"""Define the settings of the `paths` predictor."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from openworld.predictors.settings import PredictorSettings
from openworld.settings import OptimiserSettings, StrictModel, format_pretraining_caveat

PRETRAINING_CAVEAT = format_pretraining_caveat("FB15k-237, WN18RR or CoDEx-M")


class MiningSettings(StrictModel):
    """These settings limit the work for one relation and for one row. Within the limits, every count is exact."""

    length: Annotated[int, Field(ge=1, le=5)] = 5
    """A rule's body has at most this many steps."""
    edges: PositiveInt = 128
    """Rule bodies are searched for between the ends of at most this many edges of a relation."""
    search_width: PositiveInt = 1024
    """Each step of the search for bodies follows at most this many edges."""
    bodies: PositiveInt = 250
    """At most this many bodies are counted for a relation."""
    heads: PositiveInt = 992
    """A body is counted from at most this many heads."""
    paths_counted: PositiveInt = 800
    """A body is counted from no further heads once it has this many paths."""
    paths_followed: PositiveInt = 8000
    """The selected rules together have at most this many paths from a typical head."""
    width: PositiveInt = 512
    """At most this many paths of one body are kept for one head."""
    frontier: PositiveInt = 96
    """Longer bodies extend at most this many of a body's paths from one head."""
    traits: PositiveInt = 64
    """At most this many (relation, neighbor) pairs of one entity are compared with those of other entities."""
    candidates: PositiveInt = 128
    """The network scores this many tails of each row."""


class PathsSettings(PredictorSettings, OptimiserSettings):
    """These settings configure the `paths` predictor.

    By default the shipped weights are used unchanged, and the training settings have no effect.
    """

    uses_gpu: ClassVar[bool] = False
    uses_cpu_threads: ClassVar[bool] = True

    model: str = "paths"
    mining: MiningSettings = MiningSettings()
    """These settings limit rule mining and feature extraction."""
    fit: bool = False
    """If true, the shipped weights are fine-tuned on this graph's training edges."""
    pretraining_datasets: tuple[str, ...] = ()
    """If any data sets are listed, new weights are trained on them and on this graph."""

    rows: PositiveInt = 8000
    """Up to this many (head, relation) rows are sampled from each whole graph as training examples."""
    excerpts: NonNegativeInt = 0
    """This many small subgraphs are sampled from each large graph for additional training examples."""
    steps: PositiveInt = 600
    """Training takes at most this many optimiser steps."""
    batch_size: PositiveInt = 64
    """A batch has this many (head, relation) rows."""
    learning_rate: PositiveFloat = 0.001
    weight_decay: NonNegativeFloat = 0.05
    warmup_steps: NonNegativeInt = 50
    patience: PositiveInt = 5

    def get_extra_datasets(self) -> list[str]:
        return list(self.pretraining_datasets)

    def caveats(self) -> list[str]:
        return [] if self.pretraining_datasets else [PRETRAINING_CAVEAT]
