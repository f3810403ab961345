"""Samples the resource usage of a training job into a file, under the names of MLflow's system metrics."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import psutil
lazy import torch

from openworld.artifacts.layout import SYSTEM_METRICS_FILE
from openworld.utils import nvml

# The sampling interval is a tenth of the elapsed time, within these bounds.
MIN_INTERVAL_SECONDS = 1.0
MAX_INTERVAL_SECONDS = 30.0

type Sample = dict[str, float]  # `time` in seconds since the epoch, and each metric by name


def sample_host(process: psutil.Process) -> Sample:
    """Return the memory usage of the host and of `process`, and their CPU usage since this thread's last call."""
    memory = psutil.virtual_memory()
    return {
        "cpu_utilization_percentage": psutil.cpu_percent(),
        "system_memory_usage_megabytes": memory.used / 1e6,
        "system_memory_usage_percentage": 100 * memory.used / memory.total,
        "process_cpu_utilization_percentage": process.cpu_percent(),
        "process_memory_usage_megabytes": process.memory_info().rss / 1e6,
    }


def sample_gpu() -> Sample:
    """Return the usage of the GPU on which this process holds memory, if any. It creates no CUDA context.

    That GPU is named `gpu_0` whatever its index, so that the runs of all jobs share one chart.
    """
    for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        if reserved_bytes := torch.cuda.memory_reserved(index):
            usage = nvml.read_usage(str(torch.cuda.get_device_properties(index).uuid))
            usage["process_memory_usage_megabytes"] = reserved_bytes / 1e6
            return {f"gpu_0_{name}": value for name, value in usage.items()}
    return {}


@contextmanager
def record_system_metrics(directory: Path) -> Iterator[None]:
    """Append samples to the system metrics file in `directory` during the block, and one at its end."""
    stop_event, start_time = threading.Event(), time.monotonic()

    def write_samples() -> None:
        sample_host(process := psutil.Process())  # starts the first interval of the CPU percentages
        is_stopping = False
        while not is_stopping:
            interval = (time.monotonic() - start_time) / 10
            is_stopping = stop_event.wait(min(max(interval, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS))
            sample = {"time": time.time()} | sample_host(process) | sample_gpu()
            # A full disk is reported when the result is written.
            with suppress(OSError), (directory / SYSTEM_METRICS_FILE).open("a") as file:
                print(json.dumps({name: round(value, 2) for name, value in sample.items()}), file=file)

    thread = threading.Thread(target=write_samples, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def read_system_metrics(directory: Path) -> list[Sample]:
    """Return the samples in `directory`, without any line that is incomplete because its job was killed."""
    samples = []
    with suppress(FileNotFoundError):
        for line in (directory / SYSTEM_METRICS_FILE).read_bytes().splitlines():
            with suppress(ValueError):
                samples.append(json.loads(line))
    return samples
