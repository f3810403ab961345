"""This module defines `openworld check`, which reports how graph files were parsed."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pyarrow.compute as pc
lazy import yaml

from openworld.errors import OpenWorldError, ReadOptionError
from openworld.utils.escaping import escape_control_characters
from openworld.utils.serialization import Record
lazy from openworld.datasets.loading import read_facts
lazy from openworld.graph.construction import find_case_variants
lazy from openworld.graph.knowledge_graph import KnowledgeGraph

MAX_LISTED_ITEMS = 12
ReadSettings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SETTING", help="How to read the graph, as in the config: 'columns: [1, 3, 2]'."),
]


def check(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    columns: Annotated[str | None, typer.Option(help="Head, relation and tail, by name or position: 1,3,2")] = None,
    header: Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")] = None,
    names: Annotated[list[Path] | None, typer.Option(help="A file of display names and types.")] = None,
    settings: ReadSettings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Read a graph's files and print how they were parsed."""
    selected_columns = [part.strip() for part in columns.split(",")] if columns else None
    if selected_columns and len(selected_columns) not in (2, 3):
        raise OpenWorldError(
            f"--columns takes three names or positions, such as 1,3,2, or two for a single relation; got {columns!r}."
        )
    overrides = {
        key: value
        for key, value in {"columns": selected_columns, "header": header, "names": names}.items()
        if value is not None
    }
    with parse_read_options(settings or []) as options:
        summary = describe_graph(read_facts(files, **options | overrides))
    if as_json:
        print(json.dumps(summary))
        return
    for key, value in summary.items():
        heading = key.replace("_", " ").capitalize()
        if isinstance(value, int):
            print(f"{heading}: {value:,}")
        elif value and isinstance(value, list):
            print(f"{heading}:", *map(_format_value, value), sep="\n  ")
        elif value:
            print(f"{heading}: {_format_value(value)}")


def _format_value(value: object) -> str:
    return escape_control_characters(json.dumps(value, ensure_ascii=False))


@contextmanager
def parse_read_options(settings: Sequence[str], flag: str = "--set") -> Iterator[Record]:
    """Yield the read options parsed from `settings`, the values of the command-line option `flag`.

    A `ReadOptionError` raised in the block is extended with the `flag` argument that resolves it.
    """
    options: Record = {}
    for setting in settings:
        try:
            options |= yaml.safe_load(re.sub(r"^(\w+)[:=]\s*", r"\1: ", setting))
        except yaml.YAMLError, TypeError, ValueError:
            raise OpenWorldError(f"{flag} takes a setting such as 'header: true', not {setting!r}.") from None
    try:
        yield {str(key): value for key, value in options.items()}
    except ReadOptionError as error:
        argument = shlex.quote(f"{error.option}: {error.value}")
        raise OpenWorldError(f"{error}\nOn the command line, that is {flag} {argument}") from None


def describe_graph(graph: KnowledgeGraph) -> Record:
    """Return the summary of `graph` and its read report that `openworld check` prints."""
    notes, report = graph.notes, graph.read_report
    first_file, *other_files = report.files
    type_counts = Counter(filter(None, graph.entities["type"].to_pylist()))
    relation_keys = graph.relations["key"].to_pylist()
    edge_counts = np.bincount(graph.triples[:, 1] // 2, minlength=len(relation_keys))
    relation_sizes = Counter(dict(zip(relation_keys, edge_counts.tolist(), strict=True)))

    def collect_unique_values(key: str) -> list[str]:
        return list(dict.fromkeys(value for file in report.files for value in file[key]))

    return {
        "layout": first_file["layout"],
        "columns": dict(zip(("head", "relation", "tail"), first_file["columns"], strict=True)),
        "entities": graph.entity_count,
        "relations": len(relation_keys),
        "triples": len(graph.triples),
        "duplicates": notes["duplicates"],
        "mirrored_pairs": notes["mirrored_pairs"],
        "named_entities": pc.sum(pc.not_equal(graph.entities["name"], graph.entities["key"]), min_count=0).as_py(),
        "entities_without_edges": graph.isolated_entities.num_rows,
        "false_edges": graph.false_edges.num_rows,
        "commonest_types": dict(type_counts.most_common(MAX_LISTED_ITEMS)),
        "commonest_relations": dict(relation_sizes.most_common(MAX_LISTED_ITEMS)),
        "commonest_attributes": dict(Counter(graph.attributes["attribute"].to_pylist()).most_common(MAX_LISTED_ITEMS)),
        "symmetric_relations": graph.relations["key"].filter(graph.relations["symmetric"]).to_pylist(),
        "format": first_file["format"],
        "encoding": next(filter(None, (file["encoding"] for file in report.files)), None),
        "files": [file["file"] for file in report.files] if other_files else [],
        "files_not_read": report.unread_files,
        "other_columns": collect_unique_values("other_columns"),
        "set_aside": report.skipped_counts,
        "remarks": report.remarks,
        "lines_passed_over": collect_unique_values("lines_passed_over"),
        "differing_only_in_case": find_case_variants(graph),
        "first_triples": first_file["first_triples"],
    }
