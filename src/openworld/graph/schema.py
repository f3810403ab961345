"""Infers the domain and range types of each relation from the graph's edges."""

from collections import Counter
from functools import cached_property

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.graph.name_index import Vocabulary, split_types

BIOLINK_PREFIX = "biolink:"
# Classes that everything belongs to.
ROOT_TYPES = frozenset({"biolink:Entity", "biolink:NamedThing", "Thing", "Resource", "NamedIndividual"})


class Schema:
    """Infers the head types of each relation, including inverses, from `vocabulary` and `edges`.

    A type set is one distinct value of the `type` column, which may list several types.
    """

    def __init__(self, vocabulary: Vocabulary, edges: Adjacency) -> None:
        self.edges = edges
        self.type_indices = vocabulary.type_indices
        self.types = _get_discriminative_types(vocabulary.type_texts, np.bincount(self.type_indices))  # per type set
        self.is_typed = np.array(list(map(bool, self.types)))

    @cached_property
    def _head_type_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted keys `relation * type set count + type set` of the edges' heads, and the heads per key."""
        keys = (
            self.edges.row_relation.astype(np.int64) * len(self.types) + self.type_indices[self.edges.get_row_heads()]
        )
        return np.unique(keys, return_counts=True)

    def get_head_types(self, relation: int) -> list[str]:
        """Return the types of the heads of `relation`, most frequent first, or none if most heads are untyped."""
        if not self.is_typed.any():
            return []
        keys, counts = self._head_type_counts
        span = slice(*keys.searchsorted([relation * len(self.types), (relation + 1) * len(self.types)]))
        type_sets, counts = keys[span] % len(self.types), counts[span]
        if 2 * counts[self.is_typed[type_sets]].sum() < counts.sum():
            return []
        type_counts: Counter[str] = Counter()
        for type_set, count in zip(type_sets.tolist(), counts.tolist(), strict=True):
            type_counts.update(dict.fromkeys(self.types[type_set], count))
        return [name for name, _ in type_counts.most_common()]

    def get_compatible_head_mask(self, relation: int) -> np.ndarray:
        """Return a [type sets] mask of those that are empty or share a type with the heads of `relation`.

        If `relation` has no head types, every type set is compatible.
        """
        head_types = set(self.get_head_types(relation))
        return np.array([not head_types or not types or not head_types.isdisjoint(types) for types in self.types])

    def get_entity_types(self, entity: int) -> tuple[str, ...]:
        """Return the discriminative types of `entity`."""
        return self.types[self.type_indices[entity]]


def _get_discriminative_types(texts: list[str], sizes: np.ndarray) -> list[tuple[str, ...]]:
    """Return the types in each of `texts`, omitting those that every typed entity has. `sizes` counts the entities."""
    type_lists = [[type_name for type_name in split_types(text) if type_name not in ROOT_TYPES] for text in texts]
    entity_counts: Counter[str] = Counter()
    for types, size in zip(type_lists, sizes.tolist(), strict=True):
        entity_counts.update(dict.fromkeys(types, size))
    typed_entity_count = sum(size for types, size in zip(type_lists, sizes.tolist(), strict=True) if types)

    def select_types(types: list[str]) -> tuple[str, ...]:
        if types and all(type_name.startswith(BIOLINK_PREFIX) for type_name in types):
            # KGX files list a category with all its ancestors and mixins, of which it is the rarest.
            return (
                min(types, key=lambda type_name: (entity_counts[type_name], len(type_name))).removeprefix(
                    BIOLINK_PREFIX
                ),
            )
        return tuple([type_name for type_name in types if entity_counts[type_name] < typed_entity_count] or types)

    return list(map(select_types, type_lists))
