"""Which device a job gets, and how jobs share GPUs."""

import json
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from helpers.builders import CPU, QUICK_CONFIG, find_job, invoke_cli, make_plan, run_jobs
from helpers.fake_gpus import GB, install_fake_gpus

from openworld.errors import OpenWorldError
from openworld.methods.registry import BUILT_IN
from openworld.pipeline.job_table import JobTable
from openworld.pipeline.resources import ResourceRequest
from openworld.stages import method as method_stage
from openworld.stages import predictor as predictor_stage
from openworld.stages.placement import select_job_device
from openworld.training import device as devices
from openworld.training import gpu_ledger
from openworld.training.gpu_ledger import EXCLUSIVE, GpuRequest, list_requests, select_gpu
from openworld.training.memory import estimate_gpu_bytes
from openworld.utils.work_sizes import GPU_SIZES

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA."


@pytest.fixture
def install_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_ledger, "POLL_SECONDS", 0.01)
    return partial(install_fake_gpus, monkeypatch, tmp_path)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def claim_shared(gigabytes):
    return devices.acquire_device("auto", gigabytes * GB, shared=True)


def test_without_gpu_auto_is_cpu_and_cuda_is_error(install_gpus):
    install_gpus([])
    with devices.acquire_device("auto") as device:
        assert device.type == "cpu"
    with pytest.raises(OpenWorldError, match="sees 0 CUDA devices"), devices.acquire_device("cuda"):
        pass


@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:x", "CPU "])
def test_device_that_is_not_supported_is_rejected(name):
    with pytest.raises(OpenWorldError, match=r"not supported\. Choose from: auto, cpu, cuda"):
        invoke_cli("devices", "--device", name)


def raise_old_driver(index):
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nPlease update it.")


@pytest.mark.parametrize("reason", ["driver on your system is too old", "no kernel image"])
def test_unusable_gpu_falls_back_to_cpu_with_reason(install_gpus, monkeypatch, caplog, reason):
    install_gpus([80 * GB], kernel_errors={0: NO_KERNEL})
    if "driver" in reason:
        monkeypatch.setattr(torch.cuda, "get_device_properties", raise_old_driver)
    assert devices.run_on_device("auto", lambda: GB, lambda device: device) == CPU
    assert reason in caplog.text
    assert list_requests() == []
    with pytest.raises(OpenWorldError, match=reason):
        devices.select_device("cuda")


def test_kernels_run_only_until_usable_gpu_is_found(install_gpus):
    launches = install_gpus([80 * GB] * 3, kernel_errors={0: NO_KERNEL})
    assert devices.select_device("auto").index == 1
    with devices.acquire_device("auto") as device:
        assert device.index == 1
    assert launches == [0, 1, 0, 1]


def test_exclusive_claims_run_one_job_on_each_gpu(install_gpus):
    install_gpus([80 * GB] * 2)
    running, snapshots, barrier = [], [], threading.Barrier(2, timeout=60)

    def run_job(_):
        with devices.acquire_device("auto") as device:
            running.append(device.index)
            barrier.wait()
            snapshots.append(sorted(running))
            barrier.wait()
            running.remove(device.index)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_job, range(6)))
    assert snapshots == [[0, 1]] * 6


def test_shared_claims_take_least_loaded_gpu(install_gpus):
    install_gpus([80 * GB] * 2)
    with claim_shared(50) as first, claim_shared(20) as second, claim_shared(20) as third, claim_shared(35) as fourth:
        assert [device.index for device in (first, second, third, fourth)] == [0, 1, 1, 1]
    assert list_requests() == []


def test_memory_of_other_programs_counts(install_gpus):
    install_gpus([80 * GB] * 2, free_bytes={"uuid-0": 10 * GB})
    with claim_shared(20) as first, claim_shared(20) as second:
        assert (first.index, second.index) == (1, 1)


def test_large_job_waits_for_large_gpu_without_context_and_is_not_overtaken(install_gpus):
    launches, order = install_gpus([16 * GB, 80 * GB]), []

    def run_job(gigabytes):
        with claim_shared(gigabytes) as device:
            order.append((gigabytes, device.index, sum(bool(request.gpu) for request in list_requests())))

    with ThreadPoolExecutor(2) as pool, claim_shared(30):
        pool.submit(run_job, 200)
        wait_until(lambda: len(list_requests()) == 2)
        pool.submit(run_job, 20)
        wait_until(lambda: len(list_requests()) == 3)
        assert launches == [1]
    assert order == [(200, 1, 1), (20, 1, 1)]


def test_waiting_job_closes_only_its_least_reserved_gpu():
    gpus = ["a", "b"]
    requests = [GpuRequest(1, 10, gpus, "a"), GpuRequest(2, 50, gpus, "b"), GpuRequest(3, EXCLUSIVE, gpus)]
    available = dict.fromkeys(gpus, 80)
    assert select_gpu(requests[2], requests, available) is None
    assert select_gpu(GpuRequest(4, 30, gpus), requests, available) == "b"
    assert select_gpu(GpuRequest(4, 31, gpus), requests, available) is None


def test_out_of_memory_is_retried_exclusively_after_tensors_are_freed(install_gpus):
    install_gpus([80 * GB])
    reservations, tensors = [], []

    def run_job_body(device):
        reservations.append([request.required_bytes for request in list_requests()])
        if tensors:
            return tensors[0]() is None
        tensors.append(weakref.ref(tensor := torch.ones(1)))
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {tensor.nbytes} bytes.")

    assert devices.run_on_device("auto", lambda: GB, run_job_body)
    assert reservations == [[GB], [EXCLUSIVE]]


@pytest.mark.parametrize(("message", "attempt_count"), [("CUDA out of memory", 2), ("shape mismatch", 1)])
def test_only_out_of_memory_is_retried_and_only_once(install_gpus, message, attempt_count):
    launches = install_gpus([80 * GB])

    def run_job_body(device):
        raise RuntimeError(message)

    with pytest.raises(RuntimeError, match=message):
        devices.run_on_device("auto", lambda: GB, run_job_body)
    assert len(launches) == attempt_count
    assert list_requests() == []


def test_estimate_covers_work_sizes_search_cache_and_graph_pool(umls):
    baseline = estimate_gpu_bytes(BUILT_IN["traversal"].settings_type(), umls)
    assert baseline > 0.6 * GB + 4 * 4 * GPU_SIZES.tile_elements
    assert estimate_gpu_bytes(BUILT_IN["qto"].settings_type(memory_mb=9000), umls) >= baseline + 9000 * 2**20
    settings = BUILT_IN["gnn-qe"].settings_type(batch_size=10**5)
    step_bytes = sum(settings.memory(umls.entity_count, umls.relation_count, "").values())
    estimate = estimate_gpu_bytes(settings, umls, build=lambda: torch.nn.Linear(10**9, 1))
    assert estimate > baseline + 2 * step_bytes + 20 * 10**9


def test_auto_keeps_only_short_jobs_on_small_graphs_on_cpu():
    short, long = ([BUILT_IN["gqe"].settings_type(steps=steps)] for steps in (100, 100_000))
    assert select_job_device("auto", "small", 6000) == select_job_device("auto", "small", 6000, short) == "cpu"
    assert select_job_device("auto", "small", 6000, long) == select_job_device("auto", "medium", 6000) == "auto"
    assert select_job_device("cuda", "small", 6000, short) == "cuda"


SHORT_RUN = QUICK_CONFIG | {"methods": ["lmpnn", "fit"], "settings": {"lmpnn": {"steps": 5}, "fit": {"tune": False}}}


@pytest.mark.slow
def test_short_jobs_never_query_cuda(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", partial(pytest.fail, "A short job listed the GPUs."))
    monkeypatch.chdir(tmp_path)
    assert all(job.marker.exists() for job in run_jobs(SHORT_RUN).list_required_jobs())


@pytest.mark.slow
def test_each_stage_reserves_its_estimate_and_can_be_repeated(monkeypatch, tmp_path):
    estimates = []

    def run_twice(requested, estimate_bytes, run_job_body):
        assert requested == "cuda"
        estimates.append(estimate_bytes())
        run_job_body(CPU)
        return run_job_body(CPU)

    for stage in (method_stage, predictor_stage):
        monkeypatch.setattr(stage, "run_on_device", run_twice)
    monkeypatch.chdir(tmp_path)
    run_jobs(SHORT_RUN | {"device": "cuda"})
    assert len(estimates) == 6
    assert all(2 * GB < estimate < 10 * GB for estimate in estimates)


def test_cpu_job_process_hides_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    run_job = partial(devices.run_on_device, "cpu", lambda: GB, lambda device: os.environ["CUDA_VISIBLE_DEVICES"])
    assert run_job() == "0"
    monkeypatch.setattr(sys, "argv", ["openworld", "stage", "{}"])
    assert run_job() == ""


def test_gpu_jobs_request_two_threads_unless_they_mine_rules():
    plan = make_plan({"datasets": ["fb15k237"]})
    titles = ("train gqe", "evaluate qto", "train calibrated", "evaluate instant", "sample train")
    requests = [ResourceRequest(plan, find_job(plan, title)) for title in titles]
    assert [request.get_thread_count(has_gpu=True) for request in requests] == [2, 2, 8, 8, 8]
    assert {request.get_thread_count(has_gpu=False) for request in requests} == {8}


@pytest.mark.parametrize(("core_count", "expected"), [(2, [1, 1, 2]), (16, [4, 4, 8]), (None, [8, 8, 8])])
def test_predictor_and_its_three_folds_share_the_cores(core_count, expected):
    plan = make_plan({"datasets": ["fb15k237"], "methods": ["calibrated"]})
    jobs = [next(job for job in plan.jobs.values() if job.stage == stage) for stage in ("pretrain", "fold", "train")]
    assert [ResourceRequest(plan, job).get_thread_count(core_count=core_count) for job in jobs] == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [({}, [0, 0, 0]), ({"device": "cuda"}, [1, 1, 1]), ({"settings": {"gqe": {"steps": 10**5}}}, [0, 1, 0])],
)
def test_jobs_on_small_file_request_gpu_only_if_they_use_it(config, expected):
    plan = make_plan(config)
    jobs = [find_job(plan, title) for title in ("pretrain complex", "train gqe", "evaluate gqe")]
    assert [ResourceRequest(plan, job).get_gpu_count() for job in jobs] == expected
    table = JobTable("default", "", [], [], {"job": {"json": jobs[0].to_json(0)}}, is_on_cluster=True)
    assert json.loads(table.get_job_json("job", gpu_count=0).text)["device"] == config.get("device", "cpu")
