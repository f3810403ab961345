"""Suggests the settings of one round of a hyperparameter search, with Optuna's TPE sampler."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from openworld.artifacts.layout import SETTINGS_FILE, SUGGESTIONS_FILE
from openworld.artifacts.records import read_model_record
from openworld.utils.hashing import derive_seed
from openworld.utils.serialization import Record, read_json, write_json

RANDOM_TRIAL_COUNT = 8  # the first trials are sampled at random
MAX_DRAWS = 20  # for a point that has not been tried


def suggest_round(
    output: Path,
    space: dict[str, Record | list[Any]],
    round_size: int,
    seed: int,
    previous: Path | None = None,
    trials: Sequence[Path] = (),
) -> None:
    """Write the settings of the next round. They depend only on the arguments, not on the order in which trials end.

    Args:
        output: The job's directory.
        space: Each setting's choices, or its `low`, `high` and `log`.
        round_size: The number of trials to suggest.
        seed: The search's seed.
        previous: The directory of the previous round's suggestions.
        trials: The directories of the previous round's trials.
    """
    record = read_json(previous / SUGGESTIONS_FILE) if previous else {"history": [], "points": []}
    history = record["history"] + [
        {"point": point, "validation": _read_validation(directory)}
        for point, directory in zip(record["points"], trials, strict=True)
    ]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=derive_seed(seed, len(history)) % 2**32, n_startup_trials=RANDOM_TRIAL_COUNT, constant_liar=True
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions = {name: _build_distribution(dimension) for name, dimension in sorted(space.items())}
    study.add_trials(
        optuna.trial.create_trial(params=trial["point"], distributions=distributions, value=trial["validation"])
        for trial in history
    )
    points = [trial["point"] for trial in history]
    for _ in range(round_size):
        points.append(_draw_new_point(study, distributions, points))
    points = points[len(history) :]
    settings = [
        {name: choices[value] if isinstance(choices := space[name], list) else value for name, value in point.items()}
        for point in points
    ]
    write_json(output / SUGGESTIONS_FILE, {"history": history, "points": points, "settings": settings})


def _read_validation(directory: Path) -> float:
    """Return a trial's validation score. One that diverged has no model and scores worst, so its region is avoided."""
    return read_model_record(directory)["validation"] if (directory / SETTINGS_FILE).exists() else float("-inf")


def _build_distribution(dimension: Record | list[Any]) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(range(len(dimension)))  # by index, because a choice may be a list or a map
    return IntDistribution(**dimension) if isinstance(dimension["low"], int) else FloatDistribution(**dimension)


def _draw_new_point(study: optuna.Study, distributions: dict[str, BaseDistribution], points: list[Record]) -> Record:
    """Return a suggestion that is not in `points`, unless `MAX_DRAWS` draws find none."""
    for _ in range(MAX_DRAWS):
        if (trial := study.ask(distributions)).params not in points:
            break
        study.tell(trial, state=TrialState.FAIL)
    return trial.params
