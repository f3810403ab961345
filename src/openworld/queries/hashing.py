"""Hashes queries so that those that differ only in branch order, variable names or atom direction are equal."""

import numpy as np

from openworld.logic.formula import Anchor, And, Atom, Exists, Node, Not, Term, collect_variables, get_children
from openworld.queries.query_set import QuerySet


def _hash_uint64(values: np.ndarray, salt: int) -> np.ndarray:
    """Return `values` scrambled with `salt` by SplitMix64's finaliser."""
    values = values + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def hash_queries(queries: QuerySet) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of each of `queries`, and whether it has two equal sibling branches.

    Sums make the hash independent of order. Variables are distinguished by their context, not their names:
    each round colours a variable by the hash of the formula with that variable marked.
    """
    formula = queries.formula
    relations = queries.relations.T.astype(np.uint64)
    inner = [variable for variable in collect_variables(formula.body) if variable != formula.answer]
    colours: dict[Term, np.ndarray] = {
        **{Anchor(slot): _hash_uint64(ids.astype(np.uint64), 1) for slot, ids in enumerate(queries.anchors.T)},
        **dict.fromkeys(inner, np.ones(1, np.uint64)),
        formula.answer: np.zeros(1, np.uint64),
    }

    def hash_node(node: Node, colours: dict[Term, np.ndarray], repeats: np.ndarray | None = None) -> np.ndarray:
        if isinstance(node, Atom):
            head, relation, tail = colours[node.head], relations[node.relation], colours[node.tail]
            return _hash_uint64(_hash_uint64(_hash_uint64(head, 2) + relation, 3) + tail, 4) + _hash_uint64(
                _hash_uint64(_hash_uint64(tail, 2) + (relation ^ np.uint64(1)), 3) + head, 4
            )
        parts = [hash_node(child, colours, repeats) for child in get_children(node)]
        if isinstance(node, Exists):
            return parts[0]
        if repeats is not None:
            for index, part in enumerate(parts):
                for earlier in parts[:index]:
                    repeats |= part == earlier
        salt = 5 if isinstance(node, Not) else 6 if isinstance(node, And) else 7
        return _hash_uint64(sum(parts[1:], parts[0]), salt)

    # A lone variable needs no colour of its own.
    for _ in range(len(inner) - 1):
        colours |= {v: hash_node(formula.body, {**colours, v: _hash_uint64(colours[v], 8)}) for v in inner}
    repeats = np.zeros(len(queries), bool)
    return hash_node(formula.body, colours, repeats), repeats
