"""This module defines the settings and recipes of `qto`."""

from typing import ClassVar

from openworld.methods.search.settings import SOLVER_GRID, Grid, SolverSettings
from openworld.search.settings import AtLeastOne
from openworld.settings import Fraction, Recipes


class QTOSettings(SolverSettings):
    """These settings configure QTO."""

    threshold: Fraction = 0.0002
    """Predicted truth values up to this threshold are set to 0."""
    negation_scale: AtLeastOne = 3.0
    skip_linked_pairs: bool = False
    """If true, no edge is predicted between entities that a known edge links. FB15k-237 holds out no such edge."""

    grid: ClassVar[Grid] = {"threshold": [0.0002, 0.00002, 0.0], **SOLVER_GRID}
    recipes: ClassVar[Recipes] = {"published": {"tune": False}}

    def caveats(self) -> list[str]:
        return ["told that no pair with a known edge has a further one"] if self.skip_linked_pairs else []
