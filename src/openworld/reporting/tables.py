"""Defines the report's tables and their caveats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import ascii_lowercase

from openworld.logic.formula import Formula
from openworld.reporting.estimates import Estimate

MAX_CELL_WIDTH = 60  # characters; a longer cell is wrapped


@dataclass(frozen=True)
class Cell:
    """A cell holds its display text and, if it is numeric, its value, deviation and interval."""

    text: str
    value: float | None = None  # as the CSV holds it
    spread: str = ""
    interval: tuple[float, float] | None = None

    @property
    def bounds(self) -> str:
        """Return the interval as text, or an empty string."""
        return "{:z.1f} to {:z.1f}".format(*self.interval) if self.interval else ""

    @classmethod
    def from_fraction(cls, estimate: Estimate | float | None) -> Cell:
        """Return a cell that shows `estimate` as a percentage, or n/a for None."""
        if estimate is None:
            return NOT_APPLICABLE
        if not isinstance(estimate, Estimate):
            estimate = Estimate(estimate)
        spread = "" if estimate.deviation is None else f"±{100 * estimate.deviation:.1f}"
        interval = estimate.interval and (round(100 * estimate.interval[0], 4), round(100 * estimate.interval[1], 4))
        return cls(f"{100 * estimate.mean:z.1f}", round(100 * estimate.mean, 4), spread, interval)

    @classmethod
    def from_number(cls, value: float | None, decimals: int = 0) -> Cell:
        """Return a cell that shows `value` with `decimals` decimal places, or n/a for None."""
        return NOT_APPLICABLE if value is None else cls(f"{value:,.{decimals}f}", round(value, 4))


NOT_APPLICABLE = Cell("n/a")

type Row = tuple[str, list[Cell]]


@dataclass(frozen=True)
class Table:
    """A table holds labelled rows of cells and their caveats, independently of the output format."""

    slug: str  # names its files
    title: str
    columns: list[str]  # the first names the rows
    rows: list[Row]
    ranked: range = range(0)  # the cells of a row in which higher is better, from 0
    caveats: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by a row's label
    notes: Sequence[str] = ()  # caveats of the whole table, as sentences
    shows_bounds: bool = False  # whether every format shows the intervals by default
    shapes: Mapping[str, Formula] = field(default_factory=dict)  # by column
    display_names: Mapping[str, str] = field(default_factory=dict)  # by a row's label; the default is the label
    models: Mapping[str, str] = field(default_factory=dict)  # by a row's label, the model that the row belongs to

    @cached_property
    def is_text(self) -> list[bool]:
        """Return whether each column after the labels contains text."""
        return [
            any(cell.value is None and cell.text not in ("", NOT_APPLICABLE.text) for cell in column)
            for column in self._cell_columns
        ]

    @cached_property
    def is_long(self) -> list[bool]:
        """Return whether each column after the labels has a cell longer than `MAX_CELL_WIDTH`."""
        return [any(len(cell.text) > MAX_CELL_WIDTH for cell in column) for column in self._cell_columns]

    @cached_property
    def best_values(self) -> list[float | None]:
        """Return the maximum of each ranked column that has several values, and None for the others."""
        values = ([cell.value for cell in column if cell.value is not None] for column in self._cell_columns)
        return [
            max(column_values) if column_index in self.ranked and len(column_values) > 1 else None
            for column_index, column_values in enumerate(values)
        ]

    @property
    def _cell_columns(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(cells for _, cells in self.rows), strict=True))

    def is_best(self, column_index: int, cell: Cell) -> bool:
        """Return whether `cell` has the best value of the column at `column_index`."""
        return cell.value is not None and cell.value == self.best_values[column_index]

    def get_name(self, label: str) -> str:
        """Return the display name of the row `label`."""
        return self.display_names.get(label, label)

    def format_details(self, cell: Cell) -> str:
        """Format the deviation of `cell` and, if the table shows intervals, its interval."""
        return f"{cell.spread} ({cell.bounds})".lstrip() if cell.bounds and self.shows_bounds else cell.spread

    def format_cell(self, cell: Cell) -> str:
        """Format `cell` with its details."""
        return " ".join(filter(None, [cell.text, self.format_details(cell)]))

    @cached_property
    def _footnote_marks(self) -> dict[str, str]:
        """Return a footnote letter for each caveat. Tables with the same caveats agree, whichever rows they show."""
        distinct_caveats = dict.fromkeys(caveat for row_caveats in self.caveats.values() for caveat in row_caveats)
        return {
            caveat: ascii_lowercase[index] if index < 26 else str(index + 1)
            for index, caveat in enumerate(distinct_caveats)
        }

    def get_footnote_marks(self, label: str) -> str:
        """Return the footnote letters of the row `label`."""
        return ",".join(sorted(self._footnote_marks[caveat] for caveat in self.caveats.get(label, ())))

    @cached_property
    def footnotes(self) -> list[str]:
        """Return the caveats of the table's rows, followed by its notes."""
        caveat_lines, row_labels = [], dict.fromkeys(label for label, _ in self.rows)
        for caveat, mark in self._footnote_marks.items():
            if labels := [self.get_name(label) for label in row_labels if caveat in self.caveats.get(label, ())]:
                caveat_lines.append(f"({mark}) {', '.join(labels)}: {caveat.rstrip('.')}.")
        return [*caveat_lines, *self.notes]

    @cached_property
    def legend(self) -> list[str]:
        """Return the sentences that define the details in the cells, for an export that is read without the page."""
        cells = [cell for _, row_cells in self.rows for cell in row_cells]
        sentences = ["± is one standard deviation over the seeds."] if any(cell.spread for cell in cells) else []
        if self.shows_bounds and any(cell.interval for cell in cells):
            sentences.append("95% intervals are in parentheses.")
        return sentences

    @property
    def caption(self) -> str:
        """Return the title, which names the metric, followed by the legend and the footnotes."""
        return " ".join([f"{self.title}.", *self.legend, *self.footnotes] if self.title else self.footnotes)

    def format_label(self, label: str) -> str:
        """Return the name of `label` with its footnote letters in parentheses, for formats without superscripts."""
        return self.get_name(label) + (f" ({marks})" if (marks := self.get_footnote_marks(label)) else "")
