"""This module computes pairwise distances without materialising a [queries, entities, d] tensor."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from openworld.nn.compile import can_compile
from openworld.utils.work_sizes import get_work_sizes

Distance = Callable[[Tensor, Tensor], Tensor]

MIN_TILE_ENTITIES = 256
# A compiled loop compares each entity that it loads with this many query vectors, in independent sums.
VECTORS_PER_LOOP = 4


def pairwise(distance: Distance, queries: Tensor, entities: Tensor, *, compiled: bool = False) -> Tensor:
    """Return `distance` between all pairs, as [groups, queries, entities].

    Args:
        distance: A function that broadcasts over its arguments.
        queries: The query embeddings [groups, queries, ...].
        entities: The entity vectors [groups, entities, d].
        compiled: Whether to compile `distance`, which is many times faster. Otherwise it runs in cache-sized tiles.
    """
    group_count, entity_count, width = entities.shape
    if compiled and group_count == 1 and can_compile():
        return _run_compiled(distance, queries[0], entities[0])[None]
    tile_elements = get_work_sizes(entities.device).tile_elements
    column_count = min(entity_count, max(MIN_TILE_ENTITIES, tile_elements // (width * queries.shape[1])))
    row_count = max(1, tile_elements // (group_count * column_count * width))
    return torch.cat(
        [
            torch.cat([distance(chunk[:, :, None], tile[:, None]) for chunk in queries.split(row_count, dim=1)], dim=1)
            for tile in entities.split(column_count, dim=1)
        ],
        dim=2,
    )


def _run_compiled(distance: Distance, queries: Tensor, entities: Tensor) -> Tensor:
    """Return [queries, entities]. Only the numbers of queries and entities may vary without compiling again."""
    query_count, (entity_count, width) = len(queries), entities.shape
    lane_count = max(1, VECTORS_PER_LOOP * width // math.prod(queries.shape[1:]))  # a box is two vectors
    padding = queries.new_zeros(-query_count % lane_count, *queries.shape[1:])
    lanes = torch.cat([queries, padding]).unflatten(0, (lane_count, -1))
    torch._dynamo.maybe_mark_dynamic(lanes, 1)
    tile_count = -(-entity_count * width // get_work_sizes(entities.device).tile_elements)
    tiles = []
    for tile in entities.chunk(tile_count):
        torch._dynamo.maybe_mark_dynamic(tile, 0)
        tiles.append(_compile_lanes()(distance, lanes, tile))
    return torch.cat(tiles, dim=1)[:query_count]


def _compare_lanes(distance: Distance, lanes: Tensor, entities: Tensor) -> Tensor:
    return torch.cat([distance(lane[None, :, None], entities[None, None])[0] for lane in lanes.unbind()])


@cache
def _compile_lanes() -> Callable[..., Tensor]:
    return torch.compile(_compare_lanes, dynamic=False)
