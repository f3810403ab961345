"""Holds the queries of one shape as arrays, and reads the Parquet file of a split."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openworld.logic.formula import Formula
from openworld.logic.parser import parse_shape
from openworld.logic.text import format_formula
from openworld.queries.ragged import Ragged
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.serialization import iter_record_batches


def select_evenly_spaced(count: int, limit: int | None) -> np.ndarray:
    """Return at most `limit` evenly spaced indices below `count`. A prefix of the sorted 1p queries would be biased."""
    return np.linspace(0, count - 1, min(limit or count, count)).astype(np.int64)


@dataclass(frozen=True)
class QuerySet:
    """The queries of one shape: its formula, and the ids that fill its slots."""

    shape: str
    formula: Formula
    anchors: np.ndarray  # [queries, anchor slots] int32
    relations: np.ndarray  # [queries, relation slots] int32

    def __len__(self) -> int:
        return len(self.relations)

    def get_columns(self) -> dict[str, Any]:
        """Return the fields that have an entry for each query, by name."""
        return {field.name: column for field in fields(self)[2:] if (column := getattr(self, field.name)) is not None}

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the queries with the indices `rows`."""
        selected: dict[str, Any] = {
            name: column.select_rows(rows) if isinstance(column, Ragged) else column[rows]
            for name, column in self.get_columns().items()
        }
        return replace(self, **selected)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return one set with the queries of all `parts`, which have the same shape."""

        def concatenate_column(name: str) -> Any:
            columns = [getattr(part, name) for part in parts]
            return Ragged.concatenate(columns) if isinstance(columns[0], Ragged) else np.concatenate(columns)

        return replace(parts[0], **{name: concatenate_column(name) for name in parts[0].get_columns()})

    def compute_digest(self) -> str:
        """Return a hash of the formula and the ids, which with the graph determine the answers."""
        ids = np.hstack([self.anchors, self.relations]).astype("<i4")
        return compute_fingerprint(self.shape, format_formula(self.formula), hashlib.sha256(ids.tobytes()).hexdigest())

    def to_arrow(self) -> pa.Table:
        """Return a table with one row for each query."""

        def to_arrow_array(values: Ragged | np.ndarray) -> pa.Array:
            if isinstance(values, Ragged):
                return values.to_arrow()
            return Ragged.from_matrix(values).to_arrow() if values.ndim == 2 else pa.array(values, pa.int32())

        labels = {"shape": self.shape, "formula": format_formula(self.formula)}
        return pa.table(
            {name: pa.repeat(label, len(self)) for name, label in labels.items()}
            | {name: to_arrow_array(values) for name, values in self.get_columns().items()}
        )

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        """Return the queries in `table`, whose rows have one shape."""
        columns: dict[str, Any] = {
            name: Ragged.from_arrow(column) if pa.types.is_list(column.type) else column.to_numpy()
            for name, column in zip(table.column_names[2:], table.columns[2:], strict=True)
        }
        for name in ("anchors", "relations"):
            columns[name] = columns[name].values.reshape(table.num_rows, -1).copy()
        return cls(table["shape"][0].as_py(), parse_shape(table["formula"][0].as_py()), **columns)

    @classmethod
    def load(cls, path: Path) -> list[Self]:
        """Return the query sets in the Parquet file at `path`, in the order of its rows."""
        by_shape = itertools.groupby(cls._iter_chunks(path), lambda piece: piece.shape)
        sets = [cls.concatenate(list(pieces)) for _, pieces in by_shape]
        # Arrow would keep the decoder's buffers, which are larger than the queries.
        pa.default_memory_pool().release_unused()
        return sets

    @classmethod
    def _iter_chunks(cls, path: Path) -> Iterator[Self]:
        """Yield batches of one shape from `path`, so that the file is never in memory beside its queries."""
        for table in iter_record_batches(path):
            counts = pc.value_counts(table["shape"]).field("counts").to_numpy()
            for count, end in zip(counts, counts.cumsum(), strict=True):
                yield cls.from_arrow(table.slice(end - count, count))


@dataclass(frozen=True)
class TrainingQueries(QuerySet):
    """Queries with their answers on the training edges."""

    answers: Ragged  # all, or a uniform sample
    answer_count: np.ndarray  # [queries]


@dataclass(frozen=True)
class EvaluationQueries(QuerySet):
    """Queries with their easy answers, which are filtered, and their hard answers, which are ranked."""

    easy: Ragged  # answers on the observed graph; under the balanced protocol, all true answers but the hard ones
    hard: Ragged  # further answers on the unobserved graph
    hard_missing: Ragged  # for each hard answer, the fewest links that must be predicted
    easy_sample: Ragged  # a few answers that are true on both the training and the unobserved graph
    hard_class: Ragged | None = None  # under the balanced protocol, each hard answer's class of difficulty, or -1

    def compute_digest(self) -> str:
        """Return a hash that also covers the hard answers if the balanced protocol selected them."""
        if self.hard_class is None:
            return super().compute_digest()
        pairs = np.stack([self.hard.rows, self.hard.values]).astype("<i4")
        return compute_fingerprint(super().compute_digest(), hashlib.sha256(pairs.tobytes()).hexdigest())
