"""Reads and writes tensors as safetensors files with versioned metadata."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.utils.serialization import METADATA_KEY, Record, parse_metadata, serialize_metadata, write_atomically


def save_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Write `tensors` to `path` atomically, with `record` as the metadata."""
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        try:
            # safetensors would leave the file readable by its owner alone.
            temporary_path.touch()
            mode = temporary_path.stat().st_mode
            save_file(on_host, temporary_path, {METADATA_KEY: serialize_metadata(record)})
            temporary_path.chmod(mode)
        except SafetensorError as error:
            raise OpenWorldError(f"{path} cannot be written: {error}") from None


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Record]:
    """Return the tensors and the metadata stored at `path`."""
    try:
        with safe_open(path, "pt") as stored:
            record = parse_metadata((stored.metadata() or {}).get(METADATA_KEY, "{}"), path)
            return {name: stored.get_tensor(name) for name in stored.keys()}, record  # noqa: SIM118
    except SafetensorError as error:
        raise OpenWorldError(f"{path} is damaged: {error}") from None
