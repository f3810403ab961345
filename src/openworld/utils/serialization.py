"""Reads and atomically writes JSON and Parquet files that carry a format version."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from openworld.errors import OpenWorldError

FORMAT_VERSION = 4
MIN_FORMAT_VERSION = 2
METADATA_KEY = "openworld"

Record = dict[str, Any]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OpenWorldError(f"{path} cannot be written: {error.strerror or error}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def serialize_metadata(record: Mapping[str, Any]) -> str:
    """Return `record` as JSON, with the current format version."""
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1, ensure_ascii=False)


def _build_corrupt_file_error(path: Path) -> OpenWorldError:
    return OpenWorldError(f"{path} is damaged. Delete it and run the workflow again.")


def parse_versioned_metadata(text: str | bytes, path: Path) -> tuple[Record, int]:
    """Parse `text`, which was read from `path`, and return the record as stored with its format version."""
    try:
        record: Record = json.loads(text)
    except ValueError:
        raise _build_corrupt_file_error(path) from None
    if (version := record.pop("format_version", None)) not in range(MIN_FORMAT_VERSION, FORMAT_VERSION + 1):
        supported_versions = f"{MIN_FORMAT_VERSION} to {FORMAT_VERSION}"
        raise OpenWorldError(f"{path} has format version {version}; this release reads {supported_versions}.")
    return record, version


def parse_metadata(text: str | bytes, path: Path) -> Record:
    """Parse `text`, which was read from `path`, and return the record after checking its format version."""
    return parse_versioned_metadata(text, path)[0]


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    """Write `record` to `path` atomically, with the current format version."""
    write_text(path, serialize_metadata(record) + "\n")


def read_json(path: Path) -> Record:
    """Return the record in `path`, after checking its format version."""
    return parse_metadata(path.read_bytes(), path)


def write_table(path: Path, table: pa.Table, record: Record) -> None:
    """Write `table` to the Parquet file `path` atomically, with `record` as its metadata."""
    with write_atomically(path) as temporary_path:
        pq.write_table(table.replace_schema_metadata({METADATA_KEY: serialize_metadata(record)}), temporary_path)


def read_table_metadata(path: Path) -> Record:
    """Return the metadata record of the Parquet file `path`, after checking its format version."""
    try:
        metadata = pq.read_schema(path).metadata or {}
    except pa.ArrowInvalid:
        raise _build_corrupt_file_error(path) from None
    return parse_metadata(metadata.get(METADATA_KEY.encode(), "{}"), path)


def read_table(path: Path) -> tuple[pa.Table, Record]:
    """Return the table and the metadata record of the Parquet file `path`."""
    record = read_table_metadata(path)
    return pq.ParquetFile(path).read(), record


def iter_record_batches(path: Path) -> Iterator[pa.Table]:
    """Yield the Parquet file `path` as one table per batch, after checking its format version."""
    read_table_metadata(path)
    with pq.ParquetFile(path) as parquet_file:
        yield from map(pa.table, parquet_file.iter_batches())
