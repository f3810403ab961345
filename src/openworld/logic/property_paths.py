"""Defines SPARQL 1.1 property paths over known edges, which represent `r+`, `r*` and `=`."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Step:
    """Follows one edge of `relation`, backwards if `inverse` is true."""

    relation: int  # a slot
    inverse: bool = False


@dataclass(frozen=True)
class SequencePath:
    """Follows each of `parts` in order."""

    parts: tuple[PropertyPath, ...]


@dataclass(frozen=True)
class AlternativePath:
    """Follows any one of `parts`."""

    parts: tuple[PropertyPath, ...]


@dataclass(frozen=True)
class Closure:
    """Follows `path` one or more times, or zero or more if `reflexive` is true."""

    path: PropertyPath
    reflexive: bool


@dataclass(eq=False)
class PairTable:
    """Holds the `pairs` [pairs, 2] of entities that satisfy a condition. `template` formats it for one pair."""

    template: str
    pairs: Any = None  # computed before a search


@dataclass(frozen=True)
class Lookup:
    """Leads from the first to the second entity of each pair in `table`, or backwards if `inverse` is true."""

    table: PairTable
    inverse: bool = False


PropertyPath = Step | SequencePath | AlternativePath | Closure | Lookup

IDENTITY = SequencePath(())  # leads from each entity to itself


def reverse_path(path: PropertyPath) -> PropertyPath:
    """Return the inverse of `path`."""
    match path:
        case Step() | Lookup():
            return replace(path, inverse=not path.inverse)
        case SequencePath(parts):
            return SequencePath(tuple(map(reverse_path, reversed(parts))))
        case AlternativePath(parts):
            return AlternativePath(tuple(map(reverse_path, parts)))
        case Closure(inner, reflexive):
            return Closure(reverse_path(inner), reflexive)


def list_steps(path: PropertyPath) -> list[Step]:
    """Return the steps in `path`, in order of appearance."""
    match path:
        case Step():
            return [path]
        case Lookup():
            return []
        case Closure(inner, _):
            return list_steps(inner)
    return [step for part in path.parts for step in list_steps(part)]
