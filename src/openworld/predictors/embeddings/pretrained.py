"""Read externally trained embeddings, and match their rows to a graph by name."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.predictors.embeddings.settings import PretrainedFiles

COMPLEX_MODELS = ("complex", "rotate")
# The parameters that give each triple's score to its reverse.
INVERSE_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "complex": np.conj,
    "rotate": np.conj,
    "distmult": np.copy,
    "transe": np.negative,
    "rescal": np.matrix_transpose,
}


def read_pretrained(
    files: PretrainedFiles, model: str, entities: Sequence[str], relations: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Return the entity table and the relation table, in the layout of an `EmbeddingPredictor`.

    Args:
        files: The paths of the arrays and of their row names.
        model: The name of the embedding model that produced the arrays.
        entities: The graph's entity keys, in the order of their ids.
        relations: The graph's relation keys, in the order of their ids.
    """
    vectors, parameters = _read_array(files.entities, model), _read_array(files.relations, model)
    width = vectors.shape[-1]
    if vectors.ndim != 2 or parameters.shape[1:] != ((width, width) if model == "rescal" else (width,)):
        raise OpenWorldError(f"Arrays of the shapes {vectors.shape} and {parameters.shape} are no `{model}` model.")
    entity_rows, relation_rows = _read_name_index(files.entity_names), _read_name_index(files.relation_names)
    # With inverse triples, PyKEEN keeps each inverse right after its relation, as we do.
    if len(parameters) == len(relation_rows):
        parameters = np.stack([parameters, INVERSE_FUNCTIONS[model](parameters)], axis=1).reshape(
            -1, *parameters.shape[1:]
        )
    for path, row_count, name_count in (
        (files.entities, len(vectors), len(entity_rows)),
        (files.relations, len(parameters) / 2, len(relation_rows)),
    ):
        if row_count != name_count:
            raise OpenWorldError(
                f"{path} does not have a row for each of its {name_count:,} names: it has {row_count:,.0f}."
            )
    vectors = vectors[_lookup_row_indices(entities, entity_rows, files.entity_names)]
    parameters = parameters[
        (2 * _lookup_row_indices(relations, relation_rows, files.relation_names)[:, None] + [0, 1]).ravel()
    ]
    return _to_real_tensor(vectors), _to_real_tensor(np.angle(parameters) if model == "rotate" else parameters)


def _read_array(path: Path, model: str) -> np.ndarray:
    try:
        with path.open("rb") as file:
            values = np.lib.format.read_array(file)
    except ValueError, EOFError:
        raise OpenWorldError(f"{path} is not an array of numbers. Write it with numpy.save.") from None
    if model in COMPLEX_MODELS and values.dtype.kind == "f" and values.shape[2:] == (2,):
        values = values[..., 0] + 1j * values[..., 1]
    if values.dtype.kind != ("c" if model in COMPLEX_MODELS else "f"):
        expected = "complex numbers, or a last axis of real and imaginary part" if model in COMPLEX_MODELS else "reals"
        raise OpenWorldError(
            f"{path} holds {values.dtype} in the shape {values.shape}, but `{model}` needs {expected}."
        )
    if not np.isfinite(values).all():
        raise OpenWorldError(f"{path} holds NaN or infinite values.")
    return values


def _read_name_index(path: Path) -> dict[str, int]:
    try:
        columns = csv.read_csv(
            path,
            csv.ReadOptions(autogenerate_column_names=True),
            csv.ParseOptions(delimiter="\t"),
            csv.ConvertOptions(column_types={"f0": pa.string(), "f1": pa.string()}),
        ).to_pydict()
        match list(columns.values()):
            case [["id", *rows], ["label", *names]]:
                row_by_name = dict(zip(names, map(int, rows), strict=True))
            case [names]:
                row_by_name = {name: row for row, name in enumerate(names)}
            case _:
                raise ValueError(f"got {len(columns)} columns without that header")
    except ValueError as error:
        raise OpenWorldError(f"{path} should hold a name on each line, or the columns id and label: {error}") from None
    if len(row_by_name) < len(names):
        raise OpenWorldError(f"{path}: duplicate label {Counter(names).most_common(1)[0][0]!r}.")
    if missing_ids := set(range(len(names))) - set(row_by_name.values()):
        raise OpenWorldError(f"{path}: expected ids 0 to {len(names) - 1}, but id {min(missing_ids)} is missing.")
    return row_by_name


def _lookup_row_indices(keys: Sequence[str], rows: dict[str, int], path: Path) -> np.ndarray:
    if missing_keys := [key for key in keys if key not in rows]:
        raise OpenWorldError(
            f"{path} lacks {len(missing_keys):,} of the graph's {len(keys):,} keys, such as {missing_keys[0]!r}."
        )
    return np.array([rows[key] for key in keys])


def _to_real_tensor(values: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten(1).float()
