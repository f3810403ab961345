"""Defines a bundle, which is one .tar.gz archive, and writes and opens it. docs/guides/reruns.md describes it."""

import hashlib
import json
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypedDict

from pydantic import TypeAdapter, ValidationError

from openworld.artifacts.loading import Dataset, Results
from openworld.errors import OpenWorldError
from openworld.utils.serialization import Record, read_json, serialize_metadata, write_atomically

ROOT_DIRECTORY = "bundle"
MANIFEST_FILE = "bundle.json"
INPUTS_DIRECTORY = "inputs"  # the user's data files and plugins
MAX_MEMBER_COUNT = 200_000
MAX_BYTES = 100 * 10**9
MAX_EXPANSION = 200  # of the extracted bytes over the archive's, beyond `MIN_CHECKED_BYTES`
MIN_CHECKED_BYTES = 10**8


class BundleManifest(TypedDict):
    """This record is the content of bundle.json."""

    name: str
    config: Record  # as the user wrote it, after merging the overlays
    datasets: list[str]
    catalogue: dict[str, Record]  # the entry of each catalogue data set, with the digests of its files
    source_digest: str  # of the openworld package
    libraries: dict[str, str]  # the version of each dependency when the bundle was written
    hardware: list[str]
    files: dict[str, str]  # the SHA-256 of every other file


@dataclass(frozen=True)
class Bundle:
    """This class gives access to a bundle that has been extracted to `directory`."""

    directory: Path
    manifest: BundleManifest

    def read_results(self) -> Results:
        """Return the bundled results."""
        config = self.manifest["config"]
        directories = (self.directory / "results" / name for name in self.manifest["datasets"])
        return Results(self.manifest["name"], config, [Dataset.read(directory, config) for directory in directories])


def get_config_name(dataset: str) -> str:
    """Return the path in a bundle of the pinned config of `dataset`. Sweeps have other winners on other data sets."""
    return f"configs/{dataset}.yaml"


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of the file `path`, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_bundle(output: Path, manifest: BundleManifest, files: dict[str, Path], texts: dict[str, str]) -> None:
    """Write the archive `output` with `files` and `texts`, each keyed by its path in the bundle, and `manifest`."""

    def reset_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", mode=0o644, deep=False)

    with tempfile.TemporaryDirectory() as directory, write_atomically(output) as temporary_path:
        files = dict(files)
        for index, (name, text) in enumerate(texts.items()):
            (path := Path(directory, str(index))).write_text(text, "utf-8")
            files[name] = path
        manifest = manifest | {"files": {name: compute_sha256(path) for name, path in sorted(files.items())}}
        (manifest_path := Path(directory, MANIFEST_FILE)).write_text(serialize_metadata(manifest), "utf-8")
        with tarfile.open(temporary_path, "w:gz", compresslevel=6, dereference=True) as archive:
            for name, path in [(MANIFEST_FILE, manifest_path), *sorted(files.items())]:
                archive.add(path, f"{ROOT_DIRECTORY}/{name}", filter=reset_owner)


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    """Extract the bundle `path` to a temporary directory, check each file against its digest, and yield it."""
    with tempfile.TemporaryDirectory(prefix="openworld-") as directory:
        try:
            with tarfile.open(path, "r:gz") as archive:
                archive.extractall(directory, _iter_checked_members(archive, path), filter="data")
            root = Path(directory, ROOT_DIRECTORY)
            manifest = TypeAdapter(BundleManifest).validate_python(read_json(root / MANIFEST_FILE))
        except (tarfile.TarError, EOFError, zlib.error, json.JSONDecodeError, ValidationError) as error:
            raise OpenWorldError(f"{path} is not an intact bundle: {str(error).partition('\n')[0]}.") from None
        except FileNotFoundError:
            reason = f"it has no {MANIFEST_FILE}" if path.exists() else "there is no such file"
            raise OpenWorldError(f"{path} is not a bundle: {reason}.") from None
        _check_digests(path, root, manifest)
        yield Bundle(root, manifest)


def _iter_checked_members(archive: tarfile.TarFile, path: Path) -> Iterator[tarfile.TarInfo]:
    """Yield the regular files of `archive`, and raise for a link, a path outside its root, or an excessive size."""
    byte_limit, byte_count = min(MAX_BYTES, max(MIN_CHECKED_BYTES, MAX_EXPANSION * path.stat().st_size)), 0
    for index, member in enumerate(archive):
        if index >= MAX_MEMBER_COUNT or (byte_count := byte_count + member.size) > byte_limit:
            raise OpenWorldError(f"{path} exceeds the limit of {MAX_MEMBER_COUNT:,} files or {byte_limit:,} bytes.")
        if member.isdir():
            continue
        parts = PurePosixPath(member.name).parts
        if not member.isfile() or parts[:1] != (ROOT_DIRECTORY,) or ".." in parts:
            raise OpenWorldError(f"{path} is not a bundle: {member.name!r} is not a regular file in {ROOT_DIRECTORY}/.")
        yield member


def _check_digests(path: Path, root: Path, manifest: BundleManifest) -> None:
    files = (file for file in root.rglob("*") if file.is_file() and file != root / MANIFEST_FILE)
    digests = {file.relative_to(root).as_posix(): compute_sha256(file) for file in files}
    for name in sorted(digests.keys() | manifest["files"].keys()):
        if digests.get(name) != manifest["files"].get(name):
            raise OpenWorldError(f"{path}: {name!r} has been changed, added or removed since the bundle was written.")
    for name in (name for name in manifest["datasets"] if get_config_name(name) not in digests):
        raise OpenWorldError(f"{path} lacks the config of the data set {name!r}.")
