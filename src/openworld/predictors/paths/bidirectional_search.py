"""Find candidate rule bodies by bidirectional search between the heads and tails of sampled edges."""

from typing import NamedTuple

import numpy as np

from openworld.predictors.paths.index import KernelGraphIndex
from openworld.utils.jit import compile_kernel

MAX_SHORT_PATH_LENGTH = 3  # longer paths are sought only where they are cheap, and the shorter ones are few
SHORT_PATH_COUNT_THRESHOLD = 8
STEP_DTYPE = np.dtype(
    [("entity", np.int32), ("previous", np.int32), ("relation", np.int32), ("next_here", np.int32)], align=True
)
PATH_MATCH_DTYPE = np.dtype([("key", np.int64), ("weight", np.float64)], align=True)


class PathSearchBuffer(NamedTuple):
    """This buffer holds two search trees, which grow from an edge's head and from its tail until they meet."""

    steps: np.ndarray  # of STEP_DTYPE
    latest_steps: np.ndarray  # [2, entities]: a tree's latest step that may end at an entity
    levels: np.ndarray  # [2, 3]: where a tree's last level starts and stops, and the edges that leave it
    matches: np.ndarray  # of PATH_MATCH_DTYPE

    @classmethod
    def allocate(cls, entity_count: int, edge_count: int, width: int, length: int) -> PathSearchBuffer:
        """Return a buffer for `edge_count` searches of at most `length` levels, each with `width` steps."""
        steps = np.zeros(2 + length * (width + 1), STEP_DTYPE)
        matches = np.zeros(edge_count * length * width, PATH_MATCH_DTYPE)
        return cls(steps, np.zeros((2, entity_count), np.int32), np.zeros((2, 3), np.int64), matches)


@compile_kernel
def find_paths(
    index: KernelGraphIndex, pairs: np.ndarray, base: int, max_length: int, width: int, search_buffer: PathSearchBuffer
) -> int:
    """Write the paths between each of `pairs` to `search_buffer.matches`, and return their number.

    A match has the key `code × len(pairs) + pair`. The tree with fewer frontier edges is expanded next.

    Args:
        index: The graph.
        pairs: [pairs, 2]: heads and tails.
        base: The base of body codes, `relation_count + 1`.
        max_length: The maximum number of steps in a path.
        width: The maximum number of edges in one expansion. A larger frontier is sampled evenly.
        search_buffer: The working memory and the output.
    """
    first_row, row_relation, first_edge, tails, _, _, _, _, damping = index
    steps, latest_steps, levels, matches = search_buffer
    match_count = 0
    for pair in range(len(pairs)):
        for side in range(2):
            entity = pairs[pair, side]
            steps[side].entity, steps[side].previous, steps[side].next_here = entity, -1, -1
            latest_steps[side, entity] = side
            levels[side, 0], levels[side, 1] = side, side + 1
            levels[side, 2] = first_edge[first_row[entity + 1]] - first_edge[first_row[entity]]
        step_count, initial_match_count = 2, match_count
        for length in range(1, max_length + 1):
            side = 0 if levels[0, 2] <= levels[1, 2] else 1
            if length > MAX_SHORT_PATH_LENGTH and (
                levels[side, 2] > width or match_count - initial_match_count > SHORT_PATH_COUNT_THRESHOLD
            ):
                break
            stride = levels[side, 2] / width if levels[side, 2] > width else 1.0
            position, first_step, frontier_edge_count = pair * 0.6180339887 % 1.0 * stride, step_count, 0
            match_limit = match_count + width
            for previous in range(levels[side, 0], levels[side, 1]):
                for row in range(first_row[steps[previous].entity], first_row[steps[previous].entity + 1]):
                    size = first_edge[row + 1] - first_edge[row]
                    while position < size:
                        entity = tails[first_edge[row] + int(position)]
                        position += stride
                        ancestor = previous
                        while ancestor >= 0 and steps[ancestor].entity != entity:
                            ancestor = steps[ancestor].previous
                        if ancestor >= 0:
                            continue
                        step, latest_step = steps[step_count], latest_steps[side, entity]
                        step.entity, step.previous, step.relation = entity, previous, row_relation[row]
                        step.next_here = (
                            latest_step
                            if first_step <= latest_step < step_count and steps[latest_step].entity == entity
                            else -1
                        )
                        latest_steps[side, entity] = step_count
                        step_count += 1
                        frontier_edge_count += first_edge[first_row[entity + 1]] - first_edge[first_row[entity]]

                        meeting_step = latest_steps[1 - side, entity]
                        if (
                            not levels[1 - side, 0] <= meeting_step < levels[1 - side, 1]
                            or steps[meeting_step].entity != entity
                        ):
                            continue
                        while meeting_step >= 0 and match_count < match_limit:
                            forward, backward = (
                                (meeting_step, step_count - 1) if side else (step_count - 1, meeting_step)
                            )
                            meeting_step = steps[meeting_step].next_here
                            code, digit, weight, step_index = 0, 1, 1.0, forward
                            while step_index > 0:
                                code += (steps[step_index].relation + 1) * digit
                                digit *= base
                                weight *= damping[steps[step_index].entity]
                                step_index = steps[step_index].previous
                            while backward > 1:
                                code = code * base + (steps[backward].relation ^ 1) + 1
                                backward = steps[backward].previous
                                weight *= damping[steps[backward].entity]
                                step_index = forward
                                while step_index >= 0:
                                    weight *= steps[step_index].entity != steps[backward].entity
                                    step_index = steps[step_index].previous
                            if weight > 0:
                                matches[match_count].key = code * len(pairs) + pair
                                matches[match_count].weight = weight / damping[pairs[pair, 1]]
                                match_count += 1
                    position -= size
            levels[side, 0], levels[side, 1], levels[side, 2] = first_step, step_count, frontier_edge_count
    return match_count
