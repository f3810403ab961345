"""Traverse rule bodies from an entity. A body is the sequence of relations along a path over distinct entities.

A body's code has one digit for each step, the relation's id plus one, in base `relation_count + 1`.
"""

from typing import NamedTuple

import numpy as np

from openworld.predictors.paths.index import KernelGraphIndex
from openworld.utils.jit import compile_kernel, make_record_dtype

# What is counted for a body, over the heads that it is followed from. A pair is a head and one of its ends, and
# a hit is a pair that has the relation. An end's `share` is its fraction of the weight of all paths from its head.
COUNTS_DTYPE = make_record_dtype(
    np.float64,
    "heads paths pairs hits "
    "hit_rates "  # hits / pairs of each head, summed
    "new_pairs new_hits "  # those whose end is no tail of the relation for any other head
    "squared_shares hit_shares "
    "squared_returns hit_returns",  # of the probability that a walk along the reversed body returns to the head
)
# A path's entities, backwards from its end. Its head fills the remaining fields.
PATH_ENTITY_FIELDS = "entity", "second", "third", "fourth", "fifth"
PATH_DTYPE = np.dtype(
    [*((name, np.int32) for name in PATH_ENTITY_FIELDS), ("weight", np.float32), ("back", np.float32)], align=True
)
PATH_END_DTYPE = np.dtype([("entity", np.int32), ("weight", np.float32), ("back", np.float32)], align=True)
FIRING_DTYPE = np.dtype(
    [("node", np.int32), ("first_path", np.int32), ("first_end", np.int32), ("hits", np.int32), ("weight", np.float32)],
    align=True,
)
LINK_DTYPE = make_record_dtype(np.int32, "path row next")
BRANCH_DTYPE = make_record_dtype(np.int64, "edges link")


def decode_rule_body(code: int, relation_count: int) -> tuple[int, ...]:
    """Return the relation ids of the body that `code` encodes in base `relation_count + 1`."""
    prefix, digit = divmod(int(code), relation_count + 1)
    return (*decode_rule_body(prefix, relation_count), digit - 1) if code else ()


class Trie(NamedTuple):
    """A trie holds bodies with all their prefixes, sorted by code. Node 0 is the empty body."""

    codes: np.ndarray  # [nodes]
    step: np.ndarray  # [nodes]: the last relation
    first_child: np.ndarray  # [nodes + 1]

    @classmethod
    def from_codes(cls, codes: np.ndarray, relation_count: int) -> Trie:
        """Build the trie of the bodies `codes`, which are in base `relation_count + 1`."""
        levels = [np.append(codes, 0)]
        while levels[-1].any():
            levels.append(levels[-1] // (relation_count + 1))
        nodes = np.sort(np.concatenate(levels))
        nodes = np.append(0, nodes[1:][nodes[1:] > nodes[:-1]])
        prefixes, digits = np.divmod(nodes, relation_count + 1)
        return cls(nodes, digits - 1, np.append(prefixes[1:].searchsorted(nodes) + 1, len(nodes)))


class PathBuffer(NamedTuple):
    """This buffer holds the paths from one head, and the working memory of their traversal.

    A firing is a body that reaches at least one entity. Its paths and its ends extend to those of the next firing.
    """

    firings: np.ndarray  # of FIRING_DTYPE
    paths: np.ndarray  # of PATH_DTYPE
    ends: np.ndarray  # of PATH_END_DTYPE
    links: np.ndarray  # of LINK_DTYPE: the rows that continue a firing's paths, in one list for each child
    branches: np.ndarray  # [nodes] of BRANCH_DTYPE
    child_by_relation: np.ndarray  # [relations]
    path_sums: np.ndarray  # [entities] of PATH_END_DTYPE: sums over a body's paths to each
    is_known_tail: np.ndarray  # [entities]

    @classmethod
    def allocate(cls, entity_count: int, relation_count: int, node_count: int, width: int) -> PathBuffer:
        """Return a zeroed buffer for a trie of `node_count` nodes and `width` paths per body."""
        capacity = node_count * (width + 1) + 1
        return cls(
            np.zeros(node_count + 1, FIRING_DTYPE),
            np.zeros(capacity, PATH_DTYPE),
            np.zeros(capacity, PATH_END_DTYPE),
            np.zeros(capacity, LINK_DTYPE),
            np.zeros(node_count, BRANCH_DTYPE),
            np.zeros(relation_count, np.int32),
            np.zeros(entity_count, PATH_END_DTYPE),
            np.zeros(entity_count, np.bool_),
        )


@compile_kernel
def traverse_rule_bodies(
    index: KernelGraphIndex,
    trie: Trie,
    heads: np.ndarray,
    head_rows: np.ndarray,
    tail_counts: np.ndarray,
    width: int,
    frontier: int,
    path_buffer: PathBuffer,
    counts: np.ndarray,
) -> int:
    """Traverse every body of `trie` from each of `heads`, and return the last head's number of firings.

    Args:
        index: The graph.
        trie: The bodies.
        heads: [heads]: the entity ids to start from.
        head_rows: [entities]: the adjacency row of each entity's edges of the relation, or −1.
        tail_counts: [entities]: each entity's number of edges as a tail of the relation.
        width: The maximum number of paths of one body from one head. More are sampled evenly.
        frontier: The maximum number of those paths that longer bodies extend.
        path_buffer: The working memory, which holds the last head's paths on return.
        counts: [nodes] of COUNTS_DTYPE, which is added to.
    """
    first_row, row_relation, first_edge, tails, _, return_probability, _, _, damping = index
    firings, paths, ends, links, branches, child_by_relation, path_sums, is_known_tail = path_buffer
    firing_count = 0
    for head in heads:
        head_row = head_rows[head]
        first_known, last_known = (first_edge[head_row], first_edge[head_row + 1]) if head_row >= 0 else (0, 0)
        for edge in range(first_known, last_known):
            is_known_tail[tails[edge]] = True
        offset = head * 0.6180339887 % 1.0
        start = paths[0]
        start.entity, start.second, start.third, start.fourth, start.weight = head, head, head, head, 1.0
        start.back = 1.0
        firings[1].first_path, firings[1].first_end = 1, 0
        path_count, end_count, firing_count, parent = 1, 0, 1, 0
        while parent < firing_count:
            node, first_path = firings[parent].node, firings[parent].first_path
            parent += 1
            first_child, last_child = trie.first_child[node], trie.first_child[node + 1]
            if first_child == last_child:
                continue
            for child in range(first_child, last_child):
                child_by_relation[trie.step[child]] = child
                branches[child].edges, branches[child].link = 0, -1
            size = firings[parent].first_path - first_path
            sample_count = size if size < frontier else frontier
            frontier_stride, link_count = size / sample_count, 0
            for cursor in range(sample_count):
                path = first_path + int((cursor + offset) * frontier_stride)
                entity = paths[path].entity
                for row in range(first_row[entity], first_row[entity + 1]):
                    links[link_count].path, links[link_count].row = path, row
                    link_count += child_by_relation[row_relation[row]] > 0
            for cursor in range(link_count):
                row = links[cursor].row
                branch = branches[child_by_relation[row_relation[row]]]
                links[cursor].next, branch.link = branch.link, cursor
                branch.edges += first_edge[row + 1] - first_edge[row]

            for child in range(first_child, last_child):
                child_by_relation[trie.step[child]] = 0
                stride = branches[child].edges / width if branches[child].edges > width else 1.0
                position, cursor, first_end, total_weight = offset * stride, branches[child].link, end_count, 0.0
                while cursor >= 0:
                    path, row, cursor = links[cursor].path, links[cursor].row, links[cursor].next
                    size = first_edge[row + 1] - first_edge[row]
                    if position < size:
                        prefix = paths[path]
                        last, second, third, fourth = prefix.entity, prefix.second, prefix.third, prefix.fourth
                        weight = np.float32(prefix.weight * stride * frontier_stride * (damping[last] if path else 1.0))
                        prefix_return = prefix.back
                        while position < size:
                            edge = first_edge[row] + int(position)
                            entity, path_return = tails[edge], prefix_return * return_probability[edge]
                            position += stride
                            # Written without branches, which a processor cannot predict here.
                            is_distinct = (entity != head) & (entity != last) & (entity != second)
                            is_distinct &= (entity != third) & (entity != fourth)
                            extension = paths[path_count]
                            extension.entity, extension.second, extension.third, extension.fourth = (
                                entity,
                                last,
                                second,
                                third,
                            )
                            extension.fifth, extension.weight, extension.back = fourth, weight, path_return
                            ends[end_count].entity, sums = entity, path_sums[entity]
                            path_count += is_distinct
                            end_count += is_distinct & (sums.weight == 0)
                            sums.weight += weight * is_distinct
                            sums.back += path_return * is_distinct
                    position -= size
                if end_count == first_end:
                    continue

                body_counts, hits, new_pairs, new_hits, squares, hit_weight = counts[child], 0, 0, 0, 0.0, 0.0
                for end in range(first_end, end_count):
                    entity = ends[end].entity
                    sums = path_sums[entity]
                    ends[end].weight, ends[end].back = weight, path_return = sums.weight, sums.back
                    sums.weight, sums.back = 0, 0
                    body_counts.squared_returns += path_return * path_return
                    body_counts.hit_returns += path_return * is_known_tail[entity]
                    total_weight += weight
                    is_hit = is_known_tail[entity]
                    is_new = tail_counts[entity] == is_hit
                    hits += is_hit
                    new_pairs += is_new
                    new_hits += is_new & is_hit
                    squares += weight * weight
                    hit_weight += weight * is_hit
                body_counts.heads += 1
                body_counts.paths += path_count - firings[firing_count].first_path
                body_counts.pairs += end_count - first_end
                body_counts.hits += hits
                body_counts.hit_rates += hits / (end_count - first_end)
                body_counts.new_pairs += new_pairs
                body_counts.new_hits += new_hits
                body_counts.squared_shares += squares / (total_weight * total_weight)
                body_counts.hit_shares += hit_weight / total_weight
                firings[firing_count].node, firings[firing_count].hits, firings[firing_count].weight = (
                    child,
                    hits,
                    total_weight,
                )
                firing_count += 1
                firings[firing_count].first_path, firings[firing_count].first_end = path_count, end_count
        for edge in range(first_known, last_known):
            is_known_tail[tails[edge]] = False
    return firing_count
