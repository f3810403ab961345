"""Pass relational messages as in NBFNet (Zhu et al., 2021): a message is a sender's state times a relation vector.

No tensor holds a message for each edge. The senders of a row, which is a (receiver, relation) pair, are reduced before
the multiplication. Rows are processed one tile at a time and recomputed in the backward pass, so that memory stays at
nodes × width for each query. States are [nodes, queries, width], and relation vectors [relations, queries, width].
"""

import copy
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openworld.utils.work_sizes import get_work_sizes

MAX_MODE = 2  # of torch.embedding_bag


class MessageTile(NamedTuple):
    """A tile holds all edges into a range of consecutive nodes."""

    nodes: slice
    edges: slice
    senders: Tensor  # [edges]
    first_edge: Tensor  # [rows]
    receivers: Tensor  # [rows]
    relations: Tensor  # [rows]
    rows: Tensor  # [rows]: 0, 1, 2 and so on
    first_row: Tensor  # [nodes]

    def sum_rows(self, states: Tensor, mask: Tensor | None) -> Tensor:
        """Return the sum of the `states` of each row's senders. `mask` is the edge mask of the whole graph."""
        weights = None if mask is None else mask[self.edges]
        return functional.embedding_bag(self.senders, states, self.first_edge, mode="sum", per_sample_weights=weights)

    def sum_nodes(self, row_values: Tensor) -> Tensor:
        """Return the sum of `row_values` [rows, columns] for each node of the tile."""
        return functional.embedding_bag(self.rows, row_values, self.first_row, mode="sum")


class MessageGraph:
    """A message graph holds directed edges on a device.

    Args:
        edges: [3, edges]: receivers, relations and senders, in the order of receiver and then relation.
        node_count: The number of nodes, including isolated ones.
        relation_count: The number of relation vectors.
    """

    def __init__(self, edges: Tensor, node_count: int, relation_count: int) -> None:
        self.edges, self.node_count, self.relation_count = edges, node_count, relation_count
        self.receivers, self.relations, self.senders = edges
        self.mask: Tensor | None = None  # [edges]: 0.0 for an edge that carries no message, and otherwise 1.0
        self.in_degrees = torch.bincount(self.receivers, minlength=node_count)
        # A masked copy shares these caches, so that no training step has to sort or tile the edges.
        self._tiles: dict[int, list[MessageTile]] = {}
        self._unmasked: MessageGraph | None = None

    @classmethod
    def from_triples(cls, triples: np.ndarray, node_count: int, relation_count: int, device: torch.device) -> Self:
        """Build a graph on `device` from unsorted `triples` [edges, 3] of receiver, relation and sender."""
        edges = torch.from_numpy(triples.T.astype(np.int64)).to(device)
        return cls(_select_columns(edges, _sort_edge_indices(edges, relation_count)), node_count, relation_count)

    def mask_edges(self, mask: Tensor) -> Self:
        """Return this graph with only the edges that `mask` [edges] marks. No shape depends on the mask."""
        masked = copy.copy(self)
        masked.mask, masked._unmasked = mask.float(), self
        masked.in_degrees = torch.zeros_like(self.in_degrees).index_add_(0, self.receivers, mask.long())
        return masked

    @cached_property
    def _reversal(self) -> tuple[MessageGraph, Tensor]:
        """Return the graph of the reversed edges, and the index that each of its edges has in this graph."""
        order = _sort_edge_indices(self.edges.flip(0), self.relation_count)
        return MessageGraph(_select_columns(self.edges.flip(0), order), self.node_count, self.relation_count), order

    def get_reversed_tiles(self, column_count: int) -> tuple[list[MessageTile], Tensor | None]:
        """Return the tiles and the edge mask of the reversed graph, for `column_count` state values per node."""
        graph, order = (self._unmasked or self)._reversal
        return graph.get_tiles(column_count), None if self.mask is None else self.mask.index_select(0, order)

    def get_queries_per_pass(self, width: int) -> int:
        """Return how many queries with states of `width` fit in one tile, and at least 1."""
        return max(1, get_work_sizes(self.edges.device).tile_elements // (self.node_count * width))

    def get_tiles(self, column_count: int) -> list[MessageTile]:
        """Return the tiles for `column_count` state values per node. Each has about `node_count` rows or more."""
        row_count = max(self.node_count, get_work_sizes(self.edges.device).tile_elements // column_count)
        if row_count not in self._tiles:
            self._tiles[row_count] = list(self._split_into_tiles(row_count))
        return self._tiles[row_count]

    @cached_property
    def _row_offsets(self) -> tuple[Tensor, Tensor]:
        """Return the first edge of each row [rows + 1], and the first row of each node [nodes + 1]."""
        keys, sizes = (self.receivers * self.relation_count + self.relations).unique_consecutive(return_counts=True)
        min_keys = torch.arange(self.node_count + 1, device=keys.device) * self.relation_count
        return functional.pad(sizes.cumsum(0), (1, 0)), torch.searchsorted(keys, min_keys)

    def _split_into_tiles(self, row_count: int) -> Iterator[MessageTile]:
        first_edge, first_row = self._row_offsets
        row_starts, edge_starts = first_row.cpu().numpy(), first_edge[first_row].cpu().numpy()
        # Each tile begins with the node that holds its first row, so none is empty.
        first_nodes = np.unique(np.searchsorted(row_starts, np.arange(0, row_starts[-1], row_count), side="right") - 1)
        for first, last in itertools.pairwise([*first_nodes.tolist(), self.node_count]):
            starts = first_edge[row_starts[first] : row_starts[last]]
            yield MessageTile(
                slice(first, last),
                edges := slice(int(edge_starts[first]), int(edge_starts[last])),
                self.senders[edges],
                starts - int(edge_starts[first]),
                self.receivers[starts],
                self.relations[starts],
                torch.arange(len(starts), device=starts.device),
                first_row[first:last] - int(row_starts[first]),
            )

    def sum_messages(self, states: Tensor, vectors: Tensor, boundary: Tensor) -> Tensor:
        """Return the sum of each node's messages, `states` times `vectors`, and of its `boundary` value."""
        total: Tensor = _MessageSum.apply(self, states.flatten(1), vectors.flatten(1), boundary.flatten(1))
        return total.view_as(states)

    def compute_message_extremes(self, states: Tensor, vectors: Tensor, boundary: Tensor) -> tuple[Tensor, Tensor]:
        """Return the maximum and minimum of each node's messages, `states` times `vectors`, and `boundary` value."""
        flat_states, flat_vectors = states.flatten(1), vectors.flatten(1)
        senders, relations = self._find_extreme_edges(flat_states.detach(), flat_vectors.detach())
        messages = flat_states.gather(0, senders.flatten(0, 1)) * flat_vectors.gather(0, relations.flatten(0, 1))
        largest, smallest = messages.view(2, *states.shape).where(self.in_degrees[:, None, None] > 0, boundary)
        return largest.maximum(boundary), smallest.minimum(boundary)

    def _find_extreme_edges(self, states: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the senders and the relations of the largest and the smallest messages, each [2, nodes, columns]."""
        senders, relations = self.edges.new_zeros(2, 2, *states.shape)
        # A masked edge gets a sentinel node as its sender, whose value is -inf.
        sentinel_node = self.node_count
        padded, negated = (functional.pad(values, (0, 0, 0, 1), value=-torch.inf) for values in (states, -states))
        for tile in self.get_tiles(states.shape[1]):
            members = (
                tile.senders if self.mask is None else tile.senders.where(self.mask[tile.edges] > 0, sentinel_node)
            )
            highest, lowest = (
                _compute_segment_argmax(values, members, tile.first_edge) for values in (padded, negated)
            )
            row_values = vectors.index_select(0, tile.relations)
            for side, factors in enumerate((row_values, -row_values)):
                best = highest.where(factors > 0, lowest)
                messages = (padded.gather(0, best) * factors).masked_fill_(best == sentinel_node, -torch.inf)
                rows = _compute_segment_argmax(messages, tile.rows, tile.first_row)
                senders[side, tile.nodes], relations[side, tile.nodes] = best.gather(0, rows), tile.relations[rows]
        return senders.clamp_max_(sentinel_node - 1), relations


def _sort_edge_indices(edges: Tensor, relation_count: int) -> Tensor:
    return (edges[0] * relation_count + edges[1]).argsort(stable=True)


def _select_columns(edges: Tensor, column_indices: Tensor) -> Tensor:
    """Return `edges[:, column_indices]`. Selecting row by row is several times faster than that indexing."""
    return torch.stack([row.index_select(0, column_indices) for row in edges])


def _compute_segment_argmax(values: Tensor, members: Tensor, first_member: Tensor) -> Tensor:
    """Return [groups, columns]: the member of each group with the largest value, or 0 for an empty group."""
    return torch.embedding_bag(values, members, first_member, mode=MAX_MODE)[3].clamp_min(0)


class _MessageSum(torch.autograd.Function):
    """Sum the messages of states [nodes, columns] and vectors [relations, columns].

    The gradients are messages along the reversed edges.
    """

    @staticmethod
    def forward(context: Any, graph: MessageGraph, states: Tensor, vectors: Tensor, boundary: Tensor) -> Tensor:
        context.graph = graph
        context.save_for_backward(states, vectors)
        states, total = states.detach().contiguous(), boundary.clone()
        for tile in graph.get_tiles(states.shape[1]):
            row_values = tile.sum_rows(states, graph.mask).mul_(vectors.index_select(0, tile.relations))
            total[tile.nodes].add_(tile.sum_nodes(row_values))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        states, vectors = context.saved_tensors
        gradient = gradient.contiguous()
        state_gradient, vector_gradient = torch.zeros_like(states), torch.zeros_like(vectors)
        tiles, mask = context.graph.get_reversed_tiles(states.shape[1])
        for tile in tiles:
            row_values = tile.sum_rows(gradient, mask)
            vector_gradient.index_add_(0, tile.relations, states.index_select(0, tile.receivers).mul_(row_values))
            state_gradient[tile.nodes] = tile.sum_nodes(row_values.mul_(vectors.index_select(0, tile.relations)))
        return None, state_gradient, vector_gradient, gradient
