"""Implements the numba kernels for exact answers, backward grounding, and lists from bit sets.

An entity set is a row of 64-bit words. They share one file because numba's cache does not notice a
change in another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from openworld.graph.adjacency import Adjacency
from openworld.queries import program as op

ONE = np.uint64(1)
ZERO_BITS = np.uint64(0)
ALL_BITS = np.uint64(2**64 - 1)

# A grounding step is (kind, from register, to register, relation slot, 1 if inverted, 1 if already drawn).
START, WALK, CLOSE = range(3)

STEPS_PER_INSTRUCTION = 32
STEPS_PER_SEARCH = 16  # in a sorted row, where reading one edge is a step


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` for inlining, without reference counting, which would cost more than its own work."""
    return njit(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)(function)


@compile_inline
def _search_sorted(values: np.ndarray, low: int, end: int, target: int) -> int:
    """Return the index of `target` in the sorted `values[low:end]`, or -1."""
    high = end
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low if low < end and values[low] == target else -1


class BitSetStack(NamedTuple):
    """A stack of entity bit sets. Each lists its non-zero words, so that a small set is cheap in a large graph.

    Level k of a set holds the entities that can be proved with at most k missing edges, and the last level holds all.
    """

    sets: np.ndarray  # [slots, levels, words]
    nonzero_words: np.ndarray  # [slots, words]
    counts: np.ndarray  # [slots]: of the listed words


@intrinsic
def _count_bits(context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@compile_inline
def _get_lowest_member(word: int, bits: np.uint64) -> Any:
    return 64 * word + np.int64(trailing_zeros(bits))


@compile_inline
def _count_members(stack: BitSetStack, slot: int) -> int:
    size = 0
    for index in range(stack.counts[slot]):
        size += _count_bits(stack.sets[slot, -1, stack.nonzero_words[slot, index]])
    return size


@compile_inline
def _get_cost(stack: BitSetStack, slot: int, entity: int) -> int:
    """Return the lowest level of the set in `slot` that holds `entity`, or the number of levels if none does."""
    level = 0
    while level < stack.sets.shape[1] and not stack.sets[slot, level, entity >> 6] >> np.uint64(entity & 63) & ONE:
        level += 1
    return level


@compile_inline
def _add_bits(stack: BitSetStack, slot: int, word: int, bits: np.uint64, cost: int) -> None:
    sets, listed, counts = stack
    if bits and cost < sets.shape[1]:
        listed[slot, counts[slot]] = word
        counts[slot] += sets[slot, -1, word] == 0
        for level in range(cost, sets.shape[1]):
            sets[slot, level, word] |= bits


@compile_inline
def _add(stack: BitSetStack, slot: int, entity: int, cost: int) -> None:
    _add_bits(stack, slot, entity >> 6, ONE << np.uint64(entity & 63), cost)


@compile_inline
def _add_edges(
    stack: BitSetStack, slot: int, tails: np.ndarray, missing: np.ndarray, first: int, end: int, cost: int
) -> None:
    if len(missing):
        for edge in range(first, end):
            _add(stack, slot, tails[edge], cost + missing[edge])
        return
    # The tails are sorted, so a word is written once for all that it holds.
    word, bits = 0, ZERO_BITS
    for edge in range(first, end):
        if tails[edge] >> 6 != word:
            _add_bits(stack, slot, word, bits, cost)
            word, bits = tails[edge] >> 6, ZERO_BITS
        bits |= ONE << np.uint64(tails[edge] & 63)
    _add_bits(stack, slot, word, bits, cost)


@compile_inline
def _clear(stack: BitSetStack, slot: int) -> None:
    for level in range(stack.sets.shape[1]):
        for index in range(stack.counts[slot]):
            stack.sets[slot, level, stack.nonzero_words[slot, index]] = 0
    stack.counts[slot] = 0


@compile_inline
def _add_set(stack: BitSetStack, slot: int, source: int, cost: int) -> None:
    """Add the members of the set in `source` to that in `slot`, all at `cost`."""
    for index in range(stack.counts[source]):
        word = stack.nonzero_words[source, index]
        _add_bits(stack, slot, word, stack.sets[source, -1, word], cost)


@compile_inline
def _move_set(stack: BitSetStack, slot: int, source: int, cost: int) -> None:
    """Move the members of the set in `source` to that in `slot`, adding `cost` to their levels."""
    for level in range(stack.sets.shape[1]):
        for index in range(stack.counts[source]):
            word = stack.nonzero_words[source, index]
            _add_bits(stack, slot, word, stack.sets[source, level, word], level + cost)
    _clear(stack, source)


@compile_inline
def _intersect(stack: BitSetStack, slot: int) -> None:
    """Intersect the set in `slot` with the next one, which is cleared. Costs add up."""
    sets, listed, counts = stack
    kept_count = 0
    for index in range(counts[slot]):
        word = listed[slot, index]
        for level in range(sets.shape[1] - 1, -1, -1):
            bits = ZERO_BITS
            for left_level in range(level + 1):
                bits |= sets[slot, left_level, word] & sets[slot + 1, level - left_level, word]
            sets[slot, level, word] = bits
        listed[slot, kept_count] = word
        kept_count += sets[slot, -1, word] != 0
    counts[slot] = kept_count
    _clear(stack, slot + 1)


@compile_inline
def _contains_mask(stack: BitSetStack, slot: int, mask: int) -> bool:
    """Return whether the set in `slot` holds every member of the set in `mask` at level 0."""
    for index in range(stack.counts[mask]):
        word = stack.nonzero_words[mask, index]
        if stack.sets[mask, -1, word] & ~stack.sets[slot, 0, word]:
            return False
    return True


@compile_inline
def _get_edge_range(graph: Adjacency, entity: int, relation: int) -> tuple[int, int]:
    row = _search_sorted(graph.row_relation, graph.first_row[entity], graph.first_row[entity + 1], relation)
    return (graph.first_edge[row], graph.first_edge[row + 1]) if row >= 0 else (0, 0)


@compile_inline
def _add_row(
    stack: BitSetStack, slot: int, mask: int, tails: np.ndarray, missing: np.ndarray, first: int, end: int, cost: int
) -> int:
    """Add `tails[first:end]` to the set in `slot`, and return the steps of work.

    A long row is searched for the members of the set in `mask`, not scanned.
    """
    affordable = (end - first) // STEPS_PER_SEARCH
    if stack.counts[mask] > affordable or _count_members(stack, mask) > affordable:
        _add_edges(stack, slot, tails, missing, first, end, cost)
        return end - first
    for index in range(stack.counts[mask]):
        word = stack.nonzero_words[mask, index]
        bits = stack.sets[mask, -1, word]
        while bits:
            edge = _search_sorted(tails, first, end, _get_lowest_member(word, bits))
            if edge >= 0:
                _add(stack, slot, tails[edge], cost + (missing[edge] if len(missing) else 0))
            bits &= bits - ONE
    return STEPS_PER_SEARCH * _count_members(stack, mask)


@compile_inline
def _project(stack: BitSetStack, slot: int, mask: int, graph: Adjacency, missing: np.ndarray, relation: int) -> int:
    """Write the neighbours of the set in `slot` to the next slot, and return the steps of work.

    If the set in `mask` is much smaller, the edges are traversed backwards from it.
    """
    affordable = _count_members(stack, slot) // 2
    backwards = stack.counts[mask] < affordable and _count_members(stack, mask) < affordable
    start, work = mask if backwards else slot, 0
    for index in range(stack.counts[start]):
        word = stack.nonzero_words[start, index]
        bits = stack.sets[start, -1, word]
        while bits:
            entity = _get_lowest_member(word, bits)
            bits &= bits - ONE
            first, end = _get_edge_range(graph, entity, relation ^ backwards)
            work += 1
            if backwards:
                cost, edge = stack.sets.shape[1], first
                while edge < end and cost:
                    cost = min(cost, _get_cost(stack, slot, graph.tails[edge]) + (missing[edge] if len(missing) else 0))
                    edge += 1
                _add(stack, slot + 1, entity, cost)
                work += edge - first
            elif first < end:
                work += _add_row(
                    stack, slot + 1, mask, graph.tails, missing, first, end, _get_cost(stack, slot, entity)
                )
    return work


@njit(cache=True, nogil=True)
def execute(
    program: np.ndarray,
    graph: Adjacency,
    missing: np.ndarray,
    anchors: np.ndarray,
    relations: np.ndarray,
    answers: np.ndarray,
    budget: int,
) -> int:
    """Run `program` [instructions, 6] on `graph` for each query, and return the steps of work.

    `anchors` and `relations` [queries, slots] hold ids, and the result is written to the bit sets `answers` [queries,
    levels, words]. `missing` [edges] marks the edges that cost a level, or is empty. A conjunction adds costs, and a
    disjunction or an existential quantifier takes the minimum. It returns early once the work exceeds `budget`.
    """
    _, levels, words = answers.shape
    slots = len(program) + 2
    sets, listed = np.zeros((slots, levels, words), np.uint64), np.empty((slots, words + 1), np.int64)
    counts = np.zeros(slots, np.int64)
    stack = BitSetStack(sets, listed, counts)
    for word in range(words):
        _add_bits(stack, op.ALL, word, ALL_BITS >> np.uint64(max(0, 64 * word + 64 - graph.entity_count)), 0)
    registers = np.empty(program[:, 1].max() + 1 + anchors.shape[1], np.int64)
    # For each loop, by the slot of its union: its index among the listed words, and that word's untried bits.
    word_indices, untried = np.zeros(slots, np.int64), np.zeros(slots, np.uint64)
    work = 0

    for query in range(len(answers)):
        for slot in range(anchors.shape[1]):
            registers[slot] = anchors[query, slot]
        top, counter = op.ALL, 0
        while counter < len(program):
            operation, register = program[counter, 0], program[counter, 1]
            relation = relations[query, program[counter, 2]] ^ program[counter, 3]
            jump, mask = program[counter, 4], program[counter, 5]
            counter += 1
            work += STEPS_PER_INSTRUCTION + levels * counts[top]
            if work > budget:
                return work

            if operation == op.ROW:
                top += 1
                first, end = _get_edge_range(graph, registers[register], relation)
                work += _add_row(stack, top, mask, graph.tails, missing, first, end, 0)
            elif operation == op.SELF_LOOPS:
                top += 1
                work += graph.entity_count
                for entity in range(graph.entity_count):
                    first, end = _get_edge_range(graph, entity, relation)
                    edge = _search_sorted(graph.tails, first, end, entity)
                    if edge >= 0:
                        _add(stack, top, entity, missing[edge] if len(missing) else 0)
            elif operation == op.EVERYTHING:
                top += 1
                _add_set(stack, top, mask, 0)
            elif operation == op.PROJECT:
                work += _project(stack, top, mask, graph, missing, relation)
                _clear(stack, top)
                _move_set(stack, top, top + 1, 0)
            elif operation == op.NOT:
                for index in range(counts[mask]):
                    word = listed[mask, index]
                    _add_bits(stack, top + 1, word, sets[mask, -1, word] & ~sets[top, -1, word], 0)
                _clear(stack, top)
                _move_set(stack, top, top + 1, 0)
            elif operation == op.AND:
                top -= 1
                _intersect(stack, top)
            elif operation == op.OR:
                top -= 1
                _move_set(stack, top, top + 1, 0)
            elif operation in (op.CONTAINS, op.ANY):
                cost = _get_cost(stack, top, registers[register]) if operation == op.CONTAINS else levels
                for index in range(counts[top] if operation == op.ANY else 0):
                    while cost and sets[top, cost - 1, listed[top, index]]:
                        cost -= 1
                _clear(stack, top)
                _add_set(stack, top, mask, cost)
            elif operation == op.BEGIN:
                top += 1
                word_indices[top], untried[top] = -1, ZERO_BITS
            elif operation == op.ADVANCE:
                if not untried[top]:
                    word_indices[top] += 1
                    if word_indices[top] < counts[top - 1]:
                        untried[top] = sets[top - 1, -1, listed[top - 1, word_indices[top]]]
                if untried[top] and not _contains_mask(stack, top, mask):
                    registers[register] = _get_lowest_member(listed[top - 1, word_indices[top]], untried[top])
                    untried[top] &= untried[top] - ONE
                else:
                    top -= 1
                    _clear(stack, top)
                    _move_set(stack, top, top + 1, 0)
                    counter = jump
            elif operation == op.COLLECT:
                top -= 1
                _move_set(stack, top, top + 1, _get_cost(stack, top - 1, registers[register]))
                counter = jump
        for level in range(levels):
            for index in range(counts[top]):
                answers[query, level, listed[top, index]] = sets[top, level, listed[top, index]]
        _clear(stack, top)
    return work


@njit(cache=True, nogil=True)
def list_members(
    sets: np.ndarray, sizes: np.ndarray, sample_sizes: np.ndarray, rng: np.random.Generator, out: np.ndarray
) -> None:
    """Write a sorted, uniform sample of the members of each of `sets` [sets, words] to `out`.

    `sizes` and `sample_sizes` [sets] give each set's number of members, and how many of them to write.
    """
    written = 0
    is_selected = np.zeros(64 * sets.shape[1], np.bool_)  # by a member's position in its set
    for index in range(len(sets)):
        size, sample_size = sizes[index], sample_sizes[index]
        # Floyd's algorithm draws once for each member that is kept, and not for each member.
        for last in range(size - sample_size, size if sample_size < size else 0):
            position = int(rng.random() * (last + 1))
            is_selected[last if is_selected[position] else position] = True
        position = 0
        for word in range(sets.shape[1]):
            bits = sets[index, word]
            while bits:
                if sample_size == size or is_selected[position]:
                    out[written], is_selected[position] = _get_lowest_member(word, bits), False
                    written += 1
                position += 1
                bits &= bits - ONE


@njit(cache=True, nogil=True)
def ground(
    steps: np.ndarray,
    avoided: np.ndarray,
    graph: Adjacency,
    rng: np.random.Generator,
    registers: np.ndarray,
    relations: np.ndarray,
    grounded: np.ndarray,
) -> None:
    """Make one grounding attempt for each row of `registers` and `relations`, and mark successes in `grounded`.

    `avoided` [steps, relation slots] is 0 or 1 where a step may not draw that slot's relation or its
    inverse, and -1 elsewhere.
    """
    entity_count, relation_count, first_row, row_relation, first_edge, tails = graph
    choices = np.empty(relation_count, np.int64)
    for attempt in range(len(registers)):
        grounded[attempt] = True
        for step in range(len(steps)):
            kind, source, target, slot = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
            if kind == START:
                registers[attempt, target] = int(rng.random() * entity_count)
                continue
            entity = registers[attempt, source]
            count = 0
            for row in range(first_row[entity], first_row[entity + 1]):
                allowed = not steps[step, 5] or row_relation[row] == relations[attempt, slot] ^ steps[step, 4]
                for other in range(avoided.shape[1]):
                    if avoided[step, other] >= 0:
                        allowed &= row_relation[row] != relations[attempt, other] ^ avoided[step, other]
                if allowed and kind == CLOSE:
                    allowed = (
                        _search_sorted(tails, first_edge[row], first_edge[row + 1], registers[attempt, target]) >= 0
                    )
                if allowed:
                    choices[count] = row
                    count += 1
            if count == 0:
                grounded[attempt] = False
                break
            row = choices[int(rng.random() * count)]
            relations[attempt, slot] = row_relation[row] ^ steps[step, 4]
            if kind == WALK:
                size = first_edge[row + 1] - first_edge[row]
                registers[attempt, target] = tails[first_edge[row] + int(rng.random() * size)]
