"""Escapes user-supplied text for terminals and CSV files."""

import csv
import io
import re
from collections.abc import Iterable

FORMULA_PREFIXES = ("=", "+", "-", "@")
# Control characters, line separators and bidirectional formatting characters.
CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character in `text` by its Python escape sequence, such as `\x1b` or `\n`."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_multiline_text(text: str) -> str:
    """Escape the control characters in `text`, but keep its newlines and expand its tabs."""
    return "\n".join(map(escape_control_characters, text.expandtabs().split("\n")))


def _escape_csv_formula(text: str) -> str:
    return (
        f"'{escape_control_characters(text)}" if text.startswith(FORMULA_PREFIXES) else escape_control_characters(text)
    )


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV. A string that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()
