"""Counts, for each relation, the test edges that a stored method ranked in its top ten."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from openworld.artifacts.layout import get_queries_path
from openworld.artifacts.records import read_model_record
from openworld.utils.serialization import read_json, read_table_metadata, write_json

TOP_K = 10
HIT_COUNTS_FILE = "trust.json"  # in an export, which holds no ranks

HitCounts = tuple[int, int]  # held-out edges ranked in the top ten, and all held-out edges


def load_test_hit_counts(directory: Path) -> dict[str, HitCounts] | None:
    """Return the hit counts on the 1p test queries by relation id, or None if there are no current ranks.

    `directory` is the method's `<dataset>/<method>/seed<k>`.
    """
    if (directory / HIT_COUNTS_FILE).exists():
        hit_counts: dict[str, HitCounts] = read_json(directory / HIT_COUNTS_FILE)["by_relation"]
        return hit_counts
    ranks_file, queries_path = directory / "ranks.parquet", get_queries_path(directory.parents[1], "test")
    if not ranks_file.exists() or not queries_path.exists():
        return None
    if read_table_metadata(ranks_file)["model"] != read_model_record(directory)["fingerprint"]:
        return None
    query_table = pq.ParquetFile(queries_path).read(["shape", "relations"])
    is_link = pc.equal(query_table["shape"], "1p").to_numpy()
    if not is_link.any():
        return None
    ranks = pq.ParquetFile(ranks_file).read()
    ranks = ranks.filter(pc.and_(pc.equal(ranks["split"], "test"), pc.equal(ranks["kind"], "hard")))
    rows, above, tied = (ranks[column].to_numpy() for column in ("query", "above", "tied"))
    relations = pc.list_element(query_table["relations"], 0).to_numpy()[rows][is_link[rows]]
    # The expectation over the orders of ties, as in the benchmark.
    hits = np.bincount(relations, ((TOP_K - above) / (tied + 1)).clip(0, 1)[is_link[rows]])
    return {
        str(relation): (round(hits[relation]), edge_count)
        for relation, edge_count in enumerate(np.bincount(relations).tolist())
        if edge_count
    }


def save_test_hit_counts(directory: Path, target: Path) -> None:
    """Write the hit counts of the method in `directory` to its export in `target`."""
    if (hit_counts := load_test_hit_counts(directory)) is not None:
        write_json(target / HIT_COUNTS_FILE, {"by_relation": hit_counts})
