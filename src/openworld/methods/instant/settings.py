"""This module defines the settings of `instant`."""

from typing import ClassVar, Literal

from pydantic import PositiveInt

from openworld.methods.search.settings import SolverSettings
from openworld.predictors.paths.settings import PRETRAINING_CAVEAT
from openworld.search.settings import AtLeastOne


class InstantSettings(SolverSettings):
    """These settings configure `instant`, which is neither trained nor tuned and so needs no queries."""

    query_splits: ClassVar[tuple[str, ...]] = ()
    uses_gpu: ClassVar[bool] = False

    predictor: str = "paths"
    tune: bool = False
    exists: Literal["max", "probabilistic-sum", "bounded-sum"] = "probabilistic-sum"
    exists_power: AtLeastOne = 1.5
    beam: PositiveInt | None = 16
    width: PositiveInt | None = 128
    calibrate: bool = True
    """If true, scores are calibrated on hidden edges of the graph, and likely edges are scored from both ends."""

    def caveats(self) -> list[str]:
        return [PRETRAINING_CAVEAT]
