"""Stores lists of different lengths in two flat arrays, in Arrow's layout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Ragged:
    """Lists of integers, of which list i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # [lists + 1], from 0
    values: np.ndarray

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray) -> Ragged:
        """Return `values` split into lists of the given `lengths`."""
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values)

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray) -> Ragged:
        """Return the lists of the Arrow list `column`."""
        lists = column.combine_chunks()
        return cls.from_lengths(lists.value_lengths().to_numpy(), lists.flatten().to_numpy())

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Ragged:
        """Return each row of `matrix` as a list."""
        return cls(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.ravel())

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Ragged:
        """Return the lists of all `parts`, in order."""
        empty = np.zeros(0, np.int32)
        return cls.from_lengths(
            np.concatenate([empty, *(part.lengths for part in parts)]),
            np.concatenate([empty, *(part.values for part in parts)]),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def rows(self) -> np.ndarray:
        """[values]: the list that each value is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def select_rows(self, rows: np.ndarray) -> Ragged:
        """Return the lists with the indices `rows`."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        shift = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return Ragged.from_lengths(lengths, self.values[np.arange(len(shift)) + shift])

    def is_in(self, sorted_lists: Ragged) -> np.ndarray:
        """Return a mask [values] of whether each value is in the list with the same index in `sorted_lists`."""
        keys, other_keys = (lists.rows << 32 | lists.values for lists in (self, sorted_lists))
        return np.append(other_keys, -1)[other_keys.searchsorted(keys)] == keys

    def filter(self, mask: np.ndarray) -> Ragged:
        """Return the lists with only the values that `mask` [values] marks."""
        return Ragged.from_lengths(np.bincount(self.rows[mask], minlength=len(self)), self.values[mask])

    def to_arrow(self) -> pa.ListArray:
        """Return the lists as an Arrow array of int32 lists."""
        return pa.ListArray.from_arrays(pa.array(self.offsets, pa.int32()), pa.array(self.values, pa.int32()))
