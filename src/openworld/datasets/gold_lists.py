"""Reads a list of entities: one on each line, all in one row, or in any column of a table."""

import logging
from collections import defaultdict
from pathlib import Path

from openworld.datasets.io.decompression import InputFile, extract_single_file
from openworld.datasets.io.format_detection import Format, detect_format
from openworld.datasets.readers.dialects import SEPARATORS, split_line_leniently
from openworld.datasets.readers.dispatch import read_tables
from openworld.datasets.readers.excel import read_sheets
from openworld.datasets.settings import ReadOptions
from openworld.datasets.tabular.node_table import has_node_columns
from openworld.errors import OpenWorldError
from openworld.graph.name_index import NameIndex
from openworld.graph.names import NAMESPACE_SEPARATOR

logger = logging.getLogger(__name__)
Matches = dict[str, list[int]]


def read_gold_list(path: Path, entities: NameIndex) -> tuple[list[int], list[str]]:
    """Return the rows of `entities` that the best-matching column in `path` names, and its unmatched cells.

    A cell is a key, a name, or the part of a key after its `::`, as DrugBank's ids are in DRKG.
    """
    rows_by_suffix = defaultdict(list)
    for row, key in enumerate(entities.keys):
        rows_by_suffix[key.partition(NAMESPACE_SEPARATOR)[2]].append(row)

    def match_cells(cells: list[str]) -> Matches:
        return {cell: entities.find_exact_matches(cell) or rows_by_suffix.get(cell, []) for cell in filter(None, cells)}

    # Row numbers match keys such as `Gene::1` by coincidence, so such matches get a low weight.
    def score_matches(matches: Matches) -> float:
        return sum(
            0.01 if cell.isdecimal() and not entities.find_exact_matches(cell) else 1
            for cell, rows in matches.items()
            if rows
        )

    candidates = list(map(match_cells, _list_candidate_columns(extract_single_file(path), entities)))
    best_matches = max(candidates, key=score_matches, default={})
    if not score_matches(best_matches):
        raise OpenWorldError(f"{path} names no entity of the graph, whose keys look like {entities.keys[0]!r}.")
    rows = {row for cell_rows in best_matches.values() for row in cell_rows}
    unselected_cells = (
        cell for matches in candidates for cell, cell_rows in matches.items() if not rows.issuperset(cell_rows)
    )
    if ignored_names := list(dict.fromkeys(cell for cell in unselected_cells if not cell.isdecimal())):
        logger.warning(
            "%s: only one column is read, so %s other names such as %r are ignored. "
            "To use them, put one name on each line.",
            path, len(ignored_names), ignored_names[0],
        )  # fmt: skip
    return sorted(rows), [cell for cell, cell_rows in best_matches.items() if not cell_rows]


def _list_candidate_columns(file: InputFile, entities: NameIndex) -> list[list[str]]:
    """Return each list of cells in `file` that could be the gold list."""
    file_format = detect_format(file)
    if file_format not in (Format.TEXT, Format.XLSX):
        table = read_tables(file, file_format, ReadOptions(), has_node_columns).main
        return [table.get_row(0)] if len(table) == 1 else [column.to_pylist() for column in table.columns]
    text = file.text if file_format == Format.TEXT else next(iter(read_sheets(file).values()))
    # Whole lines come first, since a name may hold a comma or a space.
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    candidates = [lines]
    for separator in SEPARATORS:
        rows = [
            [line] if entities.find_exact_matches(line) else split_line_leniently(line, separator) for line in lines
        ]
        columns = [[row[index] for row in rows if index < len(row)] for index in range(min(max(map(len, rows)), 100))]
        widths = {len(row) for row in rows if any(map(entities.find_exact_matches, row))}
        # Names on a single line, or on lines with different cell counts, form a list rather than a table.
        is_list = len(widths) > 1 or sum(any(map(entities.find_exact_matches, row)) for row in rows) == 1
        if (is_list and not separator.isspace()) or len(rows) == 1:
            candidates.append([cell for row in rows for cell in row])
        if separator.strip(" ") or len(widths) == 1:
            candidates += columns
    return candidates
