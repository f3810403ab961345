"""This module defines the settings and recipes of `cqd-co`."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from openworld.logic.formula import Formula, collect_variables
from openworld.methods.search.settings import Grid, TunedSettings
from openworld.settings import Recipes


class CQDCOSettings(TunedSettings):
    """These settings configure CQD-CO."""

    needs_embeddings: ClassVar[bool] = True

    variables: Literal["free", "mixtures"] = "free"
    """A variable is any vector (`free`), or a weighted mean of the entities' vectors (`mixtures`)."""
    steps: PositiveInt = 30
    """Each query is optimised for at most this many steps."""
    learning_rate: PositiveFloat = 0.1
    """This is Adam's learning rate for the variables."""
    n3: NonNegativeFloat = 0.01
    """This weights the N3 penalty on the variables' vectors."""
    tolerance: NonNegativeFloat = 1e-9
    """A query's optimisation stops when a step changes its loss by less than this."""
    temperature: PositiveFloat = 1.0
    """This is the temperature in the truth value σ((score − offset) / temperature)."""
    offset: float = 0.0
    """An edge with this score has the truth value 0.5."""

    grid: ClassVar[Grid] = {
        "offset": [0.0, 4.0, 8.0],
        "temperature": [1.0, 2.0, 4.0],
        "logic": ["product", "godel"],
        "n3": [0.001, 0.01, 0.05],
    }
    tuned_together: ClassVar[tuple[str, ...]] = ("offset", "temperature")
    recipes: ClassVar[Recipes] = {
        # A step then costs entities × width for each variable, which is too slow on larger graphs.
        "small": {"variables": "mixtures", "steps": 10, "learning_rate": 0.5},
        "published": {"steps": 1000, "n3": 0.05, "tune": False},
    }

    def get_inactive_keys(self, formula: Formula) -> set[str]:
        return {"n3"} if collect_variables(formula.body) == [formula.answer] else set()
