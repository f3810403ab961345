"""Caches the tables that a method derives from all edges of a graph, beside the method's weights."""

from contextlib import suppress
from pathlib import Path

from openworld.artifacts.layout import TABLES_FILE
from openworld.artifacts.records import ModelRecord
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.methods.base import Method
from openworld.training.weights import load_tensors, save_tensors
from openworld.utils.hashing import compute_fingerprint, hash_source_tree
from openworld.utils.paths import PACKAGE_DIRECTORY

ALL_SPLITS = (TRAIN, VALID, TEST)


def _compute_cache_key(record: ModelRecord) -> str:
    code_digests = [hash_source_tree(PACKAGE_DIRECTORY / package) for package in ("predictors", "methods")]
    return compute_fingerprint(record["fingerprint"], record.get("refit"), code_digests)


def save_tables(directory: Path, model: Method, record: ModelRecord) -> None:
    """Compute the tables of `model`, which is bound to `ALL_SPLITS`, and write them to `directory`."""
    save_tensors(directory / TABLES_FILE, model.export_tables(), {"fingerprint": _compute_cache_key(record)})


def attach_cached_tables(directory: Path, model: Method, record: ModelRecord) -> None:
    """Give `model` the tables cached in `directory`. On a miss, compute them, and cache them if it is writable."""
    with suppress(OpenWorldError, OSError):
        tables, metadata = load_tensors(directory / TABLES_FILE)
        if metadata["fingerprint"] == _compute_cache_key(record):
            model.load_tables(tables)
            return
    if tables := model.export_tables():
        with suppress(OpenWorldError, OSError):
            save_tensors(directory / TABLES_FILE, tables, {"fingerprint": _compute_cache_key(record)})
