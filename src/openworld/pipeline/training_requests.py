"""Describes where each training job of a model takes its settings from."""

import itertools
from dataclasses import dataclass, field

from openworld.config.model_config import ModelConfig
from openworld.pipeline.jobs import Job, JobInputs
from openworld.settings import GRAPH_SIZES, SettingsDict
from openworld.utils.serialization import Record


@dataclass(frozen=True)
class TrainingRequest:
    """A request holds a training job's settings: the user's `overrides`, or those that `settings_source` selected."""

    overrides: SettingsDict = field(default_factory=dict)
    trial: int = 0  # the index in `suggestions`, or else in the recipe's own sweep
    suggestions: Job | None = None  # of one round of a search
    settings_source: Job | None = None
    sweep_position: int = 1  # counted from 1, over the user's sweep and the recipe's
    sweep_size: int = 1

    @property
    def is_in_sweep(self) -> bool:
        """Return whether the job is one of several trials."""
        return self.sweep_size > 1

    @property
    def title_suffix(self) -> str:
        """Return the trial's number for the job's title, or an empty string outside a sweep."""
        return f", trial {self.sweep_position} of {self.sweep_size}" if self.is_in_sweep else ""

    @property
    def inputs(self) -> JobInputs:
        """Return the dependencies that the request adds to its job."""
        inputs = {"settings_source": self.settings_source, "suggestions": self.suggestions}
        return {name: job for name, job in inputs.items() if job}

    @property
    def arguments(self) -> Record:
        """Return the arguments that the request adds to its job."""
        return {"overrides": self.overrides, "trial": self.trial}


def list_trials(model_config: ModelConfig, overrides: SettingsDict) -> list[TrainingRequest]:
    """Return each combination of the sweep in `overrides`, with each index in the longest sweep of a recipe."""
    sweep, fixed = overrides.get("sweep", {}), {key: value for key, value in overrides.items() if key != "sweep"}
    choices = [fixed | dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
    trial_count = max(len(model_config.spec.settings_type.expand_sweep(choices[0], size)) for size in GRAPH_SIZES)
    return [
        TrainingRequest(choice, trial, sweep_position=position, sweep_size=len(choices) * trial_count)
        for position, (choice, trial) in enumerate(itertools.product(choices, range(trial_count)), 1)
    ]
