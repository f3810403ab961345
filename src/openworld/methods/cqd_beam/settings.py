"""This module defines the settings and recipes of `cqd-beam`."""

from typing import ClassVar, Literal

from pydantic import PositiveInt

from openworld.methods.search.settings import SOLVER_GRID, Grid, SolverSettings
from openworld.settings import Recipes


class CQDBeamSettings(SolverSettings):
    """These settings configure CQD-Beam."""

    squash: Literal["sigmoid", "min-max"] = "min-max"
    """Scores are mapped to truth values by a sigmoid, or by min-max normalisation."""
    union: Literal["as-written", "dnf"] = "dnf"
    beam: PositiveInt | None = 8
    width: PositiveInt | None = None

    grid: ClassVar[Grid] = {"squash": ["min-max", "sigmoid"], **SOLVER_GRID}
    recipes: ClassVar[Recipes] = {"large": {"width": 512}}
