"""This module evaluates operator trees, so that a method only has to define its operators."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor

from openworld.logic.formula import Anchor, Formula
from openworld.logic.fragments import is_positive_tree, is_tree
from openworld.logic.tnorms import LOGICS, Logic
from openworld.logic.trees import (
    Intersection,
    Projection,
    Tree,
    Union,
    build_operator_tree,
    expand_unions,
    get_operands,
)
from openworld.methods.base import Method
from openworld.methods.embedding import EmbeddingMethod, call_batched
from openworld.queries.batch import QueryBatch


class OperatorMethod(Method):
    """An operator method answers tree-form queries, and represents each set as one tensor [batch, ...].

    Override `complement` to support negation. Override `union` to embed unions; otherwise a query is
    split into union-free branches.
    """

    @abstractmethod
    def anchor(self, ids: Tensor) -> Tensor:
        """Return the singleton set of each entity of `ids`."""

    @abstractmethod
    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        """Return the sets reached from `sets` by the relation ids `relations` [batch]."""

    def project_further(self, sets: Tensor, relations: Tensor) -> Tensor:
        """Project `sets`, which result from another projection, along `relations`."""
        return self.project(sets, relations)

    @property
    def continues_any_set(self) -> bool:
        """Return whether `project_further` also follows an intersection, a union or a complement."""
        return False

    @abstractmethod
    def intersect(self, *operands: Tensor) -> Tensor:
        """Return the intersection of the sets `operands`."""

    def union(self, *operands: Tensor) -> Tensor:
        """Return the union of the sets `operands`."""
        raise NotImplementedError

    def complement(self, sets: Tensor) -> Tensor:
        """Return the complement of `sets`."""
        raise NotImplementedError

    @property
    def embeds_unions(self) -> bool:
        """Return whether unions are evaluated by `union` instead of being expanded into branches."""
        return type(self).union is not OperatorMethod.union

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return is_positive_tree(formula) if cls.complement is OperatorMethod.complement else is_tree(formula)

    def get_branches(self, formula: Formula) -> tuple[Tree, ...]:
        """Return the operator tree of `formula`, or its union-free branches if the method does not embed unions."""
        return _build_branches(formula, self.embeds_unions)

    def embed(
        self, batches: Sequence[QueryBatch], cached_embeddings: Mapping[tuple[int, Tree], Tensor] | None = None
    ) -> list[list[Tensor]]:
        """Return an embedding [batch, ...] for each branch of each of `batches`.

        `cached_embeddings` maps a batch index and a subtree to an embedding that is not computed again. Trees are
        evaluated level by level, and each operator runs once per level for all the batches.
        """
        values = dict(cached_embeddings or {})
        roots = [[(index, tree) for tree in self.get_branches(batch.formula)] for index, batch in enumerate(batches)]
        levels: dict[int, dict[tuple[int, Tree], None]] = defaultdict(dict)

        def schedule_subtree(index: int, tree: Tree) -> int:
            if (index, tree) in values:
                return -1
            level = 1 + max((schedule_subtree(index, operand) for operand in get_operands(tree)), default=-1)
            levels[level][index, tree] = None
            return level

        for root in (root for branches in roots for root in branches):
            schedule_subtree(*root)
        for level in sorted(levels):
            calls: dict[Callable[..., Tensor], dict[tuple[int, Tree], list[Tensor]]] = defaultdict(dict)
            for index, tree in levels[level]:
                operator, id_arguments = self._get_operator(tree, batches[index])
                calls[operator][index, tree] = [values[index, operand] for operand in get_operands(tree)] + id_arguments
            for operator, arguments in calls.items():
                values.update(zip(arguments, call_batched(operator, list(arguments.values())), strict=True))
        return [[values[root] for root in branches] for branches in roots]

    def _get_operator(self, tree: Tree, batch: QueryBatch) -> tuple[Callable[..., Tensor], list[Tensor]]:
        """Return the operator for the root of `tree`, and the ids of `batch` that it takes after its operands."""
        match tree:
            case Anchor(slot):
                return self.anchor, [batch.anchors[:, slot]]
            case Projection(source, slot, inverse):
                relations = batch.relations[:, slot] ^ 1 if inverse else batch.relations[:, slot]
                is_chained = (
                    not isinstance(source, Anchor) if self.continues_any_set else isinstance(source, Projection)
                )
                return self.project_further if is_chained else self.project, [relations]
            case Intersection():
                return self.intersect, []
            case Union():
                return self.union, []
        return self.complement, []


class TreeMethod(OperatorMethod, EmbeddingMethod):
    """A tree method represents a set as an embedding, which `compare` scores against each entity's vector."""


class FuzzySetMethod(OperatorMethod):
    """A fuzzy set method represents a set as memberships [batch, entities], under product logic.

    A subclass only has to implement `project`.
    """

    scores_are_truths: ClassVar[bool] = True
    logic: ClassVar[Logic] = LOGICS["product"]

    def anchor(self, ids: Tensor) -> Tensor:
        return torch.zeros(len(ids), self.context.entity_count, device=ids.device).scatter_(1, ids[:, None], 1.0)

    def intersect(self, *operands: Tensor) -> Tensor:
        return self.logic.reduce_and(operands)

    def union(self, *operands: Tensor) -> Tensor:
        return self.logic.reduce_or(operands)

    def complement(self, sets: Tensor) -> Tensor:
        return 1 - sets

    def score_all(self, batch: QueryBatch) -> Tensor:
        return self.logic.reduce_or(self.embed([batch])[0])


@lru_cache(maxsize=1024)
def _build_branches(formula: Formula, embeds_unions: bool) -> tuple[Tree, ...]:
    tree = build_operator_tree(formula)
    assert tree is not None
    return (tree,) if embeds_unions else tuple(expand_unions(tree))
