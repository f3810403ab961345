"""Defines the config schema of a case study."""

from typing import Self

from pydantic import PositiveInt, model_validator

from openworld.settings import StrictModel

HELD_OUT = "held-out"


class Case(StrictModel):
    """Configures a case study, which ranks the candidates of one query against a set of gold answers."""

    query: str
    """Gives the text of the query."""
    gold: str = HELD_OUT
    """Selects the gold answers: `held-out`, a file, or the name of a list in data/gold_lists.yaml."""
    gold_query: str | None = None
    """Gives the query whose held-out answers are the gold answers; null means `query`."""
    each: str | None = None
    """Names an anchor in the queries to replace by every entity that has a held-out answer; null runs one query."""
    type: str | None = None
    """Restricts the candidates to this entity type; null allows every type."""
    exclude: str | None = None
    """Gives a query whose known answers are removed from the candidates; null removes none."""
    k: PositiveInt = 10
    """Sets the number of top-ranked candidates that are evaluated."""
    datasets: list[str] | None = None
    """Lists the data sets on which the case study runs; null means all."""
    note: str = ""
    """Gives text that is printed next to the results."""

    @model_validator(mode="after")
    def _check_gold_options(self) -> Self:
        if self.gold != HELD_OUT and (self.each or self.gold_query):
            raise ValueError(f"`each` and `gold_query` need `gold: {HELD_OUT}`")
        return self
