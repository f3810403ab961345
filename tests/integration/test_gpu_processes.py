"""GPU reservations across real processes, and calls into a compiled stand-in for NVML."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest
from helpers.fake_gpus import GB, install_fake_gpus

from openworld.training import device as devices
from openworld.training import gpu_ledger
from openworld.training.gpu_ledger import list_requests
from openworld.utils import nvml


@pytest.fixture
def install_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_ledger, "POLL_SECONDS", 0.01)
    return partial(install_fake_gpus, monkeypatch, tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


HOLDER = """
import sys
from openworld.training.gpu_ledger import reserve_gpu
with reserve_gpu(["uuid-0"], 60e9, lambda gpu: 80e9):
    sys.stdin.read()
"""


def test_sigkill_releases_running_and_waiting_requests(install_gpus, tmp_path):
    install_gpus([80 * GB])
    command, environment = [sys.executable, "-c", HOLDER], os.environ | {"TMPDIR": str(tmp_path)}
    start_holder = partial(subprocess.Popen, command, stdin=subprocess.PIPE, env=environment)

    def list_gpus():
        return [request.gpu for request in sorted(list_requests(), key=lambda request: request.ticket)]

    with start_holder() as running:
        wait_until(lambda: list_gpus() == ["uuid-0"])
        with start_holder() as waiting, start_holder() as also_waiting:
            wait_until(lambda: list_gpus() == ["uuid-0", None, None])
            for process in (waiting, running):
                process.kill()
                process.wait()
            wait_until(lambda: list_gpus() == ["uuid-0"])
            assert also_waiting.poll() is None
            also_waiting.kill()
    with devices.acquire_device("cuda") as device:
        assert device.index == 0
    assert list(tmp_path.glob("*/*.json")) == []


FAKE_NVML = """
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    *handle = (void *)(1ULL << 40);
    return strcmp(uuid, "GPU-abc") ? 6 : 0;
}
int nvmlDeviceGetMemoryInfo(void *handle, unsigned long long *memory) {
    memory[0] = 80000000000; memory[1] = 70000000000; memory[2] = 10000000000;
    return handle != (void *)(1ULL << 40);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_nvml_calls_pass_64_bit_handles_and_sizes(monkeypatch, tmp_path):
    path = tmp_path / "libnvml.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path], input=FAKE_NVML, text=True, check=True)
    library = nvml.ctypes.CDLL(path)
    monkeypatch.setattr(nvml.ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(nvml, "_load_library", nvml._load_library.__wrapped__)
    assert (nvml.count_gpus(), nvml.get_free_bytes("abc"), nvml.get_free_bytes("unknown")) == (2, 70 * GB, None)
