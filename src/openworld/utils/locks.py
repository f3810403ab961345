"""Provides an exclusive lock between processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on `path`, and hold it until the block or the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock_file:
        with suppress(OSError):  # some cluster file systems do not support locks
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield
