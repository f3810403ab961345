"""Validates the settings that the config gives one method or predictor, with its sweep or search."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from openworld.config.search import MAX_TRIALS, Range, Search
from openworld.errors import OpenWorldError, validate_with_key_prefix
from openworld.methods.settings import UsesPredictor
from openworld.plugins import ModelSpec
from openworld.settings import GRAPH_SIZES, Observed, SettingsDict, get_sweep

# These decide which other jobs a model needs, so they must be known before any trial has run.
FIXED_KEYS = ("model", "predictor", "preset", "query_factor", "train_shapes")


@dataclass(frozen=True)
class ModelConfig:
    """Holds the spec and the validated overrides of one method or predictor in an experiment."""

    model: str
    spec: ModelSpec[Any]
    overrides: SettingsDict  # with any `sweep`
    search: Search | None = None
    observed: Observed | None = None  # overrides `Experiment.observed`
    parent: str | None = None  # the method from whose best trial a variant takes `inherited_keys`
    inherited_keys: tuple[str, ...] = ()

    @classmethod
    def from_overrides(cls, key: str, model: str, spec: ModelSpec[Any], overrides: SettingsDict) -> ModelConfig:
        """Return the config of `model`, with each value in `overrides` coerced to its type. `key` prefixes errors."""

        def coerce_values(values: SettingsDict, key_prefix: str) -> SettingsDict:
            settings = validate_with_key_prefix(key_prefix, spec.settings_type.model_validate, values)
            return dict(settings.model_dump(mode="json", exclude_unset=True))

        def coerce_choices(name: str, choices: list[Any], key_prefix: str) -> list[Any]:
            if name in FIXED_KEYS:
                raise OpenWorldError(
                    f"{key_prefix}: `{name}` cannot be swept. Give each choice a named variant instead."
                )
            return [coerce_values(fixed_values | {name: choice}, key_prefix)[name] for choice in choices]

        def coerce_dimension(name: str, dimension: Range | list[Any]) -> Range | list[Any]:
            if isinstance(dimension, list):
                return coerce_choices(name, dimension, f"{key}.search.space")
            low, high = coerce_choices(name, [dimension.low, dimension.high], f"{key}.search.space")
            if type(low) not in (int, float):
                raise OpenWorldError(f"{key}.search.space.{name}: `{name}` is not a number. Give a list of choices.")
            return Range(low=low, high=high, log=dimension.log)

        fixed_values = get_fixed_values(overrides)
        sweep, search = validate_with_key_prefix(key, get_sweep, overrides), overrides.get("search")
        if math.prod(map(len, sweep.values())) > MAX_TRIALS:
            raise OpenWorldError(f"{key}.sweep: the sweep exceeds the limit of {MAX_TRIALS} combinations.")
        values = coerce_values(fixed_values, key)
        validate_with_key_prefix(key, spec.settings_type.get_recipe, values, GRAPH_SIZES[0])
        if sweep:
            values["sweep"] = {name: coerce_choices(name, choices, f"{key}.sweep") for name, choices in sweep.items()}
        if search is not None:
            if sweep:
                raise OpenWorldError(f"{key}: give `sweep` or `search`, not both. A search's space takes lists too.")
            search = validate_with_key_prefix(f"{key}.search", Search.model_validate, search)
            space = {name: coerce_dimension(name, dimension) for name, dimension in search.space.items()}
            search = search.model_copy(update={"space": space})
        return cls(model, spec, values, search)

    @property
    def selected_keys(self) -> list[str]:
        """Return the settings whose values a sweep or a search selects, this model's own or its parent's."""
        return [*self.overrides.get("sweep", ()), *(self.search.space if self.search else ()), *self.inherited_keys]

    @cached_property
    def candidate_settings(self) -> list[Any]:
        """Return the settings for every graph size, because the size is unknown until a job has read the graph."""
        return [
            settings
            for size in GRAPH_SIZES
            for settings in self.spec.settings_type.build_variants(self.overrides, size)
        ]

    @property
    def predictor(self) -> str | None:
        """Return the name of the link predictor that the method uses, or None."""
        return self.candidate_settings[0].predictor if isinstance(self.candidate_settings[0], UsesPredictor) else None

    @cached_property
    def input_files(self) -> list[Path]:
        """Return the distinct files that any of `candidate_settings` or any choice of the search refers to."""
        searched_settings = [
            self.spec.settings_type.build_variants(self.overrides | {name: choice}, GRAPH_SIZES[0])[0]
            for name, choices in (self.search.space.items() if self.search else ())
            if isinstance(choices, list)
            for choice in choices
        ]
        candidates = (*self.candidate_settings, *searched_settings)
        return list(dict.fromkeys(path for settings in candidates for path in settings.list_input_files()))


def get_fixed_values(overrides: SettingsDict) -> SettingsDict:
    """Return `overrides` without its sweep and its search."""
    return {name: value for name, value in overrides.items() if name not in ("sweep", "search")}
