"""Formats tables and figures as LaTeX that fits the line width. It needs the packages booktabs and graphicx.

A table's text is wrapped, and its deviations move to a second line if that is needed. It is then scaled down to the
line width. A table that would be scaled below `MIN_SCALE`, or be taller than a page, is split into blocks.
"""

import itertools
import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from openworld.reporting.table_formats import to_single_line
from openworld.reporting.tables import Cell, Table

ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}
# In points, for 8 pt type in the class `article`.
LINE_WIDTH, MIN_COLUMN_GAP, MAX_COLUMN_GAP, CHARACTER_WIDTH = 345, 5, 12, 4.3
CHARACTER_WIDTHS = dict.fromkeys(" .,:;()/-ijlft", 2.8) | dict.fromkeys("%±mwMW", 7.0)
BLOCK_START = r"\noindent\begin{minipage}{\linewidth}\centering\fontsize{8}{9.5}\selectfont"
MIN_SCALE = 0.75
PAGE_LINE_COUNT, MIN_BLOCK_LINE_COUNT = 50, 20
CAPTION_LINE_LENGTH = 45  # in characters, on a page with two columns
# In characters.
MIN_LABEL_LENGTH, MAX_LABEL_LENGTH, MIN_TEXT_LENGTH, MAX_TEXT_LENGTH = 16, 28, 18, 70
MIN_HEADING_LENGTH, MAX_WORD_LENGTH = 8, 20


@dataclass(frozen=True)
class _Line:
    """One line of a cell. `template` is the LaTeX around the escaped `text`, which replaces its `%s`."""

    text: str = ""
    template: str = "%s"


@dataclass(frozen=True)
class _Column:
    """A column's alignment, and the lines of its heading and of each cell."""

    alignment: str
    heading: list[_Line]
    cells: list[list[_Line]]

    @cached_property
    def width(self) -> float:
        """Return the estimated width in points, including the gap to the next column."""
        texts = (line.text for lines in (self.heading, *self.cells) for line in lines)
        return MIN_COLUMN_GAP + max(
            sum(CHARACTER_WIDTHS.get(character, CHARACTER_WIDTH) for character in text) for text in texts
        )


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX."""
    return re.sub("-(?=-)", "-{}", "".join(ESCAPES.get(character, character) for character in to_single_line(text)))


def _format_paragraph(text: str) -> str:
    """Escape `text`, and allow line breaks within its words that are longer than `MAX_WORD_LENGTH`."""
    words = (textwrap.wrap(word, MAX_WORD_LENGTH) for word in to_single_line(text).split())
    return " ".join(r"\allowbreak{}".join(map(escape_latex, parts)) for parts in words)


def _wrap_text(text: str, length: int) -> list[_Line]:
    return [_Line(line) for line in textwrap.wrap(to_single_line(text), length)] or [_Line()]


def _build_column(heading: str, alignment: str, cells: list[list[_Line]]) -> _Column:
    """Return the column of `cells`, with `heading` wrapped to their width, or to that of its longest word."""
    word_length = min(MAX_LABEL_LENGTH, max(map(len, heading.split()), default=0))
    length = max(MIN_HEADING_LENGTH, word_length, *(len(line.text) for lines in cells for line in lines))
    return _Column(alignment, _wrap_text(heading, length), cells)


def _build_columns(table: Table, *, stack_details: bool, text_length: int) -> list[_Column]:
    """Lay out `table`. With `stack_details`, deviations and intervals go below their values.

    The column with the most text is wrapped at `text_length`, and the others at a share of that.
    """
    sizes = [sum(len(cells[index].text) for _, cells in table.rows) + 1 for index in range(len(table.columns) - 1)]
    text_lengths = [max(MIN_TEXT_LENGTH, round(text_length * math.sqrt(size / max(sizes)))) for size in sizes]

    def build_label_lines(label: str) -> list[_Line]:
        *lines, last_line = _wrap_text(table.get_name(label), min(MAX_LABEL_LENGTH, max(MIN_LABEL_LENGTH, text_length)))
        marks = table.get_footnote_marks(label)
        return [*lines, _Line(last_line.text, rf"%s\textsuperscript{{{marks}}}" if marks else "%s")]

    def build_cell_lines(column_index: int, cell: Cell) -> list[_Line]:
        if table.is_text[column_index]:
            return _wrap_text(table.format_cell(cell), text_lengths[column_index])
        template = r"\textbf{%s}" if table.is_best(column_index, cell) else "%s"
        if stack_details and (details := table.format_details(cell)):
            return [_Line(cell.text, template), _Line(details, r"{\fontsize{7}{8}\selectfont %s}")]
        return [_Line(table.format_cell(cell), template)]

    return [_build_column(table.columns[0], "l", [build_label_lines(label) for label, _ in table.rows])] + [
        _build_column(
            heading,
            "l" if table.is_text[index] else "r",
            [build_cell_lines(index, cells[index]) for _, cells in table.rows],
        )
        for index, heading in enumerate(table.columns[1:])
    ]


def _fit_columns(table: Table) -> list[_Column]:
    """Return the layout of `table` with the fewest lines that fits `LINE_WIDTH`, or else the narrowest."""
    text_lengths = range(MAX_TEXT_LENGTH, 0, -10) if any(table.is_text) else [MAX_TEXT_LENGTH, 0]
    for text_length, stack_details in itertools.product(text_lengths, (False, True)):
        columns = _build_columns(table, stack_details=stack_details, text_length=text_length)
        if sum(column.width for column in columns) <= LINE_WIDTH:
            break
    return columns


def _split_columns(columns: list[_Column]) -> list[list[_Column]]:
    """Split `columns` into blocks that need no scale below `MIN_SCALE`. Each block starts with the row labels."""
    blocks = [columns[:2]]
    for column in columns[2:]:
        if sum(member.width for member in (*blocks[-1], column)) > LINE_WIDTH / MIN_SCALE:
            blocks.append(columns[:1])
        blocks[-1].append(column)
    return blocks


def _format_row(cells: list[list[_Line]]) -> list[str]:
    """Return one row of a tabular for each line of `cells`."""
    return [
        " & ".join(line.template % escape_latex(line.text) for line in lines) + r" \\"
        for lines in itertools.zip_longest(*cells, fillvalue=_Line())
    ]


def _iter_tabulars(columns: list[_Column], caption: str) -> Iterator[list[str]]:
    """Yield the lines of a tabular for each block of the rows of `columns` that fits a page with `caption`."""
    heading = _format_row([column.heading[::-1] for column in columns])[::-1]  # aligned at the bottom
    max_line_count = max(MIN_BLOCK_LINE_COUNT, PAGE_LINE_COUNT - len(heading) - len(caption) // CAPTION_LINE_LENGTH)
    bodies: list[list[str]] = [[]]
    for cells in zip(*(column.cells for column in columns), strict=True):
        for lines in itertools.batched(_format_row(list(cells)), max_line_count, strict=False):
            if len(bodies[-1]) + len(lines) > max_line_count:
                bodies.append([])
            bodies[-1] += [f"{line}[-1pt]" for line in lines[:-1]] + [lines[-1] + "[2pt]" * (len(lines) > 1)]
    spare_width = max(0, LINE_WIDTH - sum(column.width for column in columns))
    gap = min(MAX_COLUMN_GAP, MIN_COLUMN_GAP + spare_width // len(columns))
    for body in bodies:
        yield [
            rf"\setlength{{\tabcolsep}}{{{gap / 2:g}pt}}%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(column.alignment for column in columns)}}}",
            *(r"\toprule", *heading, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
        ]


def format_latex_table(table: Table) -> str:
    """Format `table` as one minipage for each block, followed by its title and caveats."""
    blocks = [
        tabular for columns in _split_columns(_fit_columns(table)) for tabular in _iter_tabulars(columns, table.caption)
    ]
    blocks[-1].append(rf"\par\smallskip\raggedright {_format_paragraph(table.caption)}")
    minipages = ("\n".join([BLOCK_START, *block, r"\end{minipage}"]) for block in blocks)
    return f"% {escape_latex(table.title)}\n" + "\\par\\medskip\n".join(minipages) + "\n"


def format_latex_figure(data: Table, file_name: str) -> str:
    """Return a figure that includes `file_name`. That file shows the caveats of `data`, so the caption omits them."""
    lines = [
        *(f"% {escape_latex(note)}" for note in data.footnotes),
        r"\begin{figure}",
        r"\centering",
        rf"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{{file_name}}}",
        rf"\caption{{{_format_paragraph(data.title)}.}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"
