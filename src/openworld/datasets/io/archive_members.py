"""Classifies the members of an archive, and the files beside an edge file, by their names."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from openworld.errors import OpenWorldError, ReadOptionError


def _make_word_pattern(pattern: str) -> str:
    return rf"(?i)(?<![a-z])({pattern})(?![a-z])"


SPLIT_NAME_PATTERNS = tuple(map(_make_word_pattern, ("train|training", "valid|validation|val|dev", "test|testing")))
NODE_FILE_PATTERN = _make_word_pattern("nodes?(?!.?link)|vertices")
EDGE_FILE_PATTERN = _make_word_pattern("edges?|edgelist|triples|relationships|links")
NON_DATA_FILE_PATTERN = (
    r"(?i)(readme|licen[cs]e|copying|changelog|citation|notes)\b.*|.*\.(md|rst|pdf|py|sh|html|png|ya?ml)"
)


def find_sibling_name_files(edge_files: Sequence[Path]) -> list[Path]:
    """Return the existing entity name files that belong to `edge_files`.

    KGX pairs `x_edges.tsv` with `x_nodes.tsv`, and OpenKE `train2id.txt` with `entity2id.txt`.
    """
    candidates = [
        path.with_name(re.sub(r"(?<![^_])edges(?=\.)", "nodes", path.name)) for path in edge_files if path.name
    ]
    candidates += _list_openke_siblings(edge_files, "entity2id.txt")
    return [path for path in dict.fromkeys(candidates) if path not in edge_files and path.is_file()]


def find_sibling_relation_name_files(edge_files: Sequence[Path]) -> list[Path]:
    """Return OpenKE's `relation2id.txt` if it exists beside `edge_files`."""
    return [path for path in _list_openke_siblings(edge_files, "relation2id.txt")[:1] if path.is_file()]


def _list_openke_siblings(edge_files: Sequence[Path], name: str) -> list[Path]:
    return [path.with_name(name) for path in edge_files if path.name.endswith("2id.txt")]


def find_split_members(names: Sequence[PurePosixPath]) -> list[PurePosixPath] | None:
    """Return the training, validation and test files among `names`, or None unless there is exactly one of each."""
    for candidates in (
        names,
        [name for name in names if "2id" in name.name],
        [name for name in names if name.stem.isalpha()],
    ):
        split_matches = [
            [name for name in candidates if re.search(pattern, name.stem)] for pattern in SPLIT_NAME_PATTERNS
        ]
        if all(len(matches) == 1 for matches in split_matches) and len({matches[0] for matches in split_matches}) == 3:
            return [matches[0] for matches in split_matches]
    return None


def match_members(label: str, names: Sequence[PurePosixPath], pattern: str) -> list[PurePosixPath]:
    """Return the `names` that `pattern` matches by path, directory, name or glob. Errors start with `label`."""
    globs = (pattern, f"*/{pattern}", f"{pattern.rstrip('/')}/*")
    matches = [
        name for name in names if pattern in (str(name), name.name) or any(fnmatch(str(name), glob) for glob in globs)
    ]
    if not matches:
        raise OpenWorldError(f"{label} has no member that matches {pattern!r}. It contains {_format_names(names)}.")
    return matches


def select_edge_members(
    label: str, names: Sequence[PurePosixPath], member: str | None, member_noun: str
) -> list[PurePosixPath]:
    """Return the archive members or sheets that contain the edges.

    Args:
        label: The path of the archive or workbook.
        names: The candidate members.
        member: The `member` read option, or None to select by name.
        member_noun: The plural noun for the members in error messages.
    """
    if member:
        return match_members(label, names, member)
    same_stem_names = [name for name in names if name.stem == Path(label).name.partition(".")[0]]
    matches = (
        names
        if len(names) == 1
        else [name for name in names if re.search(EDGE_FILE_PATTERN, name.stem)] or same_stem_names
    )
    # The same edges in two formats need the user's choice.
    if len({name.suffix for name in matches}) == 1:
        return list(matches)
    raise ReadOptionError(
        f"{label} contains the {member_noun} {_format_names(names)}. "
        f"Choose the one with the edges, or several by a pattern with *: set `member: {names[0]}` for this graph.",
        "member",
        str(names[0]),
    )


def _format_names(names: Sequence[PurePosixPath]) -> str:
    return ", ".join(map(str, names[:20])) + (", ..." if len(names) > 20 else "")
