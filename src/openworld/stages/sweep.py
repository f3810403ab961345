"""Selects the settings of one trial of a sweep or search, and later the best trial. Each trial is a separate job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openworld.artifacts.layout import DERIVED_FILE, HISTORY_FILE, SETTINGS_FILE, SUGGESTIONS_FILE, WEIGHTS_FILE
from openworld.artifacts.records import Trial, read_model_record
from openworld.artifacts.store import get_job_fingerprint, link_or_copy
from openworld.errors import DivergenceError, OpenWorldError
from openworld.settings import Settings, SettingsDict
from openworld.utils.serialization import Record, read_json, write_json

logger = logging.getLogger(__name__)


def resolve_job_settings(
    settings_type: type[Settings],
    overrides: SettingsDict,
    size: str,
    trial: int,
    settings_source: Path | None,
    suggestions: Path | None,
) -> SettingsDict | None:
    """Return a training job's settings, or None if the recipe for the graph `size` has no such `trial`.

    They are those of `settings_source`, or else `overrides` with the `trial` of `suggestions` or of the recipe's sweep.
    """
    if settings_source:
        return read_model_record(settings_source)["settings"]
    if suggestions:
        suggested_settings = read_json(suggestions / SUGGESTIONS_FILE)["settings"][trial]
        return settings_type.expand_sweep(overrides | suggested_settings, size)[0]
    trials = settings_type.expand_sweep(overrides, size)
    return trials[trial] if trial < len(trials) else None


@contextmanager
def tolerate_divergence(*, is_search_trial: bool) -> Iterator[None]:
    """Let a trial of a search end without a model if it diverges, because a range may include such settings."""
    try:
        yield
    except DivergenceError as error:
        if not is_search_trial:
            raise
        logger.warning("%s The search continues without this trial.", str(error).partition(". ")[0] + ".")


def choose(output: Path, trials: list[Path], search: Record | None = None) -> None:
    """Link the model in `trials` with the best validation score into `output`. The first one wins a tie.

    `search` is the config's search, if the trials come from one.
    """
    records = {
        index: read_model_record(directory)
        for index, directory in enumerate(trials)
        if (directory / SETTINGS_FILE).exists()
    }
    if not records:
        raise OpenWorldError(f"All {len(trials)} trials diverged. Lower the range of `learning_rate`.")
    best_index = max(records, key=lambda index: records[index]["validation"])
    best_settings = records[best_index]["settings"]
    swept_keys = [
        key
        for key in best_settings
        if any(record["settings"][key] != best_settings[key] for record in records.values())
    ]
    trial_records = [
        Trial(
            index=index,
            settings={key: record["settings"][key] for key in swept_keys},
            validation=record["validation"],
            seconds=record["seconds"],
            cpu_seconds=record.get("cpu_seconds", 0.0),
        )
        for index, record in records.items()
    ]
    for trial in trial_records:
        logger.info("Trial %d: %s, validation %.4f", trial["index"] + 1, trial["settings"], trial["validation"])
    logger.info("Trial %d is the best. Each trial has its own log beside this one.", best_index + 1)
    metadata = {"fingerprint": get_job_fingerprint(output)}
    totals = {
        "sweep": trial_records if len(trial_records) > 1 else [],
        "seconds": sum(trial["seconds"] for trial in trial_records),
        "cpu_seconds": sum(trial["cpu_seconds"] for trial in trial_records),
        **({"search": search} if search else {}),
    }
    for name in (name for name in (WEIGHTS_FILE, DERIVED_FILE) if (trials[best_index] / name).exists()):
        link_or_copy(trials[best_index] / name, output / name)
    write_json(output / SETTINGS_FILE, {**records[best_index], **metadata, **totals})
    write_json(output / HISTORY_FILE, read_json(trials[best_index] / HISTORY_FILE) | metadata)
