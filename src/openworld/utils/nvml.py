"""Queries NVIDIA's management library, which needs neither PyTorch nor a CUDA context."""

import ctypes
from functools import cache

SUCCESS = 0


class _MemoryInfo(ctypes.Structure):
    _fields_ = (("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong))


class _Utilization(ctypes.Structure):
    _fields_ = (("gpu", ctypes.c_uint), ("memory", ctypes.c_uint))


@cache
def _load_library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return library if library.nvmlInit_v2() == SUCCESS else None


def count_gpus() -> int:
    """Return the number of GPUs that the driver reports, or 0 without a driver."""
    library, count = _load_library(), ctypes.c_uint()
    return count.value if library and library.nvmlDeviceGetCount_v2(ctypes.byref(count)) == SUCCESS else 0


def _query_gpu(uuid: str, function_name: str, value: ctypes.Structure | ctypes.c_uint) -> bool:
    """Call NVML's `function_name` to fill `value` for the GPU with PyTorch's `uuid`, and return whether it did."""
    library, handle = _load_library(), ctypes.c_void_p()
    if not library or library.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}".encode(), ctypes.byref(handle)) != SUCCESS:
        return False
    return bool(getattr(library, function_name)(handle, ctypes.byref(value)) == SUCCESS)


def get_free_bytes(uuid: str) -> int | None:
    """Return the memory that no process uses on the GPU with PyTorch's `uuid`, or None if NVML cannot tell."""
    memory = _MemoryInfo()
    return int(memory.free) if _query_gpu(uuid, "nvmlDeviceGetMemoryInfo", memory) else None


def read_usage(uuid: str) -> dict[str, float]:
    """Return those of the utilization, memory and power of the GPU with PyTorch's `uuid` that NVML reports."""
    usage = {}
    if _query_gpu(uuid, "nvmlDeviceGetUtilizationRates", utilization := _Utilization()):
        usage["utilization_percentage"] = utilization.gpu
    if _query_gpu(uuid, "nvmlDeviceGetMemoryInfo", memory := _MemoryInfo()):
        usage["memory_usage_megabytes"] = memory.used / 1e6
        usage["memory_usage_percentage"] = 100 * memory.used / memory.total
    if _query_gpu(uuid, "nvmlDeviceGetPowerUsage", milliwatts := ctypes.c_uint()):
        usage["power_usage_watts"] = milliwatts.value / 1000
    return usage
