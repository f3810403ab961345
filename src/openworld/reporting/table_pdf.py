"""Renders a table as PDF with ReportLab, which lays out text several times faster than Matplotlib."""

import io
import itertools
import textwrap
from functools import cache
from pathlib import Path

import matplotlib
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from openworld.reporting.table_formats import to_single_line
from openworld.reporting.tables import MAX_CELL_WIDTH, Table

FONT_SIZE, LINE_HEIGHT, COLUMN_GAP, MARGIN, MIN_WIDTH, CHARACTER_WIDTH = 9, 13, 12, 10, 220, 5.4  # in points

type Line = list[tuple[float, str, bool]]  # each text's left edge, the text, and whether it is bold


def get_font_path(bold: bool) -> Path:
    """Return the file of the regular or `bold` DejaVu Sans, which Matplotlib ships."""
    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVuSans{'-Bold' if bold else ''}.ttf")


@cache
def _load_font(bold: bool) -> str:
    """Register the regular or `bold` font, and return its name."""
    path = get_font_path(bold)
    pdfmetrics.registerFont(TTFont(path.stem, path))
    return path.stem


def measure_text_width(text: str, bold: bool = False, size: float = FONT_SIZE) -> float:
    """Return the width of `text` in points, in the regular or the `bold` font of `size` points."""
    return float(pdfmetrics.stringWidth(text, _load_font(bold), size))


def _build_row_lines(table: Table) -> tuple[list[list[Line]], float]:
    """Return the lines of the heading and of each row of `table`, and the right edge of the last column."""
    rows = [[(column, True) for column in table.columns]] + [
        [
            (table.format_label(label), False),
            *((table.format_cell(cell), table.is_best(column_index, cell)) for column_index, cell in enumerate(cells)),
        ]
        for label, cells in table.rows
    ]
    wrapped = [[(textwrap.wrap(to_single_line(text), MAX_CELL_WIDTH), bold) for text, bold in row] for row in rows]
    widths = [
        max((measure_text_width(line, bold) for lines, bold in column for line in lines), default=0)
        for column in zip(*wrapped, strict=True)
    ]
    left_edges = list(itertools.accumulate((width + COLUMN_GAP for width in widths), initial=MARGIN))
    columns = list(zip(left_edges, widths, [True, *table.is_text], strict=False))
    return [
        [
            [
                (left if is_text else left + width - measure_text_width(text, bold), text, bold)
                for text, (_, bold), (left, width, is_text) in zip(texts, row, columns, strict=True)
            ]
            for texts in itertools.zip_longest(*(lines for lines, _ in row), fillvalue="")
        ]
        for row in wrapped
    ], left_edges[-1] - COLUMN_GAP


def render_table_pdf(table: Table) -> bytes:
    """Render `table` as a one-page PDF that is sized to fit it."""
    (heading, *rows), right = _build_row_lines(table)
    right = max(right, MIN_WIDTH)

    def wrap_paragraphs(*texts: str) -> list[Line]:
        length = int(right / CHARACTER_WIDTH)
        return [[(MARGIN, line, False)] for text in texts for line in textwrap.wrap(to_single_line(text), length)]

    # A rule separates each of these from the next.
    sections = [
        wrap_paragraphs(table.title),
        heading,
        list(itertools.chain(*rows)),
        wrap_paragraphs(*table.legend, *table.footnotes),
    ]
    top = MARGIN + LINE_HEIGHT * sum(map(len, sections))
    canvas = Canvas(
        buffer := io.BytesIO(), (right + MARGIN, top + MARGIN), invariant=True, initialFontName=_load_font(False)
    )
    canvas.setTitle(to_single_line(table.title))
    canvas.setLineWidth(0.5)
    for section_index, lines in enumerate(sections):
        if section_index:
            canvas.line(MARGIN, top, right, top)
        text_object = canvas.beginText()
        for line in lines:
            top -= LINE_HEIGHT
            for left, text, bold in line:
                text_object.setFont(_load_font(bold), FONT_SIZE)
                text_object.setTextOrigin(left, top + 3)
                text_object.textOut(text)
        canvas.drawText(text_object)
    canvas.save()
    return buffer.getvalue()
