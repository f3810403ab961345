"""Classifies answers by which atoms of their witnesses lie on missing edges (Gregucci et al., 2025)."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import (
    And,
    Atom,
    Formula,
    Node,
    Not,
    Or,
    collect_atoms,
    collect_positive_atoms,
    get_children,
    make_conjunction,
    map_children,
)
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import SHAPES
from openworld.logic.text import format_formula
from openworld.queries import engine
from openworld.queries.query_set import QuerySet

MAX_BALANCED_ATOMS = 8  # each subset of them costs a pass of the exact engine
KNOWN, MISSING, COMPLETE = range(3)


@dataclass(frozen=True)
class Difficulty:
    """A difficulty class, with the patterns of missing atoms that belong to it."""

    name: str
    patterns: tuple[tuple[int, ...], ...]  # each lists the missing atoms, by their indices in the formula


# Where the published classes are not just the number of missing atoms. In brackets, what is left to predict.
PUBLISHED_CLASSES: dict[str, dict[str, tuple[tuple[int, ...], ...]]] = {
    "pi": {
        "1 missing": ((0,), (1,), (2,)),
        "2 missing (2i)": ((0, 2), (1, 2)),
        "2 missing (2p)": ((0, 1),),
        "3 missing": ((0, 1, 2),),
    },
    "ip": {
        "1 missing": ((0,), (1,), (2,)),
        "2 missing (2i)": ((0, 1),),
        "2 missing (2p)": ((0, 2), (1, 2)),
        "3 missing": ((0, 1, 2),),
    },
    "up": {"last missing (1p)": ((2,), (0, 2), (1, 2)), "2 missing (2u)": ((0, 1),), "3 missing": ((0, 1, 2),)},
}


def _assign_unique_slots(formula: Formula) -> Formula:
    """Return `formula` with relation slot i for atom i, so that each atom can read another layer of the graph."""
    slots = itertools.count()

    def renumber_atoms(node: Node) -> Node:
        return Atom(next(slots), node.head, node.tail) if isinstance(node, Atom) else map_children(node, renumber_atoms)

    return Formula(formula.answer, renumber_atoms(formula.body))


def _convert_unions_to_conjunctions(node: Node) -> Node:
    """Replace each union in `node` by a conjunction, since only answers of all branches test the union."""
    if isinstance(node, Or):
        return make_conjunction(map(_convert_unions_to_conjunctions, node.parts))
    return node if isinstance(node, Not) else map_children(node, _convert_unions_to_conjunctions)


def _is_true_without(node: Node, missing: tuple[int, ...]) -> bool:
    if isinstance(node, Atom | Not):
        return isinstance(node, Not) or node.relation not in missing
    return (all if isinstance(node, And) else any)(_is_true_without(child, missing) for child in get_children(node))


@lru_cache(maxsize=1024)
def list_difficulties(formula: Formula) -> tuple[Difficulty, ...]:
    """Return the classes of `formula` from easiest to hardest. A formula with one positive atom has none."""
    for shape, classes in PUBLISHED_CLASSES.items():
        if formula == parse_shape(SHAPES[shape]):
            return tuple(itertools.starmap(Difficulty, classes.items()))
    body = _assign_unique_slots(formula).body
    atom_indices = [atom.relation for atom in collect_positive_atoms(body)]
    if len(atom_indices) > MAX_BALANCED_ATOMS:
        raise OpenWorldError(f"The balanced protocol takes up to {MAX_BALANCED_ATOMS} atoms: {format_formula(formula)}")
    classes_by_count = []
    for count in range(1, len(atom_indices) + 1) if len(atom_indices) > 1 else ():
        if patterns := [
            pattern for pattern in itertools.combinations(atom_indices, count) if not _is_true_without(body, pattern)
        ]:
            classes_by_count.append(Difficulty(f"{count} missing", tuple(patterns)))
    return tuple(classes_by_count)


class LayeredGraph:
    """A graph that has each relation three times: its known edges, its missing ones, and all of them."""

    def __init__(self, complete: Adjacency, is_missing: np.ndarray) -> None:
        self.relation_count = count = complete.relation_count
        triples = complete.triples()
        by_status, combined = triples.copy(), triples.copy()
        by_status[:, 1] += count * np.where(is_missing, MISSING, KNOWN)
        combined[:, 1] += count * COMPLETE
        layered = np.concatenate([by_status, combined])
        self.graph = Adjacency.from_triples(layered[layered[:, 1] % 2 == 0], complete.entity_count, 3 * count)

    def compute_witnessed_sets(self, queries: QuerySet, difficulty: Difficulty) -> np.ndarray:
        """Return bit sets [queries, words] of the answers with a witness of `difficulty`.

        Negated subformulas are evaluated on the complete graph.
        """
        numbered = _assign_unique_slots(queries.formula)
        formula = Formula(numbered.answer, _convert_unions_to_conjunctions(numbered.body))
        relations = queries.relations[:, [atom.relation for atom in collect_atoms(queries.formula.body)]]
        pattern_answers = []
        for pattern in difficulty.patterns:
            layers = np.full(relations.shape[1], COMPLETE)
            layers[[atom.relation for atom in collect_positive_atoms(numbered.body)]] = KNOWN
            layers[list(pattern)] = MISSING
            shifted = QuerySet(queries.shape, formula, queries.anchors, relations + self.relation_count * layers)
            pattern_answers.append(engine.compute_answer_sets(shifted, self.graph))
        return np.bitwise_or.reduce(pattern_answers)

    def classify_answers(self, queries: QuerySet, answers: np.ndarray) -> list[np.ndarray]:
        """Return, for each class, the bit sets of the `answers` whose easiest witness is of that class."""
        unclassified, by_class = answers.copy(), []
        for difficulty in list_difficulties(queries.formula):
            by_class.append(self.compute_witnessed_sets(queries, difficulty) & unclassified)
            unclassified &= ~by_class[-1]
        return by_class
