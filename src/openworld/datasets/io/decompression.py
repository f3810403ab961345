"""Opens a user's file through its compression and archives, and turns bytes into text.

Archives are read in memory, so no member is ever written to disk.
"""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

lazy import chardet
lazy import pyarrow as pa

from openworld.errors import OpenWorldError
from openworld.utils.archives import iter_archive_members

# A file may expand to BASE_EXPANSION_BYTES plus MAX_COMPRESSION_RATIO times its size.
# Real graphs have compression ratios of 5 to 50.
BASE_EXPANSION_BYTES = 128 << 20
MAX_COMPRESSION_RATIO = 200
MAX_LAYERS = 5
MAX_MEMBERS = 10_000
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")

DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
    rb"\x04\x22\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "lz4"),
}
ARCHIVE_SUFFIX_PATTERN = r"(?i)(\.(gz|gzip|bgz|bz2|xz|zst|zstd|lz4|tgz|tbz2?|txz|tar|zip))+$"
# The libraries raise these on a corrupt, truncated or encrypted archive.
ARCHIVE_ERRORS = (
    OSError, EOFError, ValueError, RuntimeError, OverflowError,
    zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile,
)  # fmt: skip


@dataclass(frozen=True)
class InputFile:
    """Holds the decompressed content of a file or an archive member."""

    label: str  # for messages: the path, and the member's if the file is in an archive
    name: PurePosixPath  # without compression suffixes
    content: bytes
    encoding_override: str | None = None

    @property
    def suffix(self) -> str:
        """Return the lowercase suffix of `name`."""
        return self.name.suffix.lower()

    @cached_property
    def encoding(self) -> str | None:
        """Return the configured or detected text encoding, or None if detection fails."""
        if self.encoding_override:
            return self.encoding_override
        return chardet.detect(self.content, max_bytes=len(self.content) + 1, include_encodings=ENCODINGS)["encoding"]

    @cached_property
    def text(self) -> str:
        """Return the decoded text with LF line endings and no byte-order marks, even those of concatenated files."""
        try:
            text = self.content.decode(self.encoding or "utf-8")
        except UnicodeError:
            expected = self.encoding_override or "UTF-8, UTF-16 or Windows-1252"
            raise OpenWorldError(
                f"{self.label} is not text in {expected}. If it is text, save it as UTF-8, or set `encoding`."
            ) from None
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").removeprefix("\ufeff")


def read_text(path: Path) -> str:
    """Return the decoded text of the user's file at `path`."""
    return extract_single_file(path).text


def extract_single_file(path: Path) -> InputFile:
    """Return the decompressed file at `path`. Raise an error if it is an archive of several files."""
    first_file, *extra_files = extract_files(path)
    if extra_files:
        raise OpenWorldError(f"{path} contains {len(extra_files) + 1} files, expected one. Extract it.")
    return first_file


def extract_files(path: Path, encoding: str | None = None) -> list[InputFile]:
    """Return the decompressed file at `path`, or the members of an archive. `encoding` overrides detection."""
    if path.is_dir():
        raise OpenWorldError(f"{path} is a directory, not a file.")
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise OpenWorldError(f"File not found: {path}") from None
    except OSError as error:
        raise OpenWorldError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        files = list(
            _ArchiveExtractor(path, len(content), encoding).iter_files(str(path), path.name, content, MAX_LAYERS)
        )
    except ARCHIVE_ERRORS as error:
        raise OpenWorldError(f"{path} cannot be unpacked: {str(error).rstrip('.')}.") from None
    if not files:
        raise OpenWorldError(f"{path} is an archive with no files in it.")
    return files


def check_decompression_ratio(label: object, compressed_bytes: int, expanded_bytes: int) -> None:
    """Raise an error that names `label` if `expanded_bytes` exceeds the limit for `compressed_bytes`."""
    if expanded_bytes > BASE_EXPANSION_BYTES + MAX_COMPRESSION_RATIO * compressed_bytes:
        raise OpenWorldError(
            f"{label} expands to more than {BASE_EXPANSION_BYTES >> 20} MB plus {MAX_COMPRESSION_RATIO} times "
            "its size, which is the limit. If it really is a graph, extract it first."
        )


def is_office_document(archive: zipfile.ZipFile) -> bool:
    """Return whether the zip `archive` is a workbook or another office document."""
    return not {"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml"}.isdisjoint(archive.namelist())


@dataclass
class _ArchiveExtractor:
    path: Path
    size: int
    encoding: str | None
    expanded_bytes: int = 0
    member_count: int = 0

    def iter_files(self, label: str, name: str, content: bytes, remaining_layers: int) -> Iterator[InputFile]:
        if not remaining_layers:
            raise OpenWorldError(f"{self.path} has {MAX_LAYERS} or more layers of compression. Extract it first.")
        compressed = io.BytesIO(content)
        if opener := next(
            (decompressor for magic, decompressor in DECOMPRESSORS.items() if re.match(magic, content)), None
        ):
            yield from self.iter_files(label, name, self._read(opener(compressed), compressed), remaining_layers - 1)
        elif members := self._open_members(compressed):
            for member, member_content in members:
                if not any(part.startswith((".", "__MACOSX")) and part != ".." for part in PurePosixPath(member).parts):
                    yield from self.iter_files(f"{label}: {member}", member, member_content, remaining_layers - 1)
        else:
            yield InputFile(label, PurePosixPath(re.sub(ARCHIVE_SUFFIX_PATTERN, "", name)), content, self.encoding)

    def _open_members(self, compressed: io.BytesIO) -> Iterator[tuple[str, bytes]] | None:
        header = compressed.read(263)
        compressed.seek(0)
        if header.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            archive = zipfile.ZipFile(compressed)
            check_decompression_ratio(
                self.path,
                self.size,
                self.expanded_bytes + sum(member_info.file_size for member_info in archive.filelist),
            )
            return None if is_office_document(archive) else self._read_members(archive, compressed)
        is_tar = header[257:] in (b"ustar\0", b"ustar ") and b"\0" in header
        return self._read_members(tarfile.open(fileobj=compressed, mode="r:"), compressed) if is_tar else None

    def _read_members(
        self, archive: zipfile.ZipFile | tarfile.TarFile, compressed: io.BytesIO
    ) -> Iterator[tuple[str, bytes]]:
        with archive:
            for name, stream in iter_archive_members(archive):
                self.member_count += 1
                if self.member_count > MAX_MEMBERS:
                    raise OpenWorldError(
                        f"{self.path} contains more than {MAX_MEMBERS:,} files. Extract the graph's files."
                    )
                if stream:
                    yield name, self._read(stream, compressed)

    def _read(self, stream: IO[bytes], compressed: io.BytesIO) -> bytes:
        """Read `stream`, checking the ratio per chunk and in total, so that a decompression bomb fails early."""
        output = io.BytesIO()
        start = compressed.tell()
        while chunk := stream.read(1 << 20):
            self.expanded_bytes += output.write(chunk)
            check_decompression_ratio(self.path, compressed.tell() - start, output.tell())
            check_decompression_ratio(self.path, self.size, self.expanded_bytes)
        return output.getvalue()
