"""Plots the validation MRR of the trials against each setting that a sweep, a search or a grid varied."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from openworld.artifacts.loading import Run
from openworld.reporting import canvas as layout
from openworld.reporting.canvas import Canvas, RenderedFigure
from openworld.reporting.costs import find_tuning_run
from openworld.reporting.scores import Scores
from openworld.reporting.settings_text import flatten_settings, format_value
from openworld.reporting.tables import Cell, Table
from openworld.reporting.tuning_tables import build_grid_table, collect_caveats, list_models

VALUE_TITLE = "Validation MRR (%)"
GRID_NOTE = "Settings are tuned one after another, so compare only the values of one setting."
PLOT_HEIGHT, PLOTS_PER_ROW = 1.3, 2  # the height is in inches
MIN_LOG_RATIO = 20  # of the largest to the smallest value, from which a list of numbers gets a logarithmic axis


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _set_setting_axis(axes: Axes, values: list[Any], space: object, width: float) -> list[float]:
    """Scale the x axis of `axes`, which is `width` inches wide, and return the coordinate of each of `values`.

    `space` is the setting's entry in a search's space, if it has one. A range there determines the scale.
    """
    if all(map(_is_number, values)):
        is_wide = max(values) >= MIN_LOG_RATIO * min(values)
        if min(values) > 0 and (space.get("log") if isinstance(space, dict) else is_wide):
            layout.set_log_scale(axes, values)
        return values
    texts = list(map(format_value, values))
    choices = list(dict.fromkeys(texts))
    axes.set_xticks(range(len(choices)), [layout.truncate_label(text, width / len(choices)) for text in choices])
    axes.set_xlim(-0.5, len(choices) - 0.5)
    return list(map(choices.index, texts))


def _plot_trials(scores: Scores, run: Run) -> RenderedFigure | None:
    """Plot the trials of the sweep or search of `run`, with one plot for each setting that they vary."""
    trials, presentation = run.model["sweep"], scores.presentation
    settings = [flatten_settings(trial["settings"]) for trial in trials]
    all_values = {
        key: [values.get(key) for values in settings] for trial_settings in settings for key in trial_settings
    }
    values_by_key = {key: values for key, values in all_values.items() if any(value != values[0] for value in values)}
    if not values_by_key:
        return None
    mrr = [100 * trial["validation"] for trial in trials]
    rows = [
        (
            run.label,
            [
                *(Cell(format_value(values[index])) for values in values_by_key.values()),
                Cell.from_fraction(trial["validation"]),
            ],
        )
        for index, trial in enumerate(trials)
    ]
    search = run.model.get("search") or {}
    name, kind = presentation.get_name(run.label), "search" if search else "sweep"
    data = Table(
        f"{'trials' if 'method' in run.model else 'predictor-trials'}-{run.label}",
        f"{name}: validation MRR (%) against each setting of its {kind}",
        ["Model", *values_by_key, VALUE_TITLE],
        rows,
        caveats=collect_caveats(scores.dataset),
        notes=[f"Each dot is one of {len(trials)} trials of {name}, on seed {run.seed}. The ring marks the best."],
    )
    row_count, column_count = math.ceil(len(values_by_key) / PLOTS_PER_ROW), min(PLOTS_PER_ROW, len(values_by_key))
    row_spacing = PLOT_HEIGHT + layout.AXIS_HEIGHT + layout.MARGIN
    canvas = Canvas(presentation.apply(data), (row_count - 1) * row_spacing + PLOT_HEIGHT)
    canvas.add_value_title(VALUE_TITLE)
    spacing = (layout.WIDTH - layout.VALUE_AXIS_WIDTH - 2 * layout.MARGIN + 1.5 * layout.PLOT_GAP) / column_count
    width, best_index = spacing - 1.5 * layout.PLOT_GAP, mrr.index(max(mrr))
    for index, (key, values) in enumerate(values_by_key.items()):
        row, column = divmod(index, PLOTS_PER_ROW)
        left, bottom = layout.VALUE_AXIS_WIDTH + column * spacing, (row_count - 1 - row) * row_spacing
        axes = canvas.add_axes(left, width, key, bottom, PLOT_HEIGHT)
        axes.margins(0.1)
        axes.tick_params(labelleft=column == 0)
        positions = _set_setting_axis(axes, values, search.get("space", {}).get(key), width)
        axes.scatter(positions, mrr, 14, presentation.get_color(run.label), clip_on=False)
        axes.scatter(positions[best_index], mrr[best_index], 60, facecolors="none", edgecolors="black", clip_on=False)
    return canvas.render()


def _plot_grids(scores: Scores) -> RenderedFigure | None:
    """Plot the grid trials of all methods in `scores`, with one row for each value that was tried."""
    if not (data := build_grid_table(scores)).rows:
        return None
    data = replace(data, title="Validation MRR (%) of each value in the methods’ grids", notes=[GRID_NOTE])
    settings = sorted(dict.fromkeys(cells[0].text for _, cells in data.rows), key=_get_natural_sort_key)
    presentation, labels = scores.presentation, list(dict.fromkeys(label for label, _ in data.rows))
    entries = [
        (data.format_label(label), presentation.get_color(label), presentation.get_marker(label)) for label in labels
    ]
    canvas = Canvas(data, layout.ROW_HEIGHT * max(len(settings), 3), entries)
    (axes,) = canvas.add_row_plots(settings, [VALUE_TITLE], max_name_width=2.8)
    for index, (label, (_, color, marker)) in enumerate(zip(labels, entries, strict=True)):
        trials = [cells for row_label, cells in data.rows if row_label == label]
        rows = [settings.index(setting.text) + layout.get_row_offset(index, len(labels)) for setting, _ in trials]
        axes.scatter(np.array([mrr.value for _, mrr in trials]), rows, 14, color, marker=marker, linewidths=0)
    return canvas.render()


def _get_natural_sort_key(text: str) -> list[str | float]:
    """Return a key that orders the numbers within `text` by their values."""
    return [
        float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text))
    ]


def render_tuning_figures(scores: Scores) -> list[RenderedFigure]:
    """Render a figure for each model in `scores` that had a sweep or a search, and one for all grid trials."""
    runs = filter(None, (find_tuning_run(runs) for _, runs in list_models(scores.dataset)))
    return [figure for figure in (*(_plot_trials(scores, run) for run in runs), _plot_grids(scores)) if figure]
