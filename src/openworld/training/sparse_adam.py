"""Implements Adam that updates only the rows of a large table that a step has looked up."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


class RowGradients(NamedTuple):
    """The gradient of a table's rows. An id may repeat, and each repeat holds the row's whole gradient."""

    ids: Tensor  # [lookups]
    values: Tensor  # [lookups, width]


class SparseRowAdam(torch.optim.AdamW):
    """AdamW that updates only the looked-up rows of `tables`. Other rows keep their moments.

    Unlike with a sparse gradient, no shape depends on the ids, so a step can be captured as a CUDA graph.
    """

    def __init__(self, groups: list[dict[str, Any]], tables: list[nn.Embedding], **options: Any) -> None:
        super().__init__(groups, **options)
        self.tables = tables
        self.lookups: dict[Tensor, list[tuple[Tensor, Tensor]]] = {}

    @contextmanager
    def record_lookups(self) -> Iterator[None]:
        """Detach each embedding lookup so that backward allocates no dense gradient for the table."""

        def record_lookup(table: nn.Module, arguments: tuple[Tensor], rows: Tensor) -> Tensor:
            leaf = rows.detach().requires_grad_()
            assert isinstance(table, nn.Embedding)
            self.lookups.setdefault(table.weight, []).append((arguments[0], leaf))
            return leaf

        self.lookups = {}
        with ExitStack() as hooks:
            for table in self.tables:
                hooks.enter_context(table.register_forward_hook(record_lookup))
            yield

    def pop_row_gradients(self, weight: Tensor) -> RowGradients | None:
        """Return the gradient of the recorded lookups in `weight`, or None if no lookup has one."""
        lookups = [
            (ids.flatten(), rows.grad.flatten(0, -2))
            for ids, rows in self.lookups.pop(weight, ())
            if rows.grad is not None
        ]
        if not lookups:
            return None
        ids, gradients = map(torch.cat, zip(*lookups, strict=True)) if lookups[1:] else lookups[0]
        # Each repeat of an id gets the sum of their gradients, so that all write back the same row.
        positions = torch.arange(len(ids), device=ids.device)
        representatives = ids.new_empty(len(weight)).scatter_(0, ids, positions)[ids]
        sums = torch.zeros_like(gradients).index_add_(0, representatives, gradients)
        return RowGradients(ids, sums.index_select(0, representatives))

    @torch.no_grad()
    def update_rows(self, gradients: Sequence[RowGradients | None]) -> None:
        """Update rows of the tables. `gradients` has an entry for each parameter, in the order of the groups."""
        members = [(weight, group) for group in self.param_groups for weight in group["params"]]
        for (weight, group), row_gradients in zip(members, gradients, strict=True):
            if row_gradients:
                self._update(weight, *row_gradients, group)

    def _update(self, weight: Tensor, ids: Tensor, gradients: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:
            state["step"] = torch.zeros((), device=weight.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
        tables = weight, state["exp_avg"], state["exp_avg_sq"]
        rows, means, squares = selections = [table.index_select(0, ids) for table in tables]
        options = {key: group[key] for key in ("lr", "weight_decay", "eps", "fused", "amsgrad", "maximize")}
        beta1, beta2 = group["betas"]
        adamw([rows], [gradients], [means], [squares], [], [state["step"]], beta1=beta1, beta2=beta2, **options)
        for table, selection in zip(tables, selections, strict=True):
            table.index_copy_(0, ids, selection)
