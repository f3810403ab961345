"""Compiles a formula into a program for the exact engine, a stack machine whose values are entity sets."""

from functools import lru_cache

import numpy as np

from openworld.errors import OpenWorldError
from openworld.logic.formula import (
    Anchor,
    And,
    Atom,
    Constraint,
    Exists,
    Formula,
    Node,
    Not,
    Or,
    PathAtom,
    Term,
    Variable,
    collect_terms,
    collect_variables,
    get_conjuncts,
    get_free_variables,
    make_conjunction,
)
from openworld.logic.normal_forms import split_scope, to_miniscope_form

# An instruction is (operation, register, relation slot, 1 to invert the relation, jump target, mask).
# The mask is the stack slot of the entities that are still in question. A result need be right for those alone.
ALL = 0  # the lowest slot, which holds every entity

ROW = 0  # push the neighbours of the entity in a register
SELF_LOOPS = 1  # push the entities linked to themselves
EVERYTHING = 2  # push all entities
NOT = 3
AND = 4
OR = 5
PROJECT = 6  # replace a set by its neighbours
CONTAINS = 7  # replace a set by everything if it holds the entity in a register, else by nothing
ANY = 8  # replace a set by everything if it has a member, else by nothing
BEGIN = 9  # start a loop over the set on top, by pushing an empty union
ADVANCE = 10  # put its next member in a register; after the last, leave the union in its place and jump
COLLECT = 11  # pop a set into the union, and jump back

Instruction = tuple[int, int, int, int, int, int]


@lru_cache(maxsize=1024)
def compile_formula(formula: Formula) -> np.ndarray:
    """Return the program [instructions, 6] of `formula`. The first registers hold anchors, and the rest variables."""
    compiler = _Compiler(formula)
    compiler.emit_set(to_miniscope_form(formula), formula.answer, ALL + 1, ALL)
    return np.array(compiler.program, np.int64)


def get_register(formula: Formula, term: Term) -> int:
    """Return the index of the register that holds `term` in the program of `formula`."""
    if isinstance(term, Anchor):
        return term.slot
    return formula.anchor_count + collect_variables(formula.body).index(term)


class _Compiler:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.program: list[Instruction] = []

    def emit(
        self, operation: int, mask: int = ALL, term: Term | None = None, atom: Atom | None = None, jump: int = 0
    ) -> None:
        """Append an instruction. With `atom`, it follows the atom's relation away from `term`."""
        register = get_register(self.formula, term) if term else 0
        inverse = atom is not None and term != atom.head
        self.program.append((operation, register, atom.relation if atom else 0, int(inverse), jump, mask))

    def emit_set(self, node: Node, target: Variable, slot: int, mask: int) -> None:
        """Emit code that leaves in `slot` the values of `target` that satisfy `node`, given the registers."""
        match node:
            case Atom(_, head, tail):
                if head == tail == target:
                    self.emit(SELF_LOOPS, mask, head, node)
                elif target in (head, tail):
                    self.emit(ROW, mask, node.get_other_term(target), node)
                else:
                    self.emit(ROW, ALL, head, node)
                    self.emit(CONTAINS, mask, tail)
            case PathAtom() | Constraint():
                raise OpenWorldError("Only a search method can answer a query with +, *, = or !=.")
            case Not(body):
                self.emit_set(body, target, slot, mask)
                self.emit(NOT, mask)
            case And(()):
                self.emit(EVERYTHING, mask)
            case And(parts):
                first, *remaining = sorted(parts, key=_estimate_cost)
                self.emit_set(first, target, slot, mask)
                for part in remaining:
                    self.emit_set(part, target, slot + 1, slot)
                    self.emit(AND)
            case Or(parts):
                self.emit_set(parts[0], target, slot, mask)
                for part in parts[1:]:
                    self.emit_set(part, target, slot + 1, mask)
                    self.emit(OR)
            case Exists():
                self.emit_exists(node, target, slot, mask)

    def emit_exists(self, node: Exists, target: Variable, slot: int, mask: int) -> None:
        domain, link = split_scope(node, target)
        self.emit_set(domain, node.variable, slot, ALL)
        for needed in _find_semi_joins(link, node.variable, target):
            self.emit_set(needed, node.variable, slot + 1, slot)
            # Negating twice forgets its missing edges, which the link will count.
            for operation in (NOT, NOT, AND):
                self.emit(operation, slot)
        if link == And(()):
            self.emit(ANY, mask)
        elif isinstance(link, Atom) and link.get_other_term(target) == node.variable:
            self.emit(PROJECT, mask, node.variable, link)
        else:
            # Multi-edges, negated links and cycles: try each value of the variable in turn.
            self.emit(BEGIN)
            start = len(self.program)
            self.emit(ADVANCE)
            self.emit_set(link, target, slot + 2, mask)
            self.emit(COLLECT, mask, node.variable, jump=start)
            self.program[start] = (ADVANCE, get_register(self.formula, node.variable), 0, 0, len(self.program), mask)


def _estimate_cost(part: Node) -> int:
    """Return a sort key for a conjunct. Each masks the next, and a loop would reread an anchor's row."""
    match part:
        case Atom(_, head, tail) if head != tail:
            return int(isinstance(head, Anchor) or isinstance(tail, Anchor))
        case Not():
            return 3
    return 2


def _find_semi_joins(link: Node, variable: Variable, target: Variable) -> list[Node]:
    """Return the conditions of a cycle on `variable` that do not involve `target`. They prune a hub's neighbours."""
    conditions: list[Node] = []
    for part in get_conjuncts(link):
        if isinstance(part, Exists):
            atoms = [atom for atom in get_conjuncts(part.body) if isinstance(atom, Atom)]
            path = Exists(
                part.variable, make_conjunction(atom for atom in atoms if target not in get_free_variables(atom))
            )
            if variable in get_free_variables(path) and any(isinstance(term, Anchor) for term in collect_terms(path)):
                conditions.append(path)
    return conditions
