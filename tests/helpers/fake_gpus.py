"""Replaces the torch.cuda calls of device selection, so that admission is tested without a GPU."""

import contextlib
import tempfile
from types import SimpleNamespace

import torch

from openworld.training import device as devices
from openworld.utils import nvml

GB = 10**9


def install_fake_gpus(monkeypatch, directory, total_bytes, *, kernel_errors=None, free_bytes=None):
    """Return the list that receives the index of each GPU on which a kernel is launched."""
    launches = []

    def run_kernel(device):
        launches.append(device.index)
        if message := (kernel_errors or {}).get(device.index):
            raise RuntimeError(message)

    def get_properties(index):
        return SimpleNamespace(uuid=f"uuid-{index}", total_memory=total_bytes[index])

    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(total_bytes))
    monkeypatch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "get_device_properties", get_properties)
    monkeypatch.setattr(devices, "run_test_kernel", run_kernel)
    monkeypatch.setattr(nvml, "get_free_bytes", (free_bytes or {}).get)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return launches
