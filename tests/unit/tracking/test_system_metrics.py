from types import SimpleNamespace

import pytest
import torch

from openworld.tracking import system_metrics
from openworld.utils import nvml

NOT_SUPPORTED = 3


def fill_output(**fields):
    """Return a fake NVML function that sets `fields` of its output argument."""

    def call(handle, reference):
        for name, value in fields.items():
            setattr(reference._obj, name, value)
        return nvml.SUCCESS

    return call


@pytest.fixture
def library(monkeypatch):
    """Fake two GPUs, of which this process uses the second."""
    library = SimpleNamespace(
        nvmlDeviceGetHandleByUUID=lambda uuid, reference: nvml.SUCCESS if uuid == b"GPU-uuid-1" else NOT_SUPPORTED,
        nvmlDeviceGetUtilizationRates=fill_output(gpu=87, memory=12),
        nvmlDeviceGetMemoryInfo=fill_output(total=8 * 10**9, free=6 * 10**9, used=2 * 10**9),
        nvmlDeviceGetPowerUsage=fill_output(value=250_500),
    )
    monkeypatch.setattr(nvml, "_load_library", lambda: library)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "memory_reserved", [0, 5 * 10**8].__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=f"uuid-{index}"))
    return library


def test_gpu_of_process_is_sampled(library, tmp_path):
    with system_metrics.record_system_metrics(tmp_path):
        pass
    sample = system_metrics.read_system_metrics(tmp_path)[-1]
    assert {name.removeprefix("gpu_0_"): value for name, value in sample.items() if "gpu" in name} == {
        "utilization_percentage": 87,
        "memory_usage_megabytes": 2000,
        "memory_usage_percentage": 25,
        "power_usage_watts": 250.5,
        "process_memory_usage_megabytes": 500,
    }
    assert nvml.get_free_bytes("uuid-1") == 6 * 10**9


def test_unsupported_gpu_query_is_omitted(library):
    library.nvmlDeviceGetUtilizationRates = lambda handle, reference: NOT_SUPPORTED
    sample = system_metrics.sample_gpu()
    assert ("gpu_0_utilization_percentage" in sample, sample["gpu_0_power_usage_watts"]) == (False, 250.5)


def test_cpu_job_has_no_gpu_metrics(library, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert system_metrics.sample_gpu() == {}


def test_interrupted_job_is_sampled_and_incomplete_line_is_skipped(tmp_path):
    (tmp_path / "system.jsonl").write_text('{"time": 1.0}\n{"time": 2\n')
    with pytest.raises(KeyboardInterrupt), system_metrics.record_system_metrics(tmp_path):
        raise KeyboardInterrupt
    first_sample, *_, last_sample = system_metrics.read_system_metrics(tmp_path)
    assert first_sample == {"time": 1.0}
    assert last_sample["process_memory_usage_megabytes"] > 0
