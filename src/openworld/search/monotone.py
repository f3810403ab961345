"""Define the solver for interactive queries, in which adding a condition must not raise a score."""

from typing import Any

from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.logic.formula import Exists, get_free_variables, walk
from openworld.queries.budget import STEPS_PER_EDGE, get_remaining_steps
from openworld.search.bindings import Assignments
from openworld.search.score_cache import EdgeScoreCache
from openworld.search.settings import SolverOptions
from openworld.search.solver import Solver

MAX_ENTITIES_WITHOUT_BEAM = 256
MIN_SOURCE_TRUTH = 0.02
# The work of following the predicted edges of one variable: about 9,200 sources of `instant` on a large graph.
MAX_STEPS_PER_VARIABLE = 5 * 10**8


class MonotoneSolver(Solver):
    """This solver takes the arguments of `Solver`, and overrides settings under which a condition could add truth.

    A condition that narrows a variable would let other values into a top-k beam. So the beam holds every value whose
    own truth reaches `MIN_SOURCE_TRUTH`, which a condition can only lower. It is cut to the top k only if following
    those values would take too many steps.
    """

    def __init__(
        self,
        score_cache: EdgeScoreCache,
        settings: SolverOptions,
        working_bytes: int,
        facts: DeviceAdjacency | None = None,
    ) -> None:
        # In disjunctive normal form, q & (a | b) counts q twice.
        overrides: dict[str, Any] = {"union": "as-written"}
        if score_cache.entity_count <= MAX_ENTITIES_WITHOUT_BEAM:
            overrides["beam"] = None
        super().__init__(score_cache, settings.model_copy(update=overrides), working_bytes, facts)

    def get_conorm(self, node: Exists) -> str:
        """Return `max` if `node` has a cycle, where a sum would count a predicted edge once per known path to it."""
        on_cycle = any(isinstance(part, Exists) and len(get_free_variables(part)) > 1 for part in walk(node))
        return "max" if on_cycle else super().get_conorm(node)

    def select_beam(self, sources: Tensor, degrees: Tensor, size: int | None) -> Tensor:
        top_k_mask = super().select_beam(sources, degrees, size)
        return top_k_mask if size is None else self._apply_threshold(sources, top_k_mask)

    def select_cycle_beam(self, table: Assignments, degrees: Tensor) -> Tensor:
        top_k_mask = super().select_cycle_beam(table, degrees)
        return top_k_mask if self.settings.beam is None else self._apply_threshold(table.truth, top_k_mask)

    def _apply_threshold(self, truths: Tensor, top_k_mask: Tensor) -> Tensor:
        """Return a mask of the `truths` that reach the threshold, restricted to `top_k_mask` if they are too many."""
        mask = truths >= MIN_SOURCE_TRUTH
        step_count = int(mask.sum()) * (self.steps_per_row + 2 * STEPS_PER_EDGE * self.score_cache.width)
        return mask if step_count <= min(MAX_STEPS_PER_VARIABLE, get_remaining_steps() // 2) else mask & top_k_mask
