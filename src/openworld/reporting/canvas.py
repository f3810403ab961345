"""Lays out a figure's plots, labels and caveats, and renders it as SVG and PDF."""

import base64
import io
import itertools
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from fontTools.ttLib import TTFont
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from openworld.reporting.table_formats import to_single_line
from openworld.reporting.table_pdf import get_font_path, measure_text_width
from openworld.reporting.tables import Table

STYLE: Any = {
    "text.parse_math": False,  # a name such as $x_1$ stays as it is
    "svg.fonttype": "none",
    "svg.hashsalt": "openworld",
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
}
POINTS_PER_INCH = 72
# In inches. WIDTH is the line width of the LaTeX class `article`.
WIDTH, ROW_HEIGHT, NOTE_LINE_HEIGHT, AXIS_HEIGHT, VALUE_AXIS_WIDTH = 4.8, 0.17, 0.125, 0.45, 0.62
MARGIN, PLOT_GAP, MAX_NAME_WIDTH = 0.12, 0.3, 1.7
LABEL_SIZE, NOTE_SIZE = 8, 7  # in points
NOTE_LENGTH = 84  # in characters
GRID_COLOR, TEXT_COLOR = "#e6e9ee", "#444444"
MAX_LOG_TICKS = 4

type LegendEntry = tuple[str, str, str]  # a name, a colour and a marker


@dataclass(frozen=True)
class RenderedFigure:
    """This class holds a rendered figure and its data."""

    data: Table  # also provides its slug, title and caveats
    svg: bytes
    pdf: bytes

    @property
    def data_uri(self) -> str:
        """Return the SVG as a data URI."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the report's Matplotlib style within the context."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page uses the reader's fonts
        yield


@cache
def _build_plain_font() -> bytes:
    """Return the report's font without its OpenType layout tables. Subsetting those would triple its time to embed."""
    with TTFont(get_font_path(bold=False), lazy=True, recalcTimestamp=False) as font:
        for tag in ("GSUB", "GPOS", "GDEF", "MATH"):
            del font[tag]
        font.save(buffer := io.BytesIO())
    return buffer.getvalue()


def measure_label_width(text: str) -> float:
    """Return the width of `text` as a label, in inches."""
    return measure_text_width(text, size=LABEL_SIZE) / POINTS_PER_INCH


def truncate_label(text: str, max_width: float = MAX_NAME_WIDTH) -> str:
    """Return `text` on one line, without its start if it is wider than `max_width` inches."""
    label = text = to_single_line(text)
    start = max(0, len(text) - 80)
    while measure_label_width(label) > max_width:
        start += 1
        label = f"…{text[start:]}"
    return label


def _format_tick(value: float, _position: int) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 1000 else f"{value:g}"


def get_row_offset(index: int, count: int) -> float:
    """Return the y offset within a row of the series at `index` of `count`, so that equal values stay visible."""
    return 0.6 * ((index + 0.5) / count - 0.5)


def set_log_scale(axes: Axes, values: Sequence[float]) -> None:
    """Give `axes` a logarithmic x axis whose limits are the powers of ten around the positive `values`."""
    low, high = int(np.floor(np.log10(min(values)))), int(np.ceil(np.log10(max(values))))
    exponents = np.arange(low, max(high, low + 1) + 1)
    axes.set(xscale="log", xlim=(10.0 ** exponents[0], 10.0 ** exponents[-1]))
    axes.set_xticks(10.0 ** exponents[:: -(-len(exponents) // MAX_LOG_TICKS)])
    axes.xaxis.set_major_formatter(FuncFormatter(_format_tick))
    axes.minorticks_off()


class Canvas:
    """A canvas holds plots that are `height` inches tall in all, below `legend` and above the footnotes of `data`."""

    def __init__(self, data: Table, height: float, legend: Sequence[LegendEntry] = ()) -> None:
        lines = [line for note in data.footnotes for line in textwrap.wrap(to_single_line(note), NOTE_LENGTH)]
        self.data, self.height = data, height
        self.bottom = AXIS_HEIGHT + NOTE_LINE_HEIGHT * len(lines)
        legend = [(truncate_label(name), color, marker) for name, color, marker in legend]
        entry_width = max((measure_label_width(name) for name, _, _ in legend), default=0) + PLOT_GAP
        legend_rows = list(itertools.batched(legend, int((WIDTH - MARGIN) / entry_width), strict=False))
        top = self.bottom + height + MARGIN + ROW_HEIGHT * len(legend_rows)
        self.figure = Figure(figsize=(WIDTH, top))
        for row_index, entries in enumerate(legend_rows):
            for index, entry in enumerate(entries):
                self.add_legend_entry(MARGIN + index * entry_width, top - ROW_HEIGHT * (row_index + 0.7), entry)
        self.add_text(0.04, 0.04, "\n".join(lines), size=NOTE_SIZE, va="bottom", color=TEXT_COLOR)

    def add_text(self, left: float, bottom: float, text: str, **style: Any) -> None:
        """Draw `text` with `style`, at `left` and `bottom` inches from the figure's lower left corner."""
        self.figure.text(left, bottom, text, transform=self.figure.dpi_scale_trans, **{"size": LABEL_SIZE, **style})

    def add_axes(self, left: float, width: float, x_title: str, bottom: float = 0, height: float = 0) -> Axes:
        """Add a plot titled `x_title`. `left`, `width`, `bottom` and `height` are in inches; `height` 0 takes all."""
        bottom, figure_height = self.bottom + bottom, self.figure.get_figheight()
        axes = self.figure.add_axes(
            (left / WIDTH, bottom / figure_height, width / WIDTH, (height or self.height) / figure_height)
        )
        axes.set_axisbelow(True)
        for axis in (axes.xaxis, axes.yaxis):
            _set_ticks(axis)
        self.add_text(left + width / 2, bottom - 0.36, truncate_label(x_title, width + 2 * MARGIN), ha="center")
        return axes

    def add_value_title(self, title: str) -> None:
        """Draw `title` along the left edge, for the y axes of the plots."""
        self.add_text(0.04, self.bottom + self.height / 2, title, rotation=90, va="center", ha="left")

    def add_row_plots(
        self, names: list[str], x_titles: list[str], max_name_width: float = MAX_NAME_WIDTH
    ) -> list[Axes]:
        """Add a plot for each of `x_titles`, side by side, with `names` of up to `max_name_width` inches as rows.

        The y coordinate of a row is its index in `names`.
        """
        names = [truncate_label(name, max_name_width) for name in names]
        left = max(map(measure_label_width, names)) + MARGIN
        for index, name in enumerate(names):
            row_center = self.bottom + self.height * (1 - (index + 0.5) / len(names))
            self.add_text(left - 0.06, row_center, name, ha="right", va="center_baseline")
        spacing = (WIDTH - left - 2 * MARGIN + PLOT_GAP) / len(x_titles)
        plots = [
            self.add_axes(left + index * spacing, spacing - PLOT_GAP, title) for index, title in enumerate(x_titles)
        ]
        for axes in plots:
            axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
            axes.hlines(
                range(len(names)), 0, 1, GRID_COLOR, linewidth=0.6, transform=axes.get_yaxis_transform(), zorder=0
            )
        return plots

    def add_legend_entry(self, left: float, bottom: float, entry: LegendEntry) -> None:
        """Draw the marker of `entry` at `left` and `bottom` inches, followed by its name."""
        (name, color, marker), transform = entry, self.figure.dpi_scale_trans
        self.figure.add_artist(Line2D([left], [bottom], color=color, marker=marker, markersize=4, transform=transform))
        self.add_text(left + 0.09, bottom, name, va="center_baseline")

    def render(self) -> RenderedFigure:
        """Return the figure as SVG and PDF."""
        with tempfile.NamedTemporaryFile(suffix=".ttf") as font_file:
            font_file.write(_build_plain_font())
            font_file.flush()
            for text in self.figure.findobj(Text):
                text.get_fontproperties().set_file(font_file.name)
            self.figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
            self.figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return RenderedFigure(self.data, svg.getvalue(), pdf.getvalue())


def _set_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_format_tick))
    axis.set_tick_params(labelsize=LABEL_SIZE, gridOn=True, grid_color=GRID_COLOR, grid_linewidth=0.6)
