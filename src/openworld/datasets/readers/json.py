"""Reads JSON and JSON Lines: rows as lists or objects, alone or with the nodes that they join."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from openworld.datasets.io.decompression import InputFile
from openworld.datasets.io.format_detection import MAX_DEPTH
from openworld.datasets.tabular.headers import is_edge_header
from openworld.datasets.tabular.node_table import NODE_COLUMN_ALIASES
from openworld.datasets.tabular.text_table import (
    MAX_COLUMNS,
    TextTable,
    build_table_with_header,
    check_table_size,
    normalize_column_name,
)
from openworld.errors import OpenWorldError

EDGE_KEYS = ("edges", "links", "triples", "relationships", "relations", "facts", "bindings", "rows", "records", "data")
NODE_KEYS = ("nodes", "vertices", "entities")
WRAPPER_KEYS = ("graph", "elements", "results")
# The fields of an object under one of these keys become columns without a prefix.
INLINED_KEYS = ("data", "properties", "attributes", "metadata")


class Tables(NamedTuple):
    """Holds a file's main table and its optional node table."""

    main: TextTable
    nodes: TextTable | None = None
    undirected: bool = False
    skipped_counts: dict[str, int] | None = None


def check_json_depth(file: InputFile) -> None:
    """Raise an error if the JSON in `file` nests deeper than `MAX_DEPTH`."""
    unquoted = re.sub(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?', "", file.text).encode()
    brackets = np.frombuffer(unquoted.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
    if brackets.size and np.cumsum(np.where(brackets & 2, 1, -1), dtype=np.int64).max() > MAX_DEPTH:
        raise OpenWorldError(f"{file.label} nests more than {MAX_DEPTH} levels deep, which is the limit.")


def read_json(file: InputFile) -> Tables:
    """Parse the JSON or JSON Lines in `file` into tables."""
    check_json_depth(file)
    values = _iter_json_values(file)
    first_value = next(values)
    if (second_value := next(values, None)) is not None:
        return _parse_rows(file.label, itertools.chain([first_value, second_value], values))
    return _parse_document(file.label, first_value)


def _iter_json_values(file: InputFile) -> Iterator[Any]:
    """Yield one value for JSON, or one per line for JSON Lines. Numbers are kept as strings."""

    def build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise OpenWorldError(f"{file.label} has an object with a duplicate key, so a value would be lost.")
        return mapping

    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=build_unique_dict, strict=False)
    non_whitespace, offset = re.compile(r"\S"), 0
    while match := non_whitespace.search(file.text, offset):
        try:
            value, offset = decoder.raw_decode(file.text, match.start())
        except json.JSONDecodeError as error:
            raise OpenWorldError(f"{file.label}, line {error.lineno}: this is not valid JSON. {error.msg}.") from None
        yield [] if value is None else value


def _parse_document(label: str, document: Any) -> Tables:
    if isinstance(document, list):
        is_one_row = bool(document) and not any(isinstance(element, list | dict) for element in document)
        return _parse_rows(label, [document] if is_one_row else document)
    fields = {key.casefold(): value for key, value in document.items()}
    graphs = fields.get("graphs")
    if isinstance(graphs, list) and graphs and all(isinstance(graph, dict) for graph in graphs):  # OBO Graphs
        return _parse_document(label, {key: _concatenate_graph_items(graphs, key) for key in ("nodes", "edges")})
    column_names, rows = fields.get("columns"), fields.get("data")  # as pandas writes them
    if (
        isinstance(column_names, list)
        and isinstance(rows, list)
        and all(isinstance(row, list) and len(row) == len(column_names) for row in rows)
    ):
        return _parse_rows(label, (dict(zip(map(str, column_names), row, strict=True)) for row in rows))
    if edge_keys := [key for key in EDGE_KEYS if isinstance(fields.get(key), list) and fields[key]]:
        nodes = next((fields[key] for key in NODE_KEYS if fields.get(key)), None)
        skipped_counts = {
            f"items under {key!r}": len(value)
            for key, value in fields.items()
            if isinstance(value, list) and key not in (edge_keys[0], *NODE_KEYS)
        }
        edges = _parse_rows(label, fields[edge_keys[0]]).main
        return Tables(edges, _build_node_table(label, nodes), fields.get("directed") is False, skipped_counts)
    for key in (*WRAPPER_KEYS, *NODE_KEYS):
        if isinstance(fields.get(key), list | dict) and fields[key]:
            return _parse_document(label, fields[key])
    return _parse_mapping(label, document)


def _concatenate_graph_items(graphs: list[dict[str, Any]], key: str) -> list[Any]:
    return [item for graph in graphs if isinstance(graph.get(key), list) for item in graph[key]]


def _parse_mapping(label: str, document: dict[str, Any]) -> Tables:
    """Parse `document` as columns by name (as pandas writes them), as names by key, or as a single row."""
    if _is_adjacency_list(document):
        raise OpenWorldError(f"{label}: this is an adjacency list. Give each edge a list or an object of its own.")
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdecimal() for key in values[0]) or any(value.keys() != values[0].keys() for value in values):
            return Tables(build_record_table(label, _iter_keyed_records(document)))
        values = [[value[key] for key in values[0]] for value in values]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return _parse_rows(label, (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)))
    if any(key.casefold() in ("subject", "head", "source", "id") for key in document):
        return _parse_rows(label, [document])
    return Tables(build_record_table(label, _iter_keyed_records(document)))


def _is_adjacency_list(document: dict[str, Any]) -> bool:
    """Return whether most keys of `document` are listed under other keys."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    listed = {item for key, items in lists.items() for item in items if isinstance(item, str) and item != key}
    return 2 * len(listed & lists.keys()) > len(document) and not is_edge_header(list(document)[:MAX_COLUMNS])


def _iter_keyed_records(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in document.items():
        yield {**value, "id": key} if isinstance(value, dict) else {"id": key, "name": value}


def _build_node_table(label: str, nodes: Any) -> TextTable | None:
    rows = list(_iter_keyed_records(nodes)) if isinstance(nodes, dict) else nodes if isinstance(nodes, list) else []
    if not rows or not all(row and isinstance(row, dict) for row in rows):
        return None
    if "name" in rows[0] and not any(
        normalize_column_name(column_name) in NODE_COLUMN_ALIASES["key"] for column_name in rows[0]
    ):
        rows = [row | {"id": str(index)} for index, row in enumerate(rows)]  # D3's links refer to a node by its index
    return build_record_table(label, rows)


def _parse_rows(label: str, rows: Iterable[Any]) -> Tables:
    """Separate `rows` into edges and nodes, which Neo4j and Cytoscape write into one list."""
    nodes: list[dict[str, Any]] = []

    def iter_edges() -> Iterator[Any]:
        for row in rows:
            if isinstance(row, dict) and "start" in row and row.get("type") == "relationship":
                del row["type"]
            elif isinstance(row, dict) and row.get("type") == "node" and "labels" in row:
                nodes.append({key: value for key, value in row.items() if key != "type"})
                continue
            elif isinstance(row, dict) and row.get("group") == "nodes":
                nodes.append(row)
                continue
            yield row

    return Tables(build_record_table(label, iter_edges()), _build_node_table(label, nodes))


def build_record_table(label: str, rows: Iterable[Any], unit: str = "record") -> TextTable:
    """Build a table called `label` from `rows` that are all lists or all objects.

    A nested object gives columns such as `start.id`. `unit` is the noun for a row in messages.
    """
    row_indices: dict[str, list[int]] = defaultdict(list)
    cells: dict[str, list[str]] = defaultdict(list)
    nested_columns: set[str] = set()
    row_count, row_type, width = 0, None, 0
    for row_count, row in enumerate(rows, start=1):
        row_type = row_type or (dict if isinstance(row, dict) else list)
        if isinstance(row, list | tuple) and row_type is list and len(row) == (width := width or len(row)):
            row = dict(zip(map(str, range(width)), row, strict=True))
        elif not isinstance(row, dict) or row_type is list:
            raise OpenWorldError(
                f"{label}, {unit} {row_count}: expected a list or an object, of the same form as the other rows."
            )
        for column_name, value in _flatten_record(row, "", nested_columns).items():
            row_indices[column_name].append(row_count - 1)
            cells[column_name].append(value)
        if len(cells) > MAX_COLUMNS:
            break
    check_table_size(label, len(cells), row_count, sum(map(len, cells.values())))
    columns = {}
    for column_name, values in cells.items():
        value_indices = np.full(row_count, len(values))
        value_indices[row_indices[column_name]] = np.arange(len(values))
        try:
            column_name.encode()
            columns[column_name] = pa.chunked_array([[*values, ""]], pa.string()).take(value_indices)
        except UnicodeEncodeError:
            raise OpenWorldError(f"{label} contains an unpaired Unicode surrogate in column {column_name!r}.") from None
    table = build_table_with_header(label, columns, unit, list(nested_columns))
    if row_type is dict:
        return table
    if len(table) < 2:
        raise OpenWorldError(f"{label} contains no rows.")
    return replace(table.drop_first_row(), has_header=False)


def _flatten_record(row: dict[Any, Any], prefix: str, nested_columns: set[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for key, value in row.items():
        column_name = f"{prefix}{key}"
        if isinstance(value, dict) and "value" in value and "type" in value:  # a term in SPARQL's results
            value = value["value"]
        if isinstance(value, str):
            cells[column_name] = value
        elif isinstance(value, dict):
            cells = _flatten_record(value, prefix if key in INLINED_KEYS else f"{column_name}.", nested_columns) | cells
        elif isinstance(value, list):
            nested_columns.add(column_name)
            cells[column_name] = "|".join(
                str(element.get("val", "")) if isinstance(element, dict) else str(element) for element in value
            )
        else:
            cells[column_name] = "" if value is None or value != value else str(value)
    return cells
