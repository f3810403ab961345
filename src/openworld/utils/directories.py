"""Replaces a directory by renaming, so that no reader sees it partially written."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def swap_directory(staged: Path, target: Path, backup: Path) -> None:
    """Replace `target` with `staged`, or delete `target` if `staged` does not exist.

    The previous `target` is at `backup` between the two renames, and stays there if the process is killed.
    """
    if target.exists():
        target.rename(backup)
    if staged.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(target)
    shutil.rmtree(backup, ignore_errors=True)


@contextmanager
def create_staging_directory(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path for the caller to create, which is renamed to `target` only if the block succeeds.

    Without `overwrite`, a `target` that is a non-empty directory raises `OSError`.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary_directory:
        staged = Path(temporary_directory, "staged")
        yield staged
        if overwrite:
            swap_directory(staged, target, Path(temporary_directory, "backup"))
        else:
            staged.replace(target)
