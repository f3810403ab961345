"""This module reads files of queries, and reports each error with its location."""

from collections.abc import Callable
from pathlib import Path

from openworld.errors import OpenWorldError
lazy from openworld.datasets.io.decompression import read_text
lazy from openworld.logic.parser import SPARQL_START


def read_queries(path: Path) -> dict[str, str]:
    """Return the queries in `path`, keyed by location.

    Each line is one query, unless the file is a single multi-line SPARQL query. Blank lines and lines that start with #
    are skipped.
    """
    text = read_text(path)
    lines = map(str.strip, text.split("\n"))
    queries = {
        f"{path}, line {line_number}": line
        for line_number, line in enumerate(lines, start=1)
        if line and not line.startswith("#")
    }
    if not queries:
        raise OpenWorldError(f"{path} contains no query.")
    if SPARQL_START.match(text) and "}" not in next(iter(queries.values())):
        return {str(path): text.strip()}
    return queries


def map_queries[Result](texts: dict[str, str], action: Callable[[str], Result]) -> list[Result]:
    """Apply `action` to each value of `texts`, and prefix any error message with that query's location key."""
    results = []
    for location, text in texts.items():
        try:
            results.append(action(text))
        except OpenWorldError as error:
            raise OpenWorldError(f"{location}: {error}" if location else str(error)) from None
    return results
