"""Iterates over zip and tar archives through one interface."""

import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO


def iter_archive_members(archive: zipfile.ZipFile | tarfile.TarFile) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield the name and content stream of each member of `archive`. Only regular files have a stream."""
    if isinstance(archive, zipfile.ZipFile):
        for zip_member in archive.filelist:
            yield zip_member.filename, None if zip_member.is_dir() else archive.open(zip_member)
    else:
        for tar_member in archive:
            yield tar_member.name, archive.extractfile(tar_member) if tar_member.isfile() else None
