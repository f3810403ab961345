"""Reads pandas DataFrames and Arrow tables."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from openworld.datasets.tabular.text_table import TextTable, build_table_with_header
from openworld.errors import OpenWorldError


def convert_dataframe(label: str, frame: Any) -> TextTable:
    """Convert the pandas DataFrame `frame` to a text table called `label`. A named index becomes a column."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except pa.ArrowException:  # a column that mixes numbers and strings
            columns.append(pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True))
    return convert_arrow_table(label, pa.table(columns, names=list(map(str, frame.columns))))


def convert_arrow_table(label: str, table: pa.Table) -> TextTable:
    """Convert the Arrow `table` to a text table called `label`."""
    columns, nested_columns = {}, []
    for column_name, column in zip(table.column_names, table.columns, strict=True):
        if column_name in columns:
            raise OpenWorldError(f"{label} has two columns named {column_name!r}.")
        if column_name.startswith("__index_level_"):
            continue
        try:
            columns[column_name] = column.cast(pa.string())
        except pa.ArrowException:
            nested_columns.append(column_name)
            columns[column_name] = _join_list_cells(column)
    return build_table_with_header(label, columns, nested_columns=nested_columns)


def _join_list_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join each list of strings, such as synonyms, with `|`. Other nested types become empty cells."""
    try:
        return pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    except pa.ArrowException:
        return pa.chunked_array([pa.repeat("", len(column))])
