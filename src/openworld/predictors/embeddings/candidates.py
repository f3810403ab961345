"""Sample the entities of a sampled softmax, with log weights that correct the bias. No shape depends on the ids."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.predictors.embeddings.batches import LinkBatch
from openworld.queries.batch import to_long_tensor

EXCLUDED_LOG_WEIGHT = -1e4  # the log weight of padding, and of an entity that another column already counts


class SoftmaxCandidates(NamedTuple):
    """These are the columns of each block's softmax: its own entities, then the entities that all blocks share."""

    entities: Tensor  # [blocks, width]: the block's heads and tails, and then a sample of its pool
    log_weights: Tensor  # [blocks, width]
    shared_entities: Tensor  # [shared entities]
    shared_log_weights: Tensor  # [blocks, shared entities]
    tail_columns: Tensor  # [blocks, rows, tails_per_row]. A tail without a column has the column `width`.


class CandidateSampler:
    """Sample a block's candidates from its pool without replacement.

    If `shared_count` is positive, a block's pool is the range of its relation, which holds most of a softmax's mass,
    and the shared entities are a uniform sample of the entities outside that range. Otherwise the pool is every entity.

    Args:
        edges: The training triples, with their inverses.
        width: The number of candidates that belong to one block.
        shared_count: The number of candidates that all blocks share.
        device: The device on which the candidates are sampled.
    """

    def __init__(self, edges: Adjacency, width: int, shared_count: int, device: torch.device) -> None:
        self.entity_count = entity_count = edges.entity_count
        self.width, self.shared_count, self.device = width, shared_count, device
        # Pool r holds the tails of relation r, and the last pool holds every entity. A key is a pool and a member.
        self._universal_pool = edges.relation_count
        range_keys = (edges.row_relation ^ 1).astype(np.int64) * entity_count + edges.get_row_heads()
        universal_keys = self._universal_pool * entity_count + np.arange(entity_count)
        keys = np.append(np.sort(range_keys) if shared_count else range_keys[:0], universal_keys)
        starts = keys.searchsorted(np.arange(self._universal_pool + 2) * entity_count)
        self._keys, self._starts, self._sizes = (
            to_long_tensor(values, device) for values in (keys, starts, np.diff(starts))
        )
        self._members = self._keys % entity_count  # a captured step reads this, so it is only ever written in place

    def shuffle(self, rng: np.random.Generator) -> None:
        """Put each pool in a new random order, so that consecutive members are a uniform sample."""
        keys = self._keys[to_long_tensor(rng.permutation(len(self._keys)), self.device)]
        self._members.copy_(keys[(keys // self.entity_count).argsort(stable=True)] % self.entity_count)

    def _draw_members(self, pools: Tensor, count: int) -> Tensor:
        """Return [pools, count] consecutive members from a random start. They repeat where a pool has fewer."""
        offsets = torch.randint(2**62, (len(pools), 1), device=self.device) + torch.arange(count, device=self.device)
        return self._members[self._starts[pools, None] + offsets % self._sizes[pools, None]]

    def _is_member(self, pools: Tensor, entities: Tensor) -> Tensor:
        keys = pools[:, None] * self.entity_count + entities
        return self._keys[torch.searchsorted(self._keys, keys)] == keys

    def sample(self, batch: LinkBatch) -> SoftmaxCandidates:
        """Return the candidates of each block of `batch`."""
        block_count, row_count = batch.heads.shape
        universal = batch.heads.new_full((block_count,), self._universal_pool)
        pools = batch.relations[:, 0] if self.shared_count else universal
        shared_entities = self._draw_members(universal[:1], self.shared_count)
        parts = batch.tails.flatten(1), batch.heads, self._draw_members(pools, self.width)
        tail_count, end_count = parts[0].shape[1], parts[0].shape[1] + row_count
        entity_ids = torch.cat([*parts, shared_entities.expand(block_count, -1)], dim=1)

        # Each distinct entity gets the next free column where it is first listed.
        positions = torch.arange(entity_ids.shape[1], device=self.device).expand_as(entity_ids)
        position_table = entity_ids.new_empty(block_count, self.entity_count)
        first_positions = position_table.scatter_reduce_(1, entity_ids, positions, "amin", include_self=False).gather(
            1, entity_ids
        )
        is_first, is_new_shared = (first_positions == positions).split(
            [end_count + self.width, len(shared_entities.T)], 1
        )
        counts = is_first.cumsum(dim=1)
        columns = (counts - 1).masked_fill(~is_first, self.width).clamp_max(self.width)
        entities = entity_ids.new_zeros(block_count, self.width + 1).scatter_(1, columns, entity_ids)[:, :-1]

        distinct_ends, filled_counts = counts[:, end_count - 1, None], counts[:, -1:].clamp_max(self.width)
        heads_outside_pool = is_first[:, tail_count:end_count] & ~self._is_member(pools, batch.heads)
        remaining_pool_sizes = self._sizes[pools, None] - distinct_ends + heads_outside_pool.sum(dim=1, keepdim=True)
        sample_log_weight = (remaining_pool_sizes.clamp_min(1) / (filled_counts - distinct_ends).clamp_min(1)).log()
        column_indices = positions[:, : self.width]
        log_weights = (sample_log_weight * (column_indices >= distinct_ends)).where(
            column_indices < filled_counts, EXCLUDED_LOG_WEIGHT
        )
        is_counted = is_new_shared & ~self._is_member(pools, shared_entities)
        shared_log_weights = torch.full_like(is_counted, EXCLUDED_LOG_WEIGHT, dtype=log_weights.dtype).masked_fill_(
            is_counted, math.log(self.entity_count / max(1, self.shared_count))
        )
        tail_columns = columns.gather(1, first_positions[:, :tail_count]).view_as(batch.tails)
        return SoftmaxCandidates(entities, log_weights, shared_entities[0], shared_log_weights, tail_columns)
