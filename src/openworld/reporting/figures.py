"""Plots accuracy, cost and training curves. Each figure comes with the table of its data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from openworld.artifacts.loading import Run, group_by_label
from openworld.reporting import canvas as layout
from openworld.reporting.accuracy import build_method_table, sort_method_labels
from openworld.reporting.canvas import Canvas, RenderedFigure
from openworld.reporting.costs import (
    CPU_CLOCK,
    WALL_CLOCK,
    Clock,
    build_time_cell,
    get_throughput,
    get_total_seconds,
    list_clocks,
)
from openworld.reporting.predictor_tables import list_predictor_labels
from openworld.reporting.scores import Scores
from openworld.reporting.tables import Cell, Table
from openworld.reporting.tuning_tables import collect_caveats

MAX_PLOTTED_RELATIONS = 15
MIN_PLOTTED_COST = 0.1  # a logarithmic axis cannot show 0
INTERVAL_NOTE = "Error bars are 95% intervals."
LINK_CURVE_NOTE = "Only training and validation edges are filtered here, so this is lower than the test table’s MRR."


def _create_row_canvas(data: Table, x_titles: list[str]) -> tuple[Canvas, list[Axes]]:
    canvas = Canvas(data, layout.ROW_HEIGHT * max(len(data.rows), 3))
    return canvas, canvas.add_row_plots([data.format_label(label) for label, _ in data.rows], x_titles)


def _get_values(data: Table, column_index: int) -> np.ndarray:
    """Return the values in the column of `data` at `column_index`, with NaN for a cell without one."""
    return np.array([cells[column_index].value for _, cells in data.rows], float)


def _draw_accuracy(axes: Axes, data: Table, column_index: int, colors: list[str]) -> None:
    """Draw the column of `data` at `column_index` on `axes`, as points in `colors` with error bars."""
    intervals = np.array([cells[column_index].interval or (np.nan, np.nan) for _, cells in data.rows])
    axes.hlines(range(len(colors)), intervals[:, 0], intervals[:, 1], colors, linewidth=1.2)
    axes.scatter(intervals, np.indices(intervals.shape)[0], 20, np.repeat(colors, 2), marker="|", linewidths=1)
    axes.scatter(_get_values(data, column_index), range(len(colors)), 12, colors, zorder=3, clip_on=False)
    axes.set_xlim(0, min(100, axes.get_xlim()[1]))


def _plot_accuracy(scores: Scores) -> RenderedFigure:
    """Plot each method's MRR on each group of shapes in `scores`."""
    rows = [
        (label, [Cell.from_fraction(scores.estimate(label, group.shapes)) for group in scores.groups])
        for label in sort_method_labels(scores)
    ]
    titles = [group.title for group in scores.groups]
    data = build_method_table(
        scores, "accuracy", "Test MRR (%)", titles, rows, notes=[f"Test MRR (%). {INTERVAL_NOTE}"]
    )
    canvas, plots = _create_row_canvas(data, titles)
    for column_index, axes in enumerate(plots):
        _draw_accuracy(axes, data, column_index, [scores.presentation.get_color(label) for label, _ in data.rows])
    return canvas.render()


def _plot_accuracy_against_cost(
    scores: Scores, slug: str, title: str, cost_title: str, get_cost: Callable[[list[Run], Clock], float | None]
) -> RenderedFigure | None:
    """Plot MRR beside the cost from `get_cost` on each clock. The `{}` in `cost_title` stands for the clock's name."""
    group, clocks = scores.groups[0], list_clocks(scores.dataset)
    rows = [
        (label, [Cell.from_fraction(mrr), *(build_time_cell(get_cost(scores.runs[label], clock)) for clock in clocks)])
        for label, mrr in scores.rank_methods(group.shapes).items()
        if not scores.runs[label][0].is_external
    ]
    if not rows:
        return None
    columns = [f"MRR (%), {group.title.lower()}", *(cost_title.format(clock.name) for clock in clocks)]
    notes = [f"{INTERVAL_NOTE} Dots show CPU time, and rings wall time." if len(clocks) > 1 else INTERVAL_NOTE]
    if any(cell.value is not None and cell.value < MIN_PLOTTED_COST for _, cells in rows for cell in cells[1:]):
        notes[0] += f" Values below {MIN_PLOTTED_COST} are drawn at {MIN_PLOTTED_COST}."
    data = build_method_table(scores, slug, title, columns, rows, notes=notes)
    x_title = cost_title.format(" or ".join(clock.name for clock in clocks))
    canvas, (accuracy_axes, cost_axes) = _create_row_canvas(data, [columns[0], x_title])
    colors = [scores.presentation.get_color(label) for label, _ in data.rows]
    _draw_accuracy(accuracy_axes, data, 0, colors)
    costs = np.array([_get_values(data, index + 1) for index in range(len(clocks))]).clip(MIN_PLOTTED_COST)
    for clock_costs, size, fill in zip(costs, (12, 40), (colors, "none"), strict=False):
        cost_axes.scatter(
            clock_costs, range(len(colors)), size, facecolors=fill, edgecolors=colors, linewidths=0.8, clip_on=False
        )
    layout.set_log_scale(cost_axes, [np.nanmin(costs), np.nanmax(costs)])
    return canvas.render()


def _select_curve_clock(runs: list[Run]) -> Clock:
    """Return the CPU clock if all `runs` recorded it and none trained on a GPU, whose work it omits."""
    has_cpu_time = all("cpu_seconds" in run.history[0] and "gpu" not in run.model["peak_memory_mb"] for run in runs)
    return CPU_CLOCK if has_cpu_time else WALL_CLOCK


def _plot_curves(scores: Scores, template: Table, runs: list[Run], measure: str) -> RenderedFigure | None:
    """Plot the history's `measure` for each of `runs`. `template` has the slug, the title, the y title and a note."""
    if not (runs := [run for run in runs if run.history]):
        return None
    presentation, clock, clocks = scores.presentation, _select_curve_clock(runs), list_clocks(scores.dataset)
    build_cell = Cell.from_fraction if measure == "validation" else lambda value: Cell.from_number(value, 4)
    rows = [
        (
            run.label,
            [
                *map(Cell.from_number, (run.seed, point["step"])),
                *(build_time_cell(point.get(column_clock.seconds_key)) for column_clock in clocks),
                build_cell(point[measure]),
            ],
        )
        for run in runs
        for point in run.history
    ]
    runs_by_label = group_by_label(runs)
    columns = ["Model", "Seed", "Step", *(f"Training ({clock.name} s)" for clock in clocks), *template.columns]
    notes = [*template.notes, *(["Each line is one seed."] if len(runs) > len(runs_by_label) else [])]
    caveats = collect_caveats(scores.dataset)
    data = presentation.apply(replace(template, columns=columns, rows=rows, caveats=caveats, notes=[" ".join(notes)]))
    final_values = {
        label: np.mean([run.history[-1][measure] for run in seeds]) for label, seeds in runs_by_label.items()
    }
    labels = sorted(runs_by_label, key=lambda label: (presentation.get_position(label), -final_values[label]))
    names = [layout.truncate_label(data.format_label(label)) for label in labels]
    legend_left = layout.WIDTH - max(map(layout.measure_label_width, names)) - 1.5 * layout.MARGIN
    canvas = Canvas(data, max(2.2, layout.ROW_HEIGHT * len(labels)))
    width = legend_left - layout.VALUE_AXIS_WIDTH - 2 * layout.MARGIN
    axes = canvas.add_axes(layout.VALUE_AXIS_WIDTH, width, f"Training ({clock.name} s)")
    canvas.add_value_title(template.columns[0])
    for run in runs:
        axes.plot(
            [point[clock.seconds_key] for point in run.history],
            np.array([build_cell(point[measure]).value for point in run.history]),
            color=presentation.get_color(run.label),
            marker=presentation.get_marker(run.label),
            markersize=2.5,
            linewidth=0.9,
        )
    axes.set_xlim(left=0)
    for index, (label, name) in enumerate(zip(labels, names, strict=True)):
        entry = name, presentation.get_color(label), presentation.get_marker(label)
        canvas.add_legend_entry(legend_left, canvas.bottom + canvas.height - layout.ROW_HEIGHT * (index + 0.5), entry)
    return canvas.render()


def _plot_relations(scores: Scores, table: Table) -> RenderedFigure:
    """Plot the first rows of `table`, the link MRR by relation, for every link predictor in `scores`."""
    presentation, labels = scores.presentation, list_predictor_labels(scores.dataset, scores.presentation)
    data = replace(table, title="Link MRR (%) on the commonest relations", rows=table.rows[:MAX_PLOTTED_RELATIONS])
    legend = [
        (presentation.get_name(label), presentation.get_color(label), presentation.get_marker(label))
        for label in labels
    ]
    canvas = Canvas(data, layout.ROW_HEIGHT * max(len(data.rows), 3), legend)
    plots = canvas.add_row_plots([name for name, _ in data.rows], ["MRR (%), tails", "MRR (%), heads"])
    for direction, axes in enumerate(plots):
        axes.set_xlim(0, 100)
        for index, (_, color, marker) in enumerate(legend):
            values = _get_values(data, 1 + 2 * index + direction)
            rows = np.arange(len(values)) + layout.get_row_offset(index, len(legend))
            axes.scatter(values, rows, 16, color, marker=marker, linewidths=0, clip_on=False)
    return canvas.render()


def render_figures(scores: Scores, relations: Table | None) -> list[RenderedFigure]:
    """Render the figures of `scores`. `relations` is the table of link MRR by relation, if there is one."""
    dataset = scores.dataset
    validation = Table(
        "curves-validation",
        "Validation MRR during training",
        ["Validation MRR (%)"],
        [],
        notes=["Each is measured on its own training shapes."],
    )
    loss = Table("curves-loss", "Training loss", ["Loss"], [], notes=["The losses are not comparable."])
    links = Table("curves-links", "Link MRR during training", ["Validation MRR (%)"], [], notes=[LINK_CURVE_NOTE])
    figures = [
        _plot_accuracy(scores),
        _plot_accuracy_against_cost(
            scores,
            "training-time",
            "Test MRR and training time, including trials and the link predictor",
            "Training ({} s)",
            lambda runs, clock: get_total_seconds(dataset, runs, clock),
        ),
        _plot_accuracy_against_cost(scores, "speed", "Test MRR and speed", "Test queries per {} s", get_throughput),
        _plot_curves(scores, validation, dataset.methods, "validation"),
        _plot_curves(scores, loss, [*dataset.predictors, *dataset.methods], "loss"),
        _plot_curves(scores, links, dataset.predictors, "validation"),
        _plot_relations(scores, relations) if relations else None,
    ]
    return [figure for figure in figures if figure]
