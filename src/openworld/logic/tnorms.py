"""Defines fuzzy logics. Each conorm is explicit, because De Morgan's law would round small truth values to 0."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

lazy from torch import Tensor

LogicName = Literal["godel", "product", "lukasiewicz"]
# A dataclass evaluates its annotations, which would import torch; an alias is evaluated only on demand.
type Connective = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Logic:
    """Pairs a t-norm with its dual t-conorm."""

    t_norm: Connective
    t_conorm: Connective

    def reduce_and(self, truths: Iterable[Tensor]) -> Tensor:
        """Return the element-wise fuzzy conjunction of `truths`."""
        return reduce(self.t_norm, truths)

    def reduce_or(self, truths: Iterable[Tensor]) -> Tensor:
        """Return the element-wise fuzzy disjunction of `truths`."""
        return reduce(self.t_conorm, truths)


LOGICS = {
    "godel": Logic(lambda a, b: a.minimum(b), lambda a, b: a.maximum(b)),
    "product": Logic(lambda a, b: a * b, lambda a, b: a + b * (1 - a)),
    "lukasiewicz": Logic(lambda a, b: (a.minimum(b) - (1 - a.maximum(b))).relu(), lambda a, b: (a + b).clamp_max(1)),
}
