"""Chooses a job's device inside the job, and reserves its share of a GPU.

Listing GPUs and reading their properties creates no CUDA context. The first kernel does, so it runs only on the GPU
that the job has been admitted to.
"""

import gc
import logging
import platform
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from openworld.errors import OpenWorldError
from openworld.settings import DEVICE_PATTERN
from openworld.training.gpu_ledger import EXCLUSIVE, reserve_gpu
from openworld.utils import nvml
from openworld.utils.runtime import disable_gpus_for_job, get_peak_host_memory_mb

logger = logging.getLogger(__name__)

# Errors that another job on the same GPU can cause. The last comes from a GPU in exclusive-process mode.
CONTENTION_PATTERN = "out of memory|_STATUS_ALLOC_FAILED|busy or unavailable"


@dataclass(frozen=True)
class _Gpu:
    index: int
    total_bytes: int


class _GpuCandidates:
    """The GPUs that `requested` allows, by UUID, without those that have proved unusable."""

    def __init__(self, requested: str) -> None:
        if not re.fullmatch(DEVICE_PATTERN, requested):
            raise OpenWorldError(f"The device {requested!r} is not supported. Choose from: auto, cpu, cuda, cuda:N.")
        self.requested = requested
        self.visible_count = 0 if requested == "cpu" else torch.cuda.device_count()
        self.gpus: dict[str, _Gpu] = {}
        self.errors: list[str] = []
        for index in range(self.visible_count):
            if requested in ("auto", "cuda", f"cuda:{index}"):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        properties = torch.cuda.get_device_properties(index)
                    self.gpus[str(properties.uuid)] = _Gpu(index, properties.total_memory)
                except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
                    self._record_error(index, error)

    def _record_error(self, index: int, error: Exception) -> None:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        self.errors.append(f"cannot use cuda:{index}: {first_line}")

    def list_large_enough(self, required_bytes: float) -> list[str]:
        """Return the UUIDs of the GPUs that have `required_bytes` in total, or else of the largest GPUs."""
        minimum = min(required_bytes, max(gpu.total_bytes for gpu in self.gpus.values()))
        return [uuid for uuid, gpu in self.gpus.items() if gpu.total_bytes >= minimum]

    def get_available_bytes(self, uuid: str) -> int:
        """Return the free memory. NVML does not say whose memory is in use, so a running job's counts twice."""
        free_bytes = nvml.get_free_bytes(uuid)
        return self.gpus[uuid].total_bytes if free_bytes is None else free_bytes

    def try_gpu(self, uuid: str, *, is_shared: bool = False) -> torch.device | None:
        """Return the device if a kernel runs on it. Otherwise remove it from `gpus` and return None."""
        device = torch.device("cuda", self.gpus[uuid].index)
        try:
            run_test_kernel(device)
        except RuntimeError as error:
            if is_shared and re.search(CONTENTION_PATTERN, str(error)):
                raise
            self._record_error(self.gpus.pop(uuid).index, error)
            return None
        return device

    def get_cpu_fallback(self) -> torch.device:
        """Return the CPU, or raise if `requested` demands a GPU."""
        if self.requested.startswith("cuda"):
            reason = self.errors[0] if self.errors else f"sees {self.visible_count} CUDA devices"
            raise OpenWorldError(f"device is {self.requested}, but PyTorch {reason}. Use `device: auto`.")
        if self.errors:
            logger.warning("Using the CPU, because PyTorch %s.", self.errors[0])
        return torch.device("cpu")


def run_test_kernel(device: torch.device) -> None:
    """Raise RuntimeError if this build of PyTorch has no kernels for `device`, whether it is too old or too new."""
    torch.ones(1, device=device).add_(1).item()


def select_device(requested: str | torch.device) -> torch.device:
    """Return the first GPU that `requested` allows and that runs a kernel, or the CPU. It reserves nothing."""
    if isinstance(requested, torch.device):
        return requested
    candidates = _GpuCandidates(requested)
    return next(filter(None, map(candidates.try_gpu, list(candidates.gpus))), None) or candidates.get_cpu_fallback()


@contextmanager
def acquire_device(requested: str, required_bytes: int = 0, *, shared: bool = False) -> Iterator[torch.device]:
    """Wait for a GPU that `requested` allows and hold it, or yield the CPU. Claims must not be nested.

    Args:
        requested: auto, cpu, cuda or cuda:N.
        required_bytes: An upper estimate of the GPU memory that the caller needs.
        shared: Whether to reserve only `required_bytes`, and not the whole GPU.
    """
    candidates = _GpuCandidates(requested)
    while candidates.gpus:
        uuids = candidates.list_large_enough(required_bytes)
        with reserve_gpu(uuids, required_bytes if shared else EXCLUSIVE, candidates.get_available_bytes) as uuid:
            if device := candidates.try_gpu(uuid, is_shared=shared):
                with torch.cuda.device(device.index):
                    yield device
                return
    yield candidates.get_cpu_fallback()


def run_on_device[Result](
    requested: str, estimate_bytes: Callable[[], int], work: Callable[[torch.device], Result]
) -> Result:
    """Call `work` on a shared GPU or on the CPU. If the GPU runs out of memory, call it once more on an exclusive one.

    `estimate_bytes` gives the GPU memory to reserve, and is called only if there is a GPU.
    """
    if requested == "cpu":
        disable_gpus_for_job()
    if not _GpuCandidates(requested).gpus:
        return work(select_device(requested))
    required_bytes, device = estimate_bytes(), None
    try:
        with acquire_device(requested, required_bytes, shared=True) as device:
            return work(device)
    except RuntimeError as error:
        if (device and device.type == "cpu") or not re.search(CONTENTION_PATTERN, str(error)):
            raise
        logger.info("Retrying with exclusive use of a GPU, after: %s", str(error).partition("\n")[0])
    # The traceback referenced the first attempt's tensors, so they can be freed only outside the handler.
    gc.collect()
    torch.cuda.empty_cache()
    with acquire_device(requested, required_bytes) as device:
        return work(device)


def get_device_name(device: torch.device) -> str:
    """Return the model name of `device`, with the thread count for a CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo_path = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else []
    return f"{models[0] if models else platform.machine()} CPU (threads: {torch.get_num_threads()})"


def get_peak_memory_mb(device: torch.device) -> dict[str, int]:
    """Return this process's peak memory in MB on the host, and on `device` if that is a GPU."""
    host = {"host": get_peak_host_memory_mb()}
    return host | {"gpu": torch.cuda.max_memory_allocated(device) // 2**20} if device.type == "cuda" else host


def resolve_matmul_precision(device: torch.device, precision: str) -> str:
    """Return `precision`, resolving `auto` to bfloat16 if `device` supports that natively, or else to float32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if has_bfloat16 else "float32"


def make_autocast_context(device: torch.device, precision: str) -> torch.autocast:
    """Return the autocast context for `precision` on `device`. Its cache is off, as a CUDA graph requires."""
    enabled = resolve_matmul_precision(device, precision) == "bfloat16"
    return torch.autocast(
        "cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=enabled, cache_enabled=False
    )
