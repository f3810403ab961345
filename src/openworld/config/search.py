"""Defines a hyperparameter search: its budget, and the values that each setting may take."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, NonNegativeInt, PositiveInt, Tag, model_validator

from openworld.settings import StrictModel

MAX_TRIALS = 1000  # of one sweep or search


class Range(StrictModel):
    """Gives the interval from which a numeric setting is sampled."""

    low: int | float
    """Sets the lowest value."""
    high: int | float
    """Sets the highest value."""
    log: bool = False
    """Samples on a logarithmic scale, which suits learning rates."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`low` ({self.low}) must be less than `high` ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError(f"with `log`, `low` ({self.low}) must be positive")
        return self


Dimension = Annotated[
    Annotated[Range, Tag("[range]")] | Annotated[list[Any], Field(min_length=1), Tag("[choices]")],
    Discriminator(lambda value: "[range]" if isinstance(value, dict | Range) else "[choices]"),
]


class Search(StrictModel):
    """Configures a hyperparameter search on validation data."""

    space: Annotated[dict[str, Dimension], Field(min_length=1)]
    """Maps each searched setting to a list of choices, or to a range."""
    trials: Annotated[int, Field(ge=2, le=MAX_TRIALS)] = 20
    """Sets the number of models to train."""
    round_size: PositiveInt = 4
    """Sets the number of trials that can run side by side; each round learns from the earlier ones."""
    seed: NonNegativeInt = 0
    """Sets the random seed of the sampler."""
