"""Formats tables for the terminal."""

from collections.abc import Container, Sequence

from openworld.utils.escaping import escape_control_characters


def format_table_row(
    cells: Sequence[str], widths: Sequence[int], right: Container[int] | None = None, separator: str = " "
) -> str:
    """Pad `cells` to `widths`, and join them with `separator`. A longer cell is not truncated.

    `right` holds the indices of the right-aligned columns. By default those are all but the first.
    """
    right = range(1, len(cells)) if right is None else right
    return separator.join(
        cell.rjust(width) if index in right else cell.ljust(width)
        for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
    )


def format_text_table(rows: Sequence[Sequence[str]], right_aligned_columns: Container[int] = ()) -> list[str]:
    """Return one line for each of `rows`, with control characters escaped and each column as wide as its longest cell.

    `right_aligned_columns` holds column indices.
    """
    rows = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [format_table_row(row, widths, right_aligned_columns, separator="  ").rstrip() for row in rows]
