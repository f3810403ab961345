"""Define the settings of the fuzzy solver."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from openworld.logic.tnorms import LogicName
from openworld.settings import StrictModel

AtLeastOne = Annotated[float, Field(ge=1)]


class SolverOptions(StrictModel):
    """These settings select the solver's fuzzy logic and limit its search."""

    logic: LogicName = "product"
    """This fuzzy logic gives the t-norm for conjunction and the t-conorm for disjunction."""
    exists: Literal["max", "probabilistic-sum", "bounded-sum"] = "max"
    """This t-conorm combines the truths over the values of an existential variable."""
    exists_power: AtLeastOne = 1.0
    """Above 1, this exponent moves the probabilistic sum towards the maximum, as in the Aczél-Alsina conorm."""
    union: Literal["as-written", "dnf"] = "as-written"
    """A union is evaluated where the query has it (`as-written`), or in disjunctive normal form (`dnf`)."""
    negation: Literal["linear", "power"] = "linear"
    """The negation of a truth T is 1 − min(1, αT) with `linear`, and (1 − T)^α with `power`."""
    negation_scale: AtLeastOne = 1.0
    """This is α in the formulas of `negation`."""
    beam: PositiveInt | None = 32
    """Predicted edges are followed from at most this many values of a variable; null means no limit."""
    width: PositiveInt | None = 256
    """At most this many predicted edges are followed from each value; null means no limit."""
    cycle_beam: PositiveInt | None = 128
    """At most this many uncertain assignments are kept on a cycle; null means no limit."""
    tried: PositiveInt | None = 10
    """At most this many uncertain values are enumerated for a link that needs no edge; null means no limit."""
    memory_mb: PositiveInt | None = None
    """The cache and the working memory together may use this many megabytes; null uses the device's default."""
