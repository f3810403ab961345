"""Traverse property paths over the known edges."""

import torch
from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency, expand_ranges
from openworld.logic.property_paths import AlternativePath, Closure, Lookup, PropertyPath, SequencePath, Step
from openworld.queries.budget import STEPS_PER_EDGE, STEPS_PER_OPERATION, charge_steps


def traverse_property_path(
    path: PropertyPath, starts: Tensor, relations: Tensor, facts: DeviceAdjacency
) -> tuple[Tensor, Tensor]:
    """Return an index into `starts` and an entity for each pair that `path` connects, sorted by both.

    Args:
        path: The property path.
        starts: [starts]: the entity ids to start from.
        relations: [starts, slots]: the relation id of each of the path's slots.
        facts: The known edges.
    """
    entity_count = facts.entity_count

    def advance_pairs(part: PropertyPath, pairs: Tensor) -> Tensor:
        """Advance `pairs` along `part`. Input and output are sorted, distinct keys: index · entities + entity."""
        match part:
            case Step(slot, inverse):
                origins, entities = pairs // entity_count, pairs % entity_count
                relation_ids = relations[origins, slot] ^ int(inverse)
                charge_steps(
                    10 * STEPS_PER_OPERATION + 4 * STEPS_PER_EDGE * int(facts.get_degrees(entities, relation_ids).sum())
                )
                rows, tails = facts.gather_edges(entities, relation_ids)
                return (origins[rows] * entity_count + tails).unique()
            case Lookup(table, inverse):
                heads, tails = torch.from_numpy(table.pairs).to(pairs.device).T[[1, 0] if inverse else [0, 1]]
                heads, order = heads.sort()
                firsts = torch.searchsorted(heads, pairs % entity_count)
                sizes = torch.searchsorted(heads, pairs % entity_count, right=True) - firsts
                charge_steps(10 * STEPS_PER_OPERATION + STEPS_PER_EDGE * int(sizes.sum()))
                rows, indices = expand_ranges(firsts, sizes)
                return (pairs[rows] // entity_count * entity_count + tails[order[indices]]).unique()
            case SequencePath(parts):
                for subpath in parts:
                    pairs = advance_pairs(subpath, pairs)
                return pairs
            case AlternativePath(parts):
                return torch.cat([advance_pairs(subpath, pairs) for subpath in parts]).unique()
            case Closure(inner, reflexive):
                visited = frontier = pairs if reflexive else advance_pairs(inner, pairs)
                while len(frontier):
                    successors = advance_pairs(inner, frontier)
                    frontier = successors[
                        visited[torch.searchsorted(visited, successors).clamp_max_(len(visited) - 1)] != successors
                    ]
                    charge_steps(4 * len(visited))
                    visited = torch.cat([visited, frontier]).sort(stable=True).values
                return visited

    pairs = advance_pairs(path, torch.arange(len(starts), device=starts.device) * entity_count + starts)
    return pairs // entity_count, pairs % entity_count
