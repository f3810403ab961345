"""Reads the Git commits to record with a result, and finds the files that those commits do not contain."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from openworld.artifacts.records import Commit
from openworld.utils.paths import PACKAGE_DIRECTORY, PROJECT_DIRECTORY


def _run_git(directory: Path, *arguments: str) -> str:
    """Return the output of `git arguments` in `directory`, or an empty string if it fails or Git is not installed."""
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    return "" if process.returncode else process.stdout.decode(errors="backslashreplace").removesuffix("\n")


def _get_repository_directories() -> dict[str, Path]:
    """Return a directory in each repository that may hold a result's sources: openworld's checkout and the project."""
    return ({"openworld": PROJECT_DIRECTORY} if (PROJECT_DIRECTORY / ".git").exists() else {}) | {"project": Path.cwd()}


def _read_commit(directory: Path) -> Commit | None:
    """Return the HEAD commit of `directory`, or None outside a repository or before its first commit."""
    if not (commit_id := _run_git(directory, "rev-parse", "--verify", "HEAD")):
        return None
    status = _run_git(directory, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    changed_files = [entry[len("XY ") :] for entry in status.split("\0") if entry]
    return Commit(id=commit_id, changed=bool(changed_files), changed_files=changed_files)


def read_commits() -> dict[str, Commit]:
    """Return the commits of openworld's checkout and, if it is another repository, of the working directory."""
    commits = {name: _read_commit(directory) for name, directory in _get_repository_directories().items()}
    if commits["project"] == commits.get("openworld"):
        del commits["project"]
    return {name: commit for name, commit in commits.items() if commit}


def has_commit(name: str, commit: Commit) -> bool:
    """Return whether the repository `name`, a key of `read_commits`, is available here and contains `commit`."""
    directory = _get_repository_directories().get(name)
    return bool(directory and _run_git(directory, "cat-file", "-t", "--end-of-options", commit["id"]))


def _is_in_commit(path: Path, directory: Path, commit: Commit) -> bool:
    revision = f"{commit['id']}:./{os.path.relpath(path, directory)}"
    blob_id = _run_git(directory, "rev-parse", "--verify", "--end-of-options", revision)
    return bool(blob_id) and blob_id == _run_git(directory, "hash-object", "--", str(path))


def find_uncommitted_files(paths: Iterable[Path], commits: Mapping[str, Commit]) -> list[str]:
    """Return the `paths` whose current content is in none of `commits`, relative to the working directory if inside it.

    These files are modified, untracked, ignored or outside the repositories. The installed package's files are skipped.
    """
    repositories = [
        (directory, commits[name]) for name, directory in _get_repository_directories().items() if name in commits
    ]
    return [
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
        for path in dict.fromkeys(path.resolve() for path in paths)
        if not path.is_relative_to(PACKAGE_DIRECTORY)
        and not any(_is_in_commit(path, *repository) for repository in repositories)
    ]


def list_plugin_files(plugin: Path) -> list[Path]:
    """Return `plugin` and the imported modules under its directory, except those of the Python installation."""
    directory = plugin.resolve().parent
    module_files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = (Path(file) for file in module_files if isinstance(file, str) and file.startswith(f"{directory}{os.sep}"))
    prefixes = [Path(prefix) for prefix in (sys.prefix, sys.base_prefix) if not directory.is_relative_to(prefix)]
    return [plugin, *sorted(path for path in paths if not any(map(path.is_relative_to, prefixes)))]
