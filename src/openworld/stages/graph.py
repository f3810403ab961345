"""Converts a graph's source files to Parquet tables."""

import logging
from pathlib import Path

from openworld.datasets.loading import is_split, read_graph, split_graph
from openworld.datasets.settings import GraphSource, Split
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.utils.escaping import escape_control_characters
from openworld.utils.serialization import read_table_metadata

logger = logging.getLogger(__name__)


def build_graph(output: Path, source: str | GraphSource, split: Split | None = None) -> None:
    """Write the graph `source`, a catalogue name or the user's files, to `output`.

    `split` applies if the source has no splits, or if it holds out entities.
    """
    graph = _read_and_split(source, split or Split())
    graph.save(output)
    for keys in graph.notes["case_variants"]:
        logger.warning(
            "%s differ only in letter case, and are kept apart.", escape_control_characters(" and ".join(keys))
        )
    logger.info("%s entities, triples %s", graph.entity_count, graph.notes["triples"])


def build_named_graph(output: Path, graph: Path, source: GraphSource, split: Split | None = None) -> None:
    """Write the graph in the directory `graph` to `output`, with the names that `source` has now.

    The models depend on `graph` alone, so new names retrain nothing. `split` is as for `build_graph`.
    """
    named_graph = _read_and_split(source, split or Split())
    if named_graph.fingerprint != read_table_metadata(graph / "triples.parquet")["fingerprint"]:
        raise OpenWorldError(
            "The new names change which relations `symmetric` or `split.relations` selects. "
            "Give those relations by their keys, or run again with `--forcerun graph`."
        )
    named_graph.save(output)


def _read_and_split(source: str | GraphSource, split: Split) -> KnowledgeGraph:
    graph = read_graph(source)
    return split_graph(graph, **split.model_dump()) if split.entities or not is_split(graph) else graph
