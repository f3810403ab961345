"""Reservations of GPU memory, shared by all of one user's processes and threads on a host.

Each request is one file on which its owner holds `flock`. The kernel releases that lock when the process ends, even
by SIGKILL, so a file that can be locked is stale and is deleted.
"""

import fcntl
import json
import math
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from openworld.utils.locks import acquire_file_lock

EXCLUSIVE = math.inf  # as `required_bytes`, it leaves no memory for another job
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class GpuRequest:
    """One job's entry in the ledger.

    Attributes:
        ticket: Its position in the order of arrival.
        required_bytes: The memory to reserve.
        candidates: The UUIDs of the GPUs that it accepts. Indices differ between values of CUDA_VISIBLE_DEVICES.
        gpu: The UUID of the GPU that it holds, or None while it waits.
    """

    ticket: int
    required_bytes: float
    candidates: Sequence[str]
    gpu: str | None = None


def select_gpu(job: GpuRequest, requests: Sequence[GpuRequest], available_bytes: dict[str, float]) -> str | None:
    """Return the GPU on which `job` may start now, or None if it must wait.

    Waiting requests are served in ticket order. One that fits nowhere closes its least reserved GPU to later requests,
    so that it cannot starve. A GPU without reservations admits any request, so the first request cannot deadlock.
    """
    reserved: dict[str, float] = defaultdict(float)
    for request in requests:
        if request.gpu:
            reserved[request.gpu] += request.required_bytes
    earlier = sorted(
        (request for request in requests if not request.gpu and request.ticket < job.ticket), key=lambda r: r.ticket
    )
    for request in (*earlier, job):
        headroom = {gpu: available_bytes.get(gpu, 0) - reserved[gpu] for gpu in request.candidates}
        fitting = [gpu for gpu in headroom if not reserved[gpu] or request.required_bytes <= headroom[gpu]]
        gpu = max(fitting, key=headroom.__getitem__, default=None)
        if gpu:
            reserved[gpu] += request.required_bytes
        else:
            reserved[min(request.candidates, key=reserved.__getitem__)] = EXCLUSIVE
    return gpu


@contextmanager
def reserve_gpu(
    candidates: Sequence[str], required_bytes: float, get_available_bytes: Callable[[str], float]
) -> Iterator[str]:
    """Wait until one of the GPUs in `candidates` has `required_bytes`, and yield its UUID while they are reserved."""
    with ExitStack() as stack:
        with _lock_ledger() as directory:
            ticket = 1 + max((request.ticket for request in _read_requests(directory)), default=0)
            job, path = GpuRequest(ticket, required_bytes, candidates), directory / f"{ticket}.json"
            fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
            stack.callback(path.unlink, missing_ok=True)
            path.write_text(json.dumps(asdict(job)))
        while True:
            available_bytes = {gpu: get_available_bytes(gpu) for gpu in candidates}
            with _lock_ledger():
                if gpu := select_gpu(job, _read_requests(directory), available_bytes):
                    path.write_text(json.dumps(asdict(replace(job, gpu=gpu))))
                    break
            time.sleep(POLL_SECONDS)
        yield gpu


def list_requests() -> list[GpuRequest]:
    """Return the requests of all live jobs, running or waiting."""
    with _lock_ledger() as directory:
        return _read_requests(directory)


@contextmanager
def _lock_ledger() -> Iterator[Path]:
    """Yield the ledger's directory, with the lock under which requests are read and written."""
    directory = Path(tempfile.gettempdir(), f"openworld-{os.getuid()}-gpus")
    directory.mkdir(mode=0o700, exist_ok=True)
    if (owner := directory.lstat().st_uid) != os.getuid():
        raise PermissionError(f"{directory} belongs to user {owner}. Set TMPDIR to another directory.")
    with acquire_file_lock(directory / "ledger.lock"):
        yield directory


def _read_requests(directory: Path) -> list[GpuRequest]:
    requests = []
    for path in directory.glob("*.json"):
        try:
            file = path.open()
        except FileNotFoundError:  # its owner has just released it
            continue
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                with suppress(json.JSONDecodeError):  # its owner is ending after a failed write
                    requests.append(GpuRequest(**json.load(file)))
            else:
                path.unlink(missing_ok=True)
    return requests
