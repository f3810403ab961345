"""Writes and reads the files of a trained model.

This module imports no method, so that editing a method does not invalidate the jobs of link predictors.
"""

import platform
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from openworld.artifacts.git_metadata import find_uncommitted_files, list_plugin_files, read_commits
from openworld.artifacts.layout import HISTORY_FILE, SETTINGS_FILE, WEIGHTS_FILE
from openworld.artifacts.records import ModelRecord, read_model_record
from openworld.artifacts.store import CHECKPOINT_FILE, CURVE_FILE, get_job_fingerprint
from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import TRAIN, KnowledgeGraph
from openworld.plugins import ModelSpec
from openworld.predictors.base import LinkPredictor
from openworld.predictors.registry import load_predictor_registry
from openworld.training.checkpoint import Checkpoint
from openworld.training.device import get_device_name, get_peak_memory_mb, resolve_matmul_precision
from openworld.training.model import GraphModel
from openworld.training.model_selection import CheckpointFiles
from openworld.training.weights import load_tensors, save_tensors
from openworld.utils.serialization import Record, write_json

PACKAGES = ("openworld", "torch", "numpy", "numba", "pyarrow")


def get_checkpoint_files(directory: Path) -> CheckpointFiles:
    """Return the checkpoint and training-curve files of the job in `directory`."""
    return CheckpointFiles(
        Checkpoint(directory / CHECKPOINT_FILE, get_job_fingerprint(directory)), directory / CURVE_FILE
    )


def save_model(
    directory: Path, model: GraphModel, graph: KnowledgeGraph, device: torch.device, metadata: Record
) -> None:
    """Write the weights, settings and training history of a model.

    Args:
        directory: The job's directory in the store.
        model: The trained method or predictor.
        graph: The graph that it was trained on.
        device: The device that it was trained on.
        metadata: Additional keys for settings.json.
    """
    record = {
        **metadata,
        **model.outcome.notes,
        "fingerprint": get_job_fingerprint(directory),
        "graph": graph.fingerprint,
        "settings": model.settings.model_dump(mode="json"),
        "sweep": [],
        "fitted_on_validation": model.settings.fitted_on_validation,
        "caveats": model.settings.caveats(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "commits": read_commits(),
        "validation": model.outcome.validation,
        "seconds": model.outcome.seconds,
        "cpu_seconds": model.outcome.cpu_seconds,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "device": get_device_name(device),
        "precision": resolve_matmul_precision(device, getattr(model.settings, "precision", "float32")),
        "peak_memory_mb": get_peak_memory_mb(device),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }
    if plugin := metadata.get("plugin"):
        docstring = type(model).__doc__ or sys.modules[type(model).__module__].__doc__ or ""
        record["description"] = " ".join(docstring.strip().partition("\n\n")[0].split())
        record["uncommitted_plugin_files"] = find_uncommitted_files(list_plugin_files(Path(plugin)), record["commits"])
    save_tensors(directory / WEIGHTS_FILE, model.state_dict(), record)
    write_json(directory / SETTINGS_FILE, record)
    write_json(directory / HISTORY_FILE, {"fingerprint": record["fingerprint"], "history": model.outcome.history})


def load_weights(directory: Path, graph: KnowledgeGraph) -> tuple[dict[str, Tensor], ModelRecord]:
    """Return the weights and record in `directory`. Raise unless they were trained on `graph`, whose ids they use."""
    tensors, metadata = load_tensors(directory / WEIGHTS_FILE)
    if metadata["graph"] != graph.fingerprint:
        raise OpenWorldError(f"{directory} was trained on another graph, or on another split of it.")
    return tensors, read_model_record(directory)


def get_predictor_entry(directory: Path, record: ModelRecord, plugins: Sequence[Path]) -> ModelSpec[LinkPredictor]:
    """Return the registry entry of the predictor that `record` describes."""
    if not (entry := load_predictor_registry(plugins).get(model := record["settings"]["model"])):
        raise OpenWorldError(f"{directory} holds {model}, which needs its plugin file, {record['plugin']}.")
    return entry


def load_predictor(
    directory: Path,
    graph: KnowledgeGraph,
    device: torch.device,
    edges: Adjacency | None = None,
    plugins: Sequence[Path] = (),
) -> tuple[LinkPredictor, ModelRecord]:
    """Load a frozen predictor, and return it with its record.

    Args:
        directory: The predictor's directory.
        graph: The graph that it was trained on.
        device: The device to load it onto.
        edges: The edges to bind it to if it takes new facts. The default is the training edges.
        plugins: The plugin files that may define it.
    """
    tensors, record = load_weights(directory, graph)
    entry = get_predictor_entry(directory, record, plugins)
    visible_edges = edges if edges is not None and entry.load().takes_new_facts else graph.adjacency(TRAIN)
    predictor = entry.load()(entry.settings_type.model_validate(record["settings"]), visible_edges)
    predictor.load_state_dict(tensors, assign=True)
    return predictor.to(device).requires_grad_(False).eval(), record
