"""This module defines the settings and recipes of `fit`."""

from typing import ClassVar, Literal

from openworld.methods.search.settings import SOLVER_GRID, Grid, SolverSettings
from openworld.settings import Fraction, Recipes


class FITSettings(SolverSettings):
    """These settings configure FIT."""

    threshold: Fraction = 0.005
    """Predicted truth values up to this threshold are set to 0."""
    union: Literal["as-written", "dnf"] = "dnf"

    grid: ClassVar[Grid] = {"threshold": [0.005, 0.0002, 0.0], **SOLVER_GRID}
    recipes: ClassVar[Recipes] = {"published": {"tune": False}}
