"""Converts the cells of tables to typed literals."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from openworld.datasets.tabular.text_table import MISSING_VALUES, is_in, match_pattern
from openworld.graph.attributes import ATTRIBUTE_FIELDS, XSD, Literal, build_attribute_table

# A number with a leading zero is an identifier, such as a postal code.
DATATYPE_PATTERNS = {
    "integer": r"^[+-]?(0|[1-9]\d*)$",
    "decimal": r"^[+-]?(0|[1-9]\d*)?\.\d+$",
    "double": r"^[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+$",
    "boolean": r"(?i)^(true|false)$",
    "date": r"^\d{4}-\d\d-\d\d$",
    "dateTime": r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$",
}
# Numbers and dates in a local notation, such as 1,250 and 14/03/2001. They stay text, with a warning.
LOCAL_NOTATION_PATTERN = r"^[(+-]?\d+([.,'/ -]\d+)+[)-]?$|^\d\d?[ -]\pL{3,9}[ -]\d{4}$|^\pL{3,9} \d\d?, \d{4}$"


def convert_column(
    keys: pa.ChunkedArray, name: str, cells: pa.ChunkedArray, separator: str | None
) -> tuple[pa.Table, str | None]:
    """Return the attribute `name` of the entities `keys`, and a warning if only some of its `cells` have a datatype.

    The column is text unless most of its cells are numbers, dates or truth values. `separator` is the file's.
    """
    values = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    values = pc.replace_substring_regex(values, r"^(\d{4})/(\d\d)/(\d\d)$", r"\1-\2-\3")
    # 1,250 may have a thousands separator, so another cell must show that the comma is a decimal mark.
    if (match_pattern(values, r"^[+-]?\d+,\d+$") & ~match_pattern(values, r"^[+-]?[1-9]\d{0,2},\d{3}$")).any():
        values = pc.replace_substring_regex(values, r"^([+-]?\d+),(\d+)$", r"\1.\2")
    # A file with semicolons may write 1500 as 1.500, unless another cell shows that the point is a decimal mark.
    is_grouped = match_pattern(cells, r"^[+-]?[1-9]\d{0,2}\.\d{3}$") & (separator == ";")
    is_grouped &= not (match_pattern(cells, r"^[+-]?\d*\.\d+$") & ~is_grouped).any()
    datatypes = pa.repeat("", len(cells))
    for datatype, pattern in DATATYPE_PATTERNS.items():
        datatypes = pc.if_else(match_pattern(values, pattern) & ~is_grouped, XSD + datatype, datatypes)
    is_typed, is_present = match_pattern(datatypes, "."), ~is_in(pc.utf8_lower(cells), MISSING_VALUES)
    if 2 * is_typed.sum() <= is_present.sum() or match_pattern(cells, r"^0\d+$").any():
        text_cells = cells.filter(match_pattern(values, LOCAL_NOTATION_PATTERN))
        text_cells = text_cells if 2 * len(text_cells) >= is_present.sum() - is_typed.sum() else text_cells[:0]
        values, datatypes, is_present = cells, pa.repeat("", len(cells)), match_pattern(cells, ".")
    else:
        values = pc.if_else(is_in(datatypes, [f"{XSD}boolean"]), pc.utf8_lower(values), values)
        values = pc.if_else(is_typed, pc.replace_substring(values, " ", "T"), cells)
        text_cells = cells.filter(is_present & ~is_typed)
    columns = [keys, pa.repeat(name, len(cells)), values, datatypes, pa.repeat("", len(cells))]
    warning = (
        f"{name} has values that were read as text, such as {text_cells[0].as_py()!r}" if len(text_cells) else None
    )
    return pa.table(columns, ATTRIBUTE_FIELDS).filter(is_present), warning


def convert_literal_rows(heads: pa.ChunkedArray, relations: pa.ChunkedArray, tails: pa.ChunkedArray) -> pa.Table:
    """Return the attributes that link `heads` to `tails`, which are literals in the syntax of KGTK or Turtle."""
    rows = zip(heads.to_pylist(), relations.to_pylist(), map(_parse_literal, tails.to_pylist()), strict=True)
    return build_attribute_table([(head, relation, *literal) for head, relation, literal in rows])


def _parse_literal(text: str) -> Literal:
    if match := re.fullmatch(r"""(?s)(["'])(.*)\1(?:@([\w-]+)|\^\^(?:<(.+)>|xsd:(\w+)))?""", text):
        datatype = match[4] or (XSD + match[5] if match[5] else "")
        value = re.sub(r"""\\(["'\\|])""", r"\1", match[2])
        return value, "" if datatype == f"{XSD}string" else datatype, (match[3] or "").lower()
    text = re.sub(r"^\^\+?(.*?)(/\d+)?$", r"\1", text)  # KGTK's date, with its precision
    datatype = next((name for name, pattern in DATATYPE_PATTERNS.items() if re.match(pattern, text)), None)
    return text.lower() if datatype == "boolean" else text, XSD + datatype if datatype else "", ""
