"""Opens the files of a source, and groups them into edge files, by split, and name files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from openworld.datasets.io.archive_members import (
    NODE_FILE_PATTERN,
    NON_DATA_FILE_PATTERN,
    find_split_members,
    match_members,
    select_edge_members,
)
from openworld.datasets.io.decompression import InputFile, extract_files
from openworld.datasets.settings import GraphSource
from openworld.errors import OpenWorldError


@dataclass
class SourceFiles:
    """Holds the opened files of one graph source, grouped by purpose."""

    splits: list[list[InputFile]]  # the edge files of training and, optionally, validation and test
    names: list[InputFile] = field(default_factory=list)  # configured by the user
    discovered_names: list[InputFile] = field(default_factory=list)  # found beside the edge files
    relation_names: list[InputFile] = field(default_factory=list)
    unread_files: list[str] = field(default_factory=list)  # other members of archives


def open_source(source: GraphSource) -> SourceFiles:
    """Open and decompress every edge file and name file of `source`."""
    source_files = SourceFiles([[], [], []])
    for path in source.triples:
        _add_edge_files(source_files, path, source, None)
    for split, split_path in enumerate((source.train, source.valid, source.test)):
        if split_path:
            _add_edge_files(source_files, split_path, source, split)
    source_files.splits = [files for files in source_files.splits if files]
    entity_name_files, relation_name_files = (
        open_name_files(paths, source.encoding) for paths in source.list_name_files()
    )
    (source_files.names if source.names else source_files.discovered_names).extend(entity_name_files)
    source_files.relation_names[:0] = relation_name_files
    return source_files


def open_name_files(paths: Sequence[Path], encoding: str | None) -> list[InputFile]:
    """Open the name files at `paths` with `encoding`. From an archive, take only the node files if it has any."""
    name_files = []
    for members in (extract_files(path, encoding) for path in paths):
        members = [member for member in members if not re.fullmatch(NON_DATA_FILE_PATTERN, member.name.name)] or members
        name_files += [member for member in members if re.search(NODE_FILE_PATTERN, member.name.stem)] or members
    return name_files


def _add_edge_files(source_files: SourceFiles, path: Path, source: GraphSource, split: int | None) -> None:
    files, member = extract_files(path, source.encoding), source.member
    if len(files) == 1:
        source_files.splits[split or 0] += files
        return
    members = {file.name: file for file in files}
    if len(members) < len(files):
        raise OpenWorldError(f"{path} contains two files with the same name. Extract it, and name the one to read.")
    data_members = [name for name in members if not re.fullmatch(NON_DATA_FILE_PATTERN, name.name)]
    node_members = [name for name in data_members if re.search(NODE_FILE_PATTERN, name.stem) and len(data_members) > 1]
    candidates = (
        match_members(str(path), list(members), member)
        if member
        else [name for name in data_members if name not in node_members]
    )
    if split is None and (edge_members := find_split_members(candidates)):
        for split_index, name in enumerate(edge_members):
            source_files.splits[split_index].append(members[name])
    else:
        edge_members = (
            candidates if member else select_edge_members(str(path), candidates or list(members), None, "files")
        )
        source_files.splits[split or 0] += [members[name] for name in edge_members]
    relation_members = []
    if edge_members[0].stem.endswith("2id"):  # OpenKE
        node_members, relation_members = (
            [name for name in [edge_members[0].with_stem(stem)] if name in members]
            for stem in ("entity2id", "relation2id")
        )
    source_files.discovered_names += [members[name] for name in node_members if name not in edge_members]
    source_files.relation_names += [members[name] for name in relation_members]
    source_files.unread_files += [
        file.label for name, file in members.items() if name not in (*edge_members, *node_members, *relation_members)
    ]
