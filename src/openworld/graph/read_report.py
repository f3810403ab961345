"""Reports how a graph's files were read, and which input the graph omits."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Self

from openworld.utils.escaping import escape_control_characters
from openworld.utils.serialization import Record

logger = logging.getLogger(__name__)

MAX_LISTED_FILES = 20
SKIPPED_CONTENT_LABELS = {
    "other_columns": "columns that are no part of the facts",
    "lines_passed_over": "titles and comments",
}


@dataclass(frozen=True)
class ReadReport:
    """Records what reading detected and skipped. It is stored with the graph, in `KnowledgeGraph.notes`."""

    files: list[Record]  # the format, encoding, columns and skipped lines of each file
    unread_files: list[str]  # archive members
    skipped_counts: dict[str, int]  # by reason
    leaked_edge_count: int = 0  # held-out edges that were dropped because the training graph has them
    training: ReadReport | None = None  # of a separate training graph
    remarks: list[str] = field(default_factory=list)  # sentences on what was merged, kept apart or read as text

    @classmethod
    def from_notes(cls, notes: Record, training: ReadReport | None = None) -> Self:
        """Return the report in a graph's `notes`. A key that an earlier release did not store is empty."""
        return cls(
            notes.get("files", []),
            notes.get("files_not_read", []),
            notes.get("set_aside", {}),
            notes.get("dropped_as_in_training", 0),
            training,
            notes.get("remarks", []),
        )

    def to_notes(self) -> Record:
        """Return the report under its stored keys. The report of a training graph is stored with that graph."""
        notes = {"set_aside": self.skipped_counts, "files": self.files, "files_not_read": self.unread_files}
        notes |= {"remarks": self.remarks} if self.remarks else {}
        return notes | ({"dropped_as_in_training": self.leaked_edge_count} if self.leaked_edge_count else {})

    def format_warnings(self) -> list[str]:
        """Return one sentence for each kind of input that the graph omits or may have decoded incorrectly."""
        warnings = [f"Set aside: {count:,} {reason}." for reason, count in self.skipped_counts.items()]
        for file in self.files:
            name = strip_directory(file["file"])
            warnings += [
                f"{name}: {label}: {', '.join(map(repr, file[key]))}."
                for key, label in SKIPPED_CONTENT_LABELS.items()
                if file.get(key)
            ]
            if file.get("encoding") == "Windows-1252":  # any other single-byte code page decodes as it too
                warnings.append(f"{name} was read as Windows-1252. If its names look wrong, set `encoding`.")
        if self.unread_files:
            warnings.append(f"Not read: {', '.join(map(strip_directory, self.unread_files[:MAX_LISTED_FILES]))}.")
        if self.leaked_edge_count:
            warnings.append(f"Set aside: {self.leaked_edge_count:,} held-out edges that the training graph has too.")
        warnings += self.remarks
        return [*(self.training.format_warnings() if self.training else ()), *map(escape_control_characters, warnings)]


def strip_directory(label: str) -> str:
    """Return `label`, a path that `: ` and an archive member may follow, without the directory. Warnings are shared."""
    path, separator, member = label.partition(": ")
    return PurePath(path).name + separator + member


def log_read_warnings(warnings: Iterable[str]) -> None:
    """Log `warnings`, the result of `ReadReport.format_warnings`."""
    for warning in warnings:
        logger.warning("%s", warning)
