"""Samples or imports the queries of one split."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from openworld.datasets.catalogue import fetch_entry_file, find_catalogue_entry
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.queries.sampling import require_nonempty, sample_queries
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.serialization import Record, read_table, write_table


def write_queries(
    output: Path,
    graph: Path,
    split: str,
    shapes: list[tuple[str, str]],
    *,
    counts: int | dict[str, int] | None = None,
    count_factor: int = 1,
    seed: int = 0,
    max_hard: int = 100,
    max_answers: int = 200,
    max_links: int | None = None,
    protocol: str = "betae",
    whole_folder: bool = False,
    for_training: bool = False,
    is_part: bool = False,
    parts: Sequence[Path] = (),
    betae: Path | None = None,
    catalogue_name: str | None = None,
) -> None:
    """Write the queries of one split to `<split>.parquet`.

    Arguments that are not listed here are passed to `sample_queries` under the same name.

    Args:
        output: The job's directory.
        graph: The graph's directory.
        shapes: The name and formula text of each shape.
        for_training: Whether to sample from the training graph of an inductive data set.
        is_part: Whether this is a per-shape job, whose result may be empty.
        parts: The directories of per-shape jobs. If there are any, their files are merged instead.
        catalogue_name: The graph's catalogue entry. If it has a BetaE directory, that replaces `betae`.
    """
    knowledge_graph, file_name = KnowledgeGraph.load(graph), f"{split}.parquet"
    if parts:
        tables, part_metadata = zip(*(read_table(part / file_name) for part in parts), strict=True)
        merged_metadata = {
            key: {**metadata[key] for metadata in part_metadata}
            for key in ("counts", "digests", "shortfalls", "classes")
        }
        require_nonempty(split, merged_metadata["counts"])
        _save(output / file_name, pa.concat_tables(tables), {**merged_metadata, "imported": []}, knowledge_graph)
        return
    if catalogue_name and "betae" in (entry := find_catalogue_entry(catalogue_name) or {}):
        betae = fetch_entry_file(entry, entry["betae"])
    query_sets = sample_queries(
        knowledge_graph.training_graph if for_training else knowledge_graph,
        split,
        dict(shapes),
        counts,
        count_factor=count_factor,
        seed=seed,
        max_hard=max_hard,
        max_answers=max_answers,
        max_links=max_links,
        protocol=protocol,
        betae=betae,
        whole_folder=whole_folder,
        may_be_empty=is_part,
    )
    record = {
        "counts": {queries.shape: len(queries) for queries in query_sets},
        "digests": {queries.shape: queries.compute_digest() for queries in query_sets},
        "imported": query_sets.imported,
        "shortfalls": query_sets.shortfalls,
        "classes": query_sets.classes,
    }
    _save(output / file_name, pa.concat_tables(queries.to_arrow() for queries in query_sets), record, knowledge_graph)


def _save(path: Path, table: pa.Table, record: Record, graph: KnowledgeGraph) -> None:
    write_table(
        path, table, {"fingerprint": compute_fingerprint(graph.fingerprint, [*record["digests"].values()]), **record}
    )
