"""Decides which jobs benefit from a GPU. The workflow uses it too, so it does not import torch."""

from collections.abc import Sequence

from openworld.settings import OptimiserSettings, Settings

# On a `small` graph, training on at most this many rows (steps times batch_size) stays on the CPU under `auto`.
MAX_CPU_TRAINING_ROWS = 300_000


def select_job_device(requested: str, size: str, triple_count: int, trained: Sequence[Settings] = ()) -> str:
    """Return `cpu` in place of `auto` for a job that is too short to amortise CUDA's start-up, or else `requested`.

    Args:
        requested: auto, cpu, cuda or cuda:N.
        size: The graph's size class.
        triple_count: The graph's triples.
        trained: The settings of each model that the job trains or tunes. An evaluation has none.
    """
    row_count = sum(_count_training_rows(settings, triple_count) for settings in trained)
    return "cpu" if requested == "auto" and size == "small" and row_count <= MAX_CPU_TRAINING_ROWS else requested


def _count_training_rows(settings: Settings, triple_count: int) -> float:
    if not isinstance(settings, OptimiserSettings):
        return 0
    values = dict(settings)
    if values.get("steps"):
        return float(values["steps"] * settings.batch_size)
    # An epoch of an embedding predictor covers each triple in both directions.
    return float(values.get("epochs", 0) * 2 * triple_count / values.get("tails_per_row", 1))
