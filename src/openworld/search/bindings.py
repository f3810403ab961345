"""Define the tables of variable bindings that the solver operates on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from openworld.logic.formula import Anchor, Node, Term, Variable, get_free_variables
from openworld.queries.batch import QueryBatch


@dataclass(frozen=True)
class BindingFrame:
    """A frame holds the rows to evaluate. Each is one query of the batch, with a value for each bound variable."""

    batch: QueryBatch
    query_indices: Tensor  # [rows]
    bindings: dict[Variable, Tensor] = field(default_factory=dict)
    memo: dict[tuple[object, Node, Variable], Tensor] = field(default_factory=dict)  # by solver; all frames share it

    @classmethod
    def from_batch(cls, batch: QueryBatch) -> BindingFrame:
        """Return a frame with one row for each query of `batch`, and no bindings."""
        return cls(batch, torch.arange(len(batch), device=batch.relations.device))

    def __len__(self) -> int:
        return len(self.query_indices)

    def repeats_queries_for(self, node: Node) -> bool:
        """Return whether the rows only repeat the batch's queries, as far as the free variables of `node` go."""
        is_derived = bool(self.bindings) or len(self) > len(self.batch)
        return is_derived and get_free_variables(node).isdisjoint(self.bindings)

    def get_entity_ids(self, term: Term) -> Tensor:
        """Return the entity id [rows] of `term`, which is an anchor or a bound variable."""
        return self.batch.anchors[self.query_indices, term.slot] if isinstance(term, Anchor) else self.bindings[term]

    def select_rows(self, rows: Tensor) -> BindingFrame:
        """Return a frame of the rows with the indices `rows`."""
        return BindingFrame(
            self.batch,
            self.query_indices[rows],
            {variable: ids[rows] for variable, ids in self.bindings.items()},
            self.memo,
        )

    def bind_variable(self, variable: Variable, values: Tensor) -> BindingFrame:
        """Return a frame in which `variable` is also bound, to `values` [rows]."""
        return BindingFrame(self.batch, self.query_indices, {**self.bindings, variable: values}, self.memo)


class Contributions(NamedTuple):
    """In each `row`, the value `source` of an ∃ variable contributes `truth` to the value `target`."""

    row: Tensor
    source: Tensor
    target: Tensor | None  # None when `truth` is [terms, entities], for every value
    truth: Tensor


class Assignments(NamedTuple):
    """These are partial assignments, each in one row of a frame, with the truth of the atoms evaluated so far."""

    row: Tensor
    values: dict[Variable, Tensor]
    truth: Tensor

    def select_rows(self, rows: Tensor) -> Assignments:
        """Return the assignments with the indices `rows`."""
        values = {variable: ids.index_select(0, rows) for variable, ids in self.values.items()}
        return Assignments(self.row.index_select(0, rows), values, self.truth.index_select(0, rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Assignments]) -> Assignments:
        """Return the concatenation of `parts`, which must assign the same variables."""
        values = {variable: torch.cat([part.values[variable] for part in parts]) for variable in parts[0].values}
        return cls(torch.cat([part.row for part in parts]), values, torch.cat([part.truth for part in parts]))
