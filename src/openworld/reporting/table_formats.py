"""Formats a table as Markdown and CSV."""

import re

from openworld.reporting.tables import Cell, Table
from openworld.utils.escaping import escape_control_characters, format_csv


def to_single_line(text: str) -> str:
    """Collapse the whitespace in `text`, and escape its control characters."""
    return escape_control_characters(" ".join(text.split()))


def to_markdown(table: Table) -> str:
    """Format `table` as Markdown."""

    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", to_single_line(text))

    def format_row(texts: list[str]) -> str:
        return f"| {' | '.join(map(escape_text, texts))} |\n"

    header = format_row(table.columns) + format_row(
        ["---", *("---" if is_text else "---:" for is_text in table.is_text)]
    )
    body = "".join(
        format_row([table.format_label(label), *map(table.format_cell, cells)]) for label, cells in table.rows
    )
    return header + body + (f"\n{escape_text(table.caption)}\n" if table.caption else "")


def _split_csv_cell(cell: Cell) -> dict[str, object]:
    """Return the CSV values of `cell`, keyed by the suffix of their column's name."""
    parts: dict[str, object] = {"": cell.text if cell.value is None else cell.value}
    if cell.spread:
        parts[" (over seeds)"] = cell.spread
    if cell.interval:
        parts[" (95% low)"], parts[" (95% high)"] = cell.interval
    return parts


def to_csv(table: Table) -> str:
    """Format `table` as CSV. Deviations and intervals get additional columns, as do the title and the caveats."""
    parts = [
        (column_index, part)
        for column_index in range(len(table.columns) - 1)
        for part in dict.fromkeys(part for _, cells in table.rows for part in _split_csv_cell(cells[column_index]))
    ]
    lines: list[list[object]] = [
        [table.columns[0], *(table.columns[column_index + 1] + part for column_index, part in parts), "Measure"]
    ]
    lines += [
        [
            table.get_name(label),
            *(_split_csv_cell(cells[column_index]).get(part, "") for column_index, part in parts),
            table.title,
        ]
        for label, cells in table.rows
    ]
    if table.footnotes:
        caveats_by_row = ([*table.caveats.get(label, ()), *table.notes] for label, _ in table.rows)
        caveat_column = [
            "Caveats",
            *("; ".join(caveat.rstrip(".") for caveat in caveats) for caveats in caveats_by_row),
        ]
        lines = [[*line, caveat] for line, caveat in zip(lines, caveat_column, strict=True)]
    return format_csv(lines)
