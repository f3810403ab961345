"""Computes digests of values, files and source trees."""

import hashlib
import json
from functools import cache
from pathlib import Path


def compute_fingerprint(*parts: object) -> str:
    """Return a digest of the JSON-serializable `parts` that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return a digest of the content of `path`.

    Timestamps are unreliable: an older file may be moved to `path`, or the same file copied again.
    """
    stat_result = path.stat()
    return _hash_file_cached(path.resolve(), stat_result.st_ctime_ns, stat_result.st_size)


@cache
def _hash_file_cached(path: Path, ctime_ns: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """Return an independent random seed for each combination of `parts`."""
    return int(compute_fingerprint(*parts), 16) >> 1


@cache
def hash_source_tree(directory: Path) -> str:
    """Return a digest of the modules and bundled weights under `directory`, computed once per process."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix in (".py", ".safetensors"))
    return compute_fingerprint([hash_file(path) for path in paths])
