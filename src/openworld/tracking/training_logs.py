"""Reads what a running or finished training job has recorded."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from openworld.artifacts.layout import HISTORY_FILE
from openworld.artifacts.records import Trial, read_model_record
from openworld.artifacts.store import CURVE_FILE
from openworld.tracking.system_metrics import Sample, read_system_metrics
from openworld.utils.serialization import Record, read_json


@dataclass(frozen=True)
class TrainingLog:
    """A training log holds the settings, the curve and the system metrics of one job."""

    settings: Record
    history: list[Record] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    outcome: Trial | None = None  # None while the job runs


def read_training_log(directory: Path) -> TrainingLog | None:
    """Return the log of the job in `directory`, or None if it has neither validated nor saved a model."""
    with suppress(FileNotFoundError):
        progress = read_json(directory / CURVE_FILE)
        return TrainingLog(progress["settings"], progress["history"], read_system_metrics(directory))
    with suppress(FileNotFoundError):
        record, history = read_model_record(directory), read_json(directory / HISTORY_FILE)["history"]
        outcome = Trial(
            settings=record["settings"], validation=record.get("validation", 0.0), seconds=record["seconds"]
        )
        if "cpu_seconds" in record:
            outcome["cpu_seconds"] = record["cpu_seconds"]
        return TrainingLog(record["settings"], history, read_system_metrics(directory), outcome)
    return None
