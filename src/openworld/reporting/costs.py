"""Builds the tables of accuracy beside cost. Every time is named as CPU time or as wall time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from openworld.artifacts.loading import Dataset, Run, group_by_label
from openworld.reporting.accuracy import NEW_MRR_NOTE, build_method_table, sort_method_labels
from openworld.reporting.scores import Scores
from openworld.reporting.tables import NOT_APPLICABLE, Cell, Table


@dataclass(frozen=True)
class Clock:
    """A measure of time, with its keys in the stored records."""

    name: str
    seconds_key: Literal["cpu_seconds", "seconds"]
    throughput_key: Literal["queries_per_cpu_second", "queries_per_second"]
    time_heading: str


CPU_CLOCK = Clock("CPU", "cpu_seconds", "queries_per_cpu_second", "CPU time (s)")
WALL_CLOCK = Clock("wall", "seconds", "queries_per_second", "Wall time (s)")


def list_clocks(dataset: Dataset) -> list[Clock]:
    """Return the clocks that some model of `dataset` recorded. Earlier releases recorded no CPU time."""
    has_cpu_time = any("cpu_seconds" in run.model for run in (*dataset.predictors, *dataset.methods))
    return [CPU_CLOCK, WALL_CLOCK] if has_cpu_time else [WALL_CLOCK]


def get_clock_note(dataset: Dataset) -> str:
    """Return the note that defines the times of `dataset`."""
    runs = [run for run in (*dataset.predictors, *dataset.methods) if not run.is_external]
    sentences = ["Wall time depends on the machine’s load."]
    if CPU_CLOCK in list_clocks(dataset):
        uses_gpu = any("gpu" in run.model["peak_memory_mb"] for run in runs)
        sentences.insert(0, f"CPU time is summed over threads{', and excludes the GPU’s work' if uses_gpu else ''}.")
    if any("cpu_seconds" not in run.model for run in runs):
        sentences.append("CPU time is missing where it was not recorded.")
    return " ".join(sentences)


def find_tuning_run(runs: list[Run]) -> Run | None:
    """Return the one of `runs` that selected their settings on validation data, or None if none had trials."""
    return next((run for run in runs if any(map(run.model.get, ("sweep", "search", "tuning")))), None)


def _compute_sum(values: list[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values), 0.0)


def _compute_mean(values: list[float | None]) -> float | None:
    return None if (total := _compute_sum(values)) is None else total / len(values)


def get_training_seconds(runs: list[Run], clock: Clock = WALL_CLOCK) -> float | None:
    """Return the time on `clock` to obtain one of `runs`, excluding its link predictor's, or None if it is unrecorded.

    Only one seed runs the trials. Its time includes them all, so it is not averaged with the other seeds' times.
    """
    if (run := find_tuning_run(runs)) and run.model["sweep"]:
        return _compute_sum([trial.get(clock.seconds_key) for trial in run.model["sweep"]])
    return _compute_mean([seed_run.model.get(clock.seconds_key) for seed_run in ([run] if run else runs)])


def _find_predictor_runs(dataset: Dataset, runs: list[Run]) -> list[Run]:
    return group_by_label(dataset.predictors).get(runs[0].model["settings"].get("predictor", ""), [])


def get_total_seconds(dataset: Dataset, runs: list[Run], clock: Clock) -> float | None:
    """Return the training time of `runs` on `clock` plus that of their link predictor in `dataset`, if recorded."""
    times = [get_training_seconds(models, clock) for models in (runs, _find_predictor_runs(dataset, runs)) if models]
    return _compute_sum(times)


def get_throughput(runs: list[Run], clock: Clock = WALL_CLOCK) -> float | None:
    """Return the mean test queries of `runs` per second on `clock`, or None if it is unrecorded."""
    return _compute_mean([run.metrics.get(clock.throughput_key) for run in runs])


def build_time_cell(value: float | None, decimals: int = 1) -> Cell:
    """Return the cell for the time or rate `value`, which is empty for None."""
    return Cell("") if value is None else Cell.from_number(value, decimals)


def build_training_cells(dataset: Dataset, runs: list[Run]) -> dict[str, Cell]:
    """Return the training times of `runs` on the clocks of `dataset`, by heading."""
    return {
        f"Training ({clock.name} s)": build_time_cell(get_training_seconds(runs, clock))
        for clock in list_clocks(dataset)
    }


def build_size_cells(runs: list[Run]) -> dict[str, Cell]:
    """Return the peak memory and the parameter count of `runs`, by heading."""
    return {
        "Peak memory (GB)": Cell.from_number(max(run.peak_memory_mb for run in runs) / 1024, 1),
        "Parameters": Cell.from_number(runs[0].model["parameters"]),
    }


def _build_throughput_cells(dataset: Dataset, runs: list[Run]) -> dict[str, Cell]:
    return {
        f"Test queries per {clock.name} second": build_time_cell(get_throughput(runs, clock), 0)
        for clock in list_clocks(dataset)
    }


def _collect_cost_cells(
    scores: Scores, build_cells: Callable[[list[Run]], dict[str, Cell]]
) -> tuple[list[str], dict[str, list[Cell]]]:
    """Return the headings from `build_cells`, and each method's cells. External scores have no known cost."""
    cells = {label: build_cells(runs) for label, runs in scores.runs.items() if not runs[0].is_external}
    headings = list(next(iter(cells.values()), ()))
    return headings, {
        label: list(cells[label].values()) if label in cells else [NOT_APPLICABLE] * len(headings)
        for label in [*sort_method_labels(scores), *scores.dataset.not_applicable]
    }


def build_overview_table(scores: Scores) -> Table:
    """Build the table of each method's mean MRR in `scores`, its total training time and its speed."""
    dataset, means = scores.dataset, {}
    for group in scores.groups:
        means[group.title] = group.shapes, "mrr"
        if group in scores.negated_groups:
            means[f"{group.title}, new MRR"] = group.shapes, "mrr_new"

    def build_cells(runs: list[Run]) -> dict[str, Cell]:
        return {
            f"Total training ({clock.name} s)": build_time_cell(get_total_seconds(dataset, runs, clock))
            for clock in list_clocks(dataset)
        } | _build_throughput_cells(dataset, runs)

    headings, cost_cells = _collect_cost_cells(scores, build_cells)
    rows = [
        (label, [*(Cell.from_fraction(scores.estimate(label, *mean)) for mean in means.values()), *cells])
        for label, cells in cost_cells.items()
    ]
    notes = [NEW_MRR_NOTE] if len(means) > len(scores.groups) else []
    notes += ["Total training includes every trial and the link predictor.", get_clock_note(dataset)]
    return build_method_table(
        scores, "overview", "Test MRR (%) and cost", [*means, *headings], rows, ranked=range(len(means)), notes=notes
    )


def build_cost_table(scores: Scores) -> Table:
    """Build the table of the training time, link predictor's time, speed and size of each method in `scores`."""
    dataset = scores.dataset

    def build_cells(runs: list[Run]) -> dict[str, Cell]:
        predictor_runs = _find_predictor_runs(dataset, runs)
        predictor_cells = {
            f"Its predictor ({clock.name} s)": build_time_cell(
                get_training_seconds(predictor_runs, clock) if predictor_runs else None
            )
            for clock in list_clocks(dataset)
        }
        time_cells = build_training_cells(dataset, runs) | predictor_cells
        return time_cells | _build_throughput_cells(dataset, runs) | build_size_cells(runs)

    headings, cells = _collect_cost_cells(scores, build_cells)
    notes = ["Training includes every trial. Parameters exclude the link predictor’s.", get_clock_note(dataset)]
    return build_method_table(scores, "costs", "Time and memory", headings, list(cells.items()), notes=notes)
