"""Estimates a job's memory: a lower bound to refuse it before it is built, and an upper one to share a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.settings import MemoryEstimate, OptimiserSettings, Settings
from openworld.utils.work_sizes import GPU_SIZES

# Bytes, from the arrays that a job holds at once. They err low, so that no job that fits is refused.
BYTES_PER_PARAMETER = 20  # a weight, its gradient, two moments and the best so far
BYTES_PER_TRIPLE = 100
LIBRARY_BYTES = 400e6

# Margins of the upper estimate.
CUDA_CONTEXT_BYTES = 600e6
TEMPORARY_COUNT = 8  # live float32 tensors of the largest work size
HIDDEN_ACTIVATION_BYTES = 1e9  # of a training step, beside the scores that `Settings.memory` counts
GPU_BYTES_PER_FILE_BYTE = {".safetensors": 2, ".parquet": 10}  # ids are compressed on disk, and int64 on the GPU

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_host_memory_limit() -> int:
    """Return the host's memory in bytes, or the lowest cgroup limit of this process if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _iter_cgroup_limit_files():
        with suppress(OSError, ValueError):  # absent, or `max`
            limits.append(int(path.read_text()))
    return min(limits)


def _iter_cgroup_limit_files() -> Iterator[Path]:
    for line in PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else ():
        _, controllers, group = line.split(":", 2)
        process_group = Path(group.lstrip("/"))
        for ancestor in (process_group, *process_group.parents):
            if not controllers:
                yield CGROUP_ROOT / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes"


def _count_parameters(build: Callable[[], nn.Module]) -> int:
    """Return the parameter count of `build()`, or 0 if the constructor cannot run on the meta device."""
    with suppress(Exception), torch.device("meta"):
        return sum(parameter.numel() for parameter in build().parameters())
    return 0


def check_memory_limit(
    key: str, settings: Settings, build: Callable[[], nn.Module], graph: KnowledgeGraph, device: torch.device
) -> None:
    """Raise `OpenWorldError` if a model with `settings` cannot fit in memory on `graph` and `device`.

    `key` is the config key of the settings. `build` constructs the model, and is called without allocating.
    """
    on_host: MemoryEstimate = {"Use a smaller graph": LIBRARY_BYTES + BYTES_PER_TRIPLE * len(graph.triples)}
    on_device = settings.memory(graph.entity_count, graph.relation_count, key)
    if isinstance(settings, OptimiserSettings):
        width = next((f".{name}" for name in ("dim", "rank", "hidden") if hasattr(settings, name)), "'s width")
        on_device[f"Lower {key}{width}"] = BYTES_PER_PARAMETER * (parameters := _count_parameters(build))
        if device.type == "cuda":
            on_host[f"Lower {key}{width}"] = 4 * parameters  # it is built and saved there
    if device.type == "cuda":
        _check_available_memory(key, on_device, str(device), torch.cuda.get_device_properties(device).total_memory)
    else:
        on_host |= on_device
    _check_available_memory(key, on_host, "the host", get_host_memory_limit())


def estimate_gpu_bytes(
    settings: Settings,
    graph: KnowledgeGraph,
    inputs: Iterable[Path | None] = (),
    build: Callable[[], nn.Module] | None = None,
) -> int:
    """Return an upper estimate of a job's GPU memory, for its reservation.

    Args:
        settings: The model's settings.
        graph: The graph that the job runs on.
        inputs: The directories of the stored models and queries that the job loads.
        build: The model's constructor, if the job trains it. It is called without allocating.
    """
    largest_tensor = 4 * max(GPU_SIZES.tile_elements, GPU_SIZES.pass_elements, GPU_SIZES.batch_scores)
    total = CUDA_CONTEXT_BYTES + TEMPORARY_COUNT * largest_tensor + 2 * BYTES_PER_TRIPLE * len(graph.triples)
    for directory in filter(None, inputs):
        total += sum(GPU_BYTES_PER_FILE_BYTE.get(path.suffix, 0) * path.stat().st_size for path in directory.glob("*"))
    if hasattr(settings, "memory_mb"):
        total += 2**20 * (settings.memory_mb or GPU_SIZES.search_memory_mb)
    declared = sum(settings.memory(graph.entity_count, graph.relation_count, "").values())
    if not build or not isinstance(settings, OptimiserSettings):
        return int(total + declared)
    # A CUDA graph's private pool holds a second step's activations, and its warm-up copies weights and optimizer state.
    step_bytes = 2 * declared + HIDDEN_ACTIVATION_BYTES
    return int(total + 2 * (step_bytes + BYTES_PER_PARAMETER * _count_parameters(build)))


def _check_available_memory(key: str, needed: MemoryEstimate, location: str, available: int) -> None:
    if (total := sum(needed.values())) > available:
        hint = max(needed, key=needed.__getitem__)
        raise OpenWorldError(
            f"{key.partition('.')[2]} needs about {total / 1e9:,.1f} GB, and {location} allows "
            f"{available / 1e9:,.1f} GB. {hint}: that part takes {needed[hint] / 1e9:,.1f} GB."
        )
