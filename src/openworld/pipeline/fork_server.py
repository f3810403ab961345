"""Imports PyTorch once for a local run, and forks a process for each job.

On a small graph, most jobs take less time than that import. Snakemake still manages each job's client process, which
passes its standard streams to the fork and exits with the fork's status.
"""

import fcntl
import gc
import importlib
import json
import os
import runpy
import socket
import socketserver
import subprocess
import sys
import tempfile
from contextlib import suppress

from openworld.pipeline.stage_table import STAGES
from openworld.utils.runtime import tune_allocator

ADDRESS_VARIABLE = "OPENWORLD_FORK_SERVER"
# Libraries read these when they are imported, so the server can run only jobs with the same values.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# A fork cannot use CUDA if its parent has initialised it, as `torch.cuda.is_available` does by default.
FORK_SAFE_CUDA_CHECK = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
LIBRARIES = ("torch", "torch._dynamo", "numba", "pandas", "pyarrow.compute", "pyarrow.parquet", "scipy.sparse")
STREAMS = (0, 1, 2)
KILLED_EXIT_STATUS = 137


class ForkServer:
    """This class manages the server process. While it is open, child processes can use `run_forked`."""

    def __init__(self) -> None:
        self.socket_directory = tempfile.TemporaryDirectory(prefix="openworld-")  # accessible only to this user
        address = os.path.join(self.socket_directory.name, "jobs")
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, address, str(os.getpid())],
            env=os.environ | SINGLE_THREAD_ENVIRONMENT | FORK_SAFE_CUDA_CHECK,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        os.environ[ADDRESS_VARIABLE] = address

    def close(self) -> None:
        """Terminate the server and delete its socket."""
        del os.environ[ADDRESS_VARIABLE]
        self.process.terminate()
        self.process.wait()
        self.socket_directory.cleanup()


def run_forked(job: str) -> int | None:
    """Run this process's command for the JSON `job` in a fork, and return its exit status, or None to run it here."""
    address = os.environ.pop(ADDRESS_VARIABLE, None)
    if not address or not SINGLE_THREAD_ENVIRONMENT.items() <= os.environ.items():
        return None
    if not (spec := STAGES.get(json.loads(job)["stage"])) or not spec.uses_torch:
        return None
    request = {"arguments": sys.argv, "environment": dict(os.environ), "folder": os.getcwd()}
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            liveness_fd, _ = os.pipe()  # the write end closes when this process exits
            socket.send_fds(connection, [b"\0"], [liveness_fd, *STREAMS])
            connection.sendall(json.dumps(request).encode() + b"\n")
            if not connection.recv(1):
                return None
        except OSError:
            return None
        return (connection.recv(1) or [KILLED_EXIT_STATUS])[0]


class _JobHandler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        _, (liveness_fd, *streams), _, _ = socket.recv_fds(self.connection, 1, 1 + len(STREAMS))
        request = json.loads(self.rfile.readline())
        # If the client process exits, the closed pipe raises SIGIO, which terminates the fork.
        fcntl.fcntl(liveness_fd, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(liveness_fd, fcntl.F_SETFL, os.O_ASYNC)
        self.connection.sendall(b"\0")
        for received_fd, standard_fd in zip(streams, STREAMS, strict=True):
            os.dup2(received_fd, standard_fd)
            os.close(received_fd)
        # The old stream objects cache the type of file that they were opened on.
        sys.stdout, sys.stderr = (
            os.fdopen(descriptor, "w", 1, errors="backslashreplace") for descriptor in STREAMS[1:]
        )
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["environment"])
        sys.argv = request["arguments"]
        try:
            runpy.run_module("openworld", run_name="__main__")
        except SystemExit as system_exit:
            with suppress(OSError):
                sys.stdout.flush()
            self.connection.sendall(
                bytes([system_exit.code if isinstance(system_exit.code, int) else bool(system_exit.code)])
            )


class _Server(socketserver.ForkingUnixStreamServer):
    max_children = request_queue_size = 1024  # Snakemake limits the jobs
    parent_pid: int

    def service_actions(self) -> None:
        super().service_actions()
        if os.getppid() != self.parent_pid:  # the run was killed
            os._exit(0)


if __name__ == "__main__":
    server = _Server(sys.argv[1], _JobHandler)  # jobs wait in its queue from here on
    server.parent_pid = int(sys.argv[2])
    tune_allocator()
    for library in LIBRARIES:
        importlib.import_module(library)
    if sys.modules["torch"].cuda.is_initialized():
        sys.exit("An import initialised CUDA, so each job runs in its own process.")
    gc.freeze()  # so that no fork's collector copies these pages
    server.serve_forever()
