"""This module defines the settings that search methods share."""

from collections.abc import Collection
from typing import Any, ClassVar

from openworld.logic.formula import Formula, collect_variables
from openworld.logic.tnorms import LogicName
from openworld.methods.settings import UsesPredictor
from openworld.search.settings import SolverOptions
from openworld.settings import MemoryEstimate
from openworld.utils.work_sizes import CPU_SIZES

Grid = dict[str, list[Any]]

# One grid for all, so that no method wins by a setting of the solver that another could not try.
SOLVER_GRID: Grid = {
    "logic": ["product", "godel"],
    "exists": ["max", "probabilistic-sum"],
    "exists_power": [1.0, 1.5, 3.0],
    "beam": [2, 8, 32],
    "negation_scale": [1.0, 1.5, 3.0, 6.0, 12.0, 24.0],
}
BYTES_PER_CACHED_EDGE = 8


class TunedSettings(UsesPredictor):
    """These settings are tuned on validation data, one key of `grid` at a time, except for keys that the user sets."""

    query_splits: ClassVar[tuple[str, ...]] = ("tune",)
    grid: ClassVar[Grid] = {}
    # Keys that interact, so that every combination of their values is evaluated.
    tuned_together: ClassVar[tuple[str, ...]] = ()

    tune: bool = True
    """If true, the keys of the method's grid that are not set explicitly are tuned on validation queries."""
    logic: LogicName = "product"
    """Conjunctions and disjunctions use this t-norm and its t-conorm."""

    def get_tunable_keys(self, fixed_keys: Collection[str]) -> list[str]:
        """Return the keys of `grid` that are not in `fixed_keys`, or none if `tune` is false."""
        return [key for key in self.grid if self.tune and key not in fixed_keys]

    def get_inactive_keys(self, formula: Formula) -> set[str]:
        """Return the keys that affect no score of `formula`, so that tuning can reuse its measurements."""
        return set()


class SolverSettings(TunedSettings, SolverOptions):
    """These settings belong to a method that runs the fuzzy solver."""

    tuned_together: ClassVar[tuple[str, ...]] = ("exists", "exists_power")

    def get_inactive_keys(self, formula: Formula) -> set[str]:
        inactive_keys = set() if formula.has_negation else {"negation_scale"}
        if collect_variables(formula.body) == [formula.answer]:
            return inactive_keys | {"exists", "exists_power", "beam"}
        return inactive_keys if self.exists == "probabilistic-sum" else inactive_keys | {"exists_power"}

    def memory(self, entity_count: int, relation_count: int, key: str) -> MemoryEstimate:
        edge_count = 2 * entity_count * relation_count * min(self.width or entity_count, entity_count)
        # Estimates are lower bounds, and a CPU has the smallest default.
        memory_mb = self.memory_mb or CPU_SIZES.search_memory_mb
        return {f"Lower {key}.memory_mb": min(memory_mb * 2**20, BYTES_PER_CACHED_EDGE * edge_count)}
