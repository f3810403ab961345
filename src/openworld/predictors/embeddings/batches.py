"""Arrange the training triples of a link predictor into batches of constant shape."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.queries.batch import to_long_tensor

PADDING = -1


class LinkBatch(NamedTuple):
    """A batch holds softmax rows in blocks that share candidates. Padding repeats a real row with a tail count of 0."""

    heads: Tensor  # [blocks, rows]
    relations: Tensor  # [blocks, rows]
    tails: Tensor  # [blocks, rows, tails_per_row], in random order. Padding repeats the row's first tail.
    tail_counts: Tensor  # [blocks, rows]


class LinkBatches:
    """Serve every triple once per epoch. Up to `tails_per_row` triples with one head and relation share a row.

    Args:
        edges: The training triples, with their inverses.
        batch_size: The mean number of rows in a batch.
        tails_per_row: The maximum number of triples in a row.
        block_size: The maximum number of rows in a block, which all have one relation. With None, a batch is one
            block of any relations.
        device: The device on which the batches are built.
    """

    def __init__(
        self, edges: Adjacency, batch_size: int, tails_per_row: int, block_size: int | None, device: torch.device
    ) -> None:
        self.device = device
        self.by_relation = block_size is not None
        degrees = np.diff(edges.first_edge)
        edge_groups = np.repeat(np.arange(len(degrees)), degrees)  # a group is a (head, relation) pair
        starts = np.flatnonzero((np.arange(len(edge_groups)) - edges.first_edge[edge_groups]) % tails_per_row == 0)
        groups = edge_groups[starts]
        tail_counts = np.minimum(tails_per_row, edges.first_edge[groups + 1] - starts)
        relations = edges.row_relation[groups]
        self._row_table = to_long_tensor(
            np.stack([edges.get_row_heads()[groups], relations, starts, tail_counts]), device
        )
        self._edge_groups, self._sorted_tails = to_long_tensor(edge_groups, device), to_long_tensor(edges.tails, device)
        self._tail_offsets = torch.arange(tails_per_row, device=device)
        self.steps_per_epoch = math.ceil(len(starts) / batch_size)

        positions = np.arange(len(starts))
        if block_size is None:
            blocks = np.array_split(positions, self.steps_per_epoch)
            range_sizes = np.full(len(blocks), edges.entity_count)
        else:
            by_relation = filter(len, np.split(positions, np.bincount(relations).cumsum()))
            max_rows = min(block_size, batch_size)
            blocks = [*np.array_split(rows, math.ceil(len(rows) / max_rows)) for rows in by_relation]
            head_counts = np.bincount(edges.row_relation, minlength=edges.relation_count)
            range_sizes = head_counts[np.sort(relations)[[block[0] for block in blocks]] ^ 1]
        # [blocks + 1, rows]: positions in an epoch's order of rows. The last block is all padding.
        layout = np.full((len(blocks) + 1, max(map(len, blocks))), PADDING)
        for index, block in enumerate(blocks):
            layout[index, : len(block)] = block
        self._layout = to_long_tensor(layout, device)
        # [blocks of a batch, steps]. Each position in a batch gets blocks of similar range, in ascending order.
        padding = np.full(-len(blocks) % self.steps_per_epoch, len(blocks))
        self._schedule = np.append(padding, range_sizes.argsort(kind="stable")).reshape(-1, self.steps_per_epoch)
        # [blocks of a batch]: an upper bound on a block's heads plus the tails of its relation, at each position.
        self.entity_bounds: list[int] = (range_sizes[self._schedule[:, -1]] + layout.shape[1]).tolist()

        # A captured step reads these two, so they are only ever written in place.
        self._tails = self._sorted_tails.clone()
        self._rows = self._layout.new_empty(len(self._schedule), layout.shape[1])

    def shuffle(self, rng: np.random.Generator) -> None:
        """Start an epoch. The host supplies the random keys, so that every device gets the same batches."""
        relations = self._row_table[1]
        order = to_long_tensor(rng.permutation(len(relations)), self.device)
        keys = to_long_tensor(rng.random(len(self._tails)) * 2**31, self.device)
        self._tails.copy_(self._sorted_tails[((self._edge_groups << 31) + keys).argsort(stable=True)])
        schedule = self._schedule
        if self.by_relation:
            order, schedule = order[relations[order].argsort(stable=True)], rng.permuted(schedule, axis=1)
        positions = self._layout[to_long_tensor(schedule.T, self.device)]
        self._epoch_rows = order[positions].masked_fill(positions == PADDING, PADDING)

    def select(self, batch_index: int) -> None:
        """Choose the batch of this epoch that `get_batch` returns."""
        self._rows.copy_(self._epoch_rows[batch_index])

    def get_batch(self) -> LinkBatch:
        """Return the selected batch."""
        is_real = self._rows != PADDING
        heads, relations, starts, tail_counts = self._row_table[:, self._rows.where(is_real, self._rows[:, :1])]
        offsets = self._tail_offsets * (self._tail_offsets < tail_counts[..., None])
        return LinkBatch(heads, relations, self._tails[starts[..., None] + offsets], tail_counts * is_real)
