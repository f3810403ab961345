"""Selects the head, relation and tail columns by a table's header or layout, or else asks for `columns`."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from openworld.datasets.settings import ReadOptions
from openworld.datasets.tabular import headers
from openworld.datasets.tabular.row_filters import CONFIDENCE_COLUMN_PATTERN, NEGATION_COLUMN_PATTERN
from openworld.datasets.tabular.text_table import (
    DATE_PATTERN,
    INTEGER_PATTERN,
    NUMBER_PATTERN,
    TextTable,
    is_column_matching,
    is_in,
    is_measurement_column,
    normalize_column_name,
    truncate_cell,
)
from openworld.errors import ReadOptionError
from openworld.graph.knowledge_graph import TRIPLE_FIELDS

# Columns with these names hold neither the relation nor an endpoint.
ANNOTATION_COLUMN_PATTERN = (
    r"(edge)?(id|key|index|direction)|timeset|timestamp|time|date|year|(comment|note|remark|reference|pmid|url)s?|"
    rf"{CONFIDENCE_COLUMN_PATTERN}|{NEGATION_COLUMN_PATTERN}"
)
# The same holds for these, if their values are numeric.
QUANTITY_COLUMN_PATTERN = (
    r".*(count|frequency|distance|length|cost|rating|amount|value|capacity|similarity)|n|w|freq|since"
)
MAX_PREVIEW_COLUMNS = 40


def select_columns(
    body: TextTable, header: list[str], options: ReadOptions, threshold_indices: Collection[int], strict: bool
) -> list[int]:
    """Return the column indices of the head, relation and tail, or of the head and tail alone.

    Args:
        body: The table without its header.
        header: The column names, or an empty list if it has none.
        options: The read options.
        threshold_indices: The columns that `at_least` names.
        strict: Whether a middle column that cannot be a relation raises an error.
    """
    # An unnamed first column is the index that pandas or R wrote.
    has_index = len(header) > 2 and normalize_column_name(header[0]) in ("", "unnamed0")
    indices = [index for index in range(has_index, len(body.columns)) if index not in threshold_indices]
    header = [] if header and headers.is_numbered_header(header) else header
    fields = headers.find_triple_columns(header, body) if header else {}
    if options.relation:
        fields.pop("relation", None)
    if len(fields) == 3:
        return [fields[field] for field in TRIPLE_FIELDS]
    cause = "its header does not name the head, relation and tail" if header else "its columns have no names"
    if header and headers.is_node_header(header):
        raise build_preview_error(body, header, "this looks like a table of nodes, which is given as `names`")
    endpoints = [fields[field] for field in ("head", "tail") if field in fields]
    if header:
        metadata = [index for end in endpoints for index in headers.find_metadata_columns(header, end)]
        indices = [
            index
            for index in indices
            if index in fields.values() or not (index in metadata or _is_annotation(header[index], body.columns[index]))
        ]
    unassigned = [index for index in indices if index not in fields.values()]
    if len(endpoints) == 2:
        is_text = [not is_column_matching(body.columns[index], NUMBER_PATTERN) for index in unassigned]
        if options.relation or not (any(is_text) or unassigned == [endpoints[0] + 1]):
            return endpoints
        indices = [endpoints[0], *unassigned, endpoints[1]]
    elif headers.has_label_columns(header) or ("relation" in fields and len(indices) != 3):
        raise build_preview_error(body, header, cause)
    elif "relation" in fields:
        return [fields[field] if field in fields else unassigned.pop(0) for field in TRIPLE_FIELDS]
    if len(indices) not in (2, 3):
        raise build_preview_error(body, header, cause)
    columns = [body.columns[index] for index in indices]
    if len(indices) == 2 or options.relation or (not endpoints and _is_weighted_pair(*columns)):
        return indices[:2]
    count_lines = [line for line in body.skipped_lines if line.isascii() and line.isdecimal()]
    if len(count_lines) == 1 and all(is_column_matching(column, INTEGER_PATTERN) for column in columns):
        if count_lines[0] == str(len(body)):  # OpenKE: the number of rows, then head, tail and relation
            return [indices[0], indices[2], indices[1]]
        cause = f"the first line counts {count_lines[0][:20]} rows, as OpenKE writes it, but {len(body)} follow"
        raise build_preview_error(body, header, cause)
    if strict and (reason := _explain_non_relation(*columns)):
        raise build_preview_error(body, header, f"column {body.get_position(indices[1])} is no relation, as {reason}")
    return indices


def build_preview_error(body: TextTable, header: list[str], cause: str) -> ReadOptionError:
    """Build an error that gives `cause`, describes each column of `body` under its `header`, and asks for `columns`."""
    lines = [f"{body.label}: {cause}. Its columns, in {len(body):,} rows:"]
    for index, column in enumerate(body.columns[:MAX_PREVIEW_COLUMNS]):
        values = pc.unique(column.filter(pc.not_equal(column, "")))
        name = f" ({truncate_cell(header[index])})" if header and header[index] else ""
        samples = " | ".join(map(truncate_cell, values[:3].to_pylist()))
        lines.append(f"  {body.get_position(index)}{name}: {len(values):,} distinct, such as {samples}")
    lines.append(
        "Set `columns: [HEAD, RELATION, TAIL]` to their numbers, or `columns: [HEAD, TAIL]` for a single relation. "
        "A column of scores is named in `at_least: {COLUMN: MINIMUM}`."
    )
    return ReadOptionError("\n".join(lines), "columns", "[HEAD, RELATION, TAIL]")


def _is_annotation(name: str, column: pa.ChunkedArray) -> bool:
    name = normalize_column_name(name)
    return bool(
        re.fullmatch(ANNOTATION_COLUMN_PATTERN, name)
        or (re.fullmatch(QUANTITY_COLUMN_PATTERN, name) and is_column_matching(column, NUMBER_PATTERN))
        or headers.is_non_relation_column(name, column)
        or is_column_matching(column, DATE_PATTERN)
        or not is_column_matching(column, ".")
    )


def _compute_overlap(column: pa.ChunkedArray, *other_columns: pa.ChunkedArray) -> float:
    """Return the fraction of the distinct values of `column` that occur in `other_columns`."""
    return float(is_in(pc.unique(column), pa.concat_arrays(list(map(pc.unique, other_columns)))).mean())


def _is_weighted_pair(first: pa.ChunkedArray, second: pa.ChunkedArray, last: pa.ChunkedArray) -> bool:
    """Return whether the columns hold two entities and a weight, not an entity, a property and its value."""
    is_count = is_column_matching(last, INTEGER_PATTERN) and not is_column_matching(second, NUMBER_PATTERN)
    if is_count:  # numbered relations would run from 0 or 1 with few gaps
        values = pc.unique(last)
        is_count = values.to_pylist() == ["1"] or not is_in(values, list(map(str, range(2 * len(values) + 1)))).all()
    return (is_count or is_measurement_column(last)) and _compute_overlap(second, first) > 0.2


def _explain_non_relation(first: pa.ChunkedArray, middle: pa.ChunkedArray, last: pa.ChunkedArray) -> str | None:
    """Return why `middle` cannot be the relation between `first` and `last`, or None if it can."""
    first_count, count, last_count = (pc.count_distinct(column).as_py() for column in (first, middle, last))
    if is_measurement_column(middle):
        return "it holds measurements"
    if len(middle) >= 20 and count > 0.9 * len(middle):
        return "its values hardly repeat"
    is_numbered = is_column_matching(middle, INTEGER_PATTERN)  # then it shares values with numbered entities by chance
    is_shared = not is_numbered and count > 1 and _compute_overlap(middle, first, last) > 0.5
    if is_shared and max(is_in(column, pc.unique(middle)).mean() for column in (first, last)) > 0.3:
        return "it shares its values with another column"
    if count >= max(5, min(2 * last_count, 10 * first_count)) and (is_numbered or not _compute_overlap(last, first)):
        return "it has far more distinct values than another column"
    return None
