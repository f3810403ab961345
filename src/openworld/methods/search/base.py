"""This module defines the base class of methods that run the fuzzy solver."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.logic.formula import Formula
from openworld.methods.base import Context, Method
from openworld.methods.search.settings import SolverSettings
from openworld.queries.batch import QueryBatch
from openworld.search.edge_scorers import EdgeScorer
from openworld.search.score_cache import EdgeScoreCache
from openworld.search.solver import Solver
from openworld.search.witnesses import Witness, find_witnesses
from openworld.utils.synchronization import synchronize
from openworld.utils.work_sizes import get_work_sizes

CACHE_FRACTION = 0.75  # of `get_memory_mb`; the rest is working memory

# These keys affect the solver but not the edge scores, so changing them does not invalidate the cache.
SOLVER_ONLY_KEYS = set(SolverSettings.model_fields) - {"width", "memory_mb"}


class SearchMethod(Method):
    """A search method runs the fuzzy solver on the edge scorer that its `truths` returns."""

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True
    takes_new_relations: ClassVar[bool] = True
    scores_are_truths: ClassVar[bool] = True
    cache_count: ClassVar[int] = 1  # the solver's cache, and any in the edge scorer

    def __init__(self, settings: SolverSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.facts = DeviceAdjacency(context.edges, context.device)
        self._score_cache: tuple[dict[str, Any], EdgeScoreCache] | None = None
        self.register_load_state_dict_post_hook(lambda method, _: method.clear_score_cache())

    @abstractmethod
    def truths(self) -> EdgeScorer:
        """Return the scorer that gives each edge its truth value."""

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return True

    def clear_score_cache(self) -> None:
        """Discard the cached edge scores."""
        self._score_cache = None

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and discard scores that were cached before the weights last changed."""
        if mode or self.training:
            self.clear_score_cache()
        return super().train(mode)

    @property
    def memory_bytes(self) -> int:
        """Return the memory limit of the caches and the solver together."""
        return (self.settings.memory_mb or get_work_sizes(self.context.device).search_memory_mb) * 2**20

    @property
    def cache_bytes(self) -> int:
        """Return the size limit of each cache."""
        return int(CACHE_FRACTION * self.memory_bytes / self.cache_count)

    def build_solver(self) -> Solver:
        """Return a solver for the current settings, reusing the score cache if it is still valid."""
        key = self.settings.model_dump(exclude=SOLVER_ONLY_KEYS)
        if self._score_cache is None or self._score_cache[0] != key:
            self.clear_score_cache()
            self._score_cache = key, EdgeScoreCache(self.truths(), self.settings.width, self.cache_bytes)
        return Solver(self._score_cache[1], self.settings, int((1 - CACHE_FRACTION) * self.memory_bytes))

    @synchronize
    @torch.no_grad()
    def score_all(self, batch: QueryBatch) -> Tensor:
        return self.build_solver().solve(batch)

    @synchronize
    @torch.no_grad()
    def witnesses(self, query: QueryBatch, answers: Sequence[int]) -> list[Witness]:
        """Return the best assignment of the variables of one `query` for each of `answers`."""
        return find_witnesses(self.build_solver(), query, answers)
