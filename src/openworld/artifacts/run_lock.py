"""Detects whether a run of the workflow is in progress in the working directory."""

import atexit
import fcntl
import os
import socket
from contextlib import suppress

lazy import psutil

from openworld.artifacts.store import STORE

PROCESS_DIRECTORY = STORE / ".processes"  # an empty file `<pid>@<host>` for each run, where `flock` is not supported


class RunLock:
    """Every run holds this lock in shared mode, which distinguishes its files from those of a killed run."""

    def __init__(self) -> None:
        STORE.mkdir(parents=True, exist_ok=True)
        self.handle = (STORE / "runs.lock").open("a+")

    def try_acquire_exclusive(self) -> bool:
        """Try to acquire the lock exclusively without blocking, and return whether no run is in progress."""
        try:
            fcntl.flock(self.handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            return not any(_may_be_running(*path.name.split("@", 1)) for path in PROCESS_DIRECTORY.glob("*@*"))
        return True

    def acquire_shared(self) -> None:
        """Hold the lock in shared mode until `release` or the end of the process."""
        try:
            fcntl.flock(self.handle, fcntl.LOCK_SH)
        except OSError:
            PROCESS_DIRECTORY.mkdir(exist_ok=True)
            (path := (PROCESS_DIRECTORY / f"{os.getpid()}@{socket.gethostname()}").absolute()).touch()
            atexit.register(path.unlink, missing_ok=True)

    def release(self) -> None:
        """Release the lock."""
        self.handle.close()


def _may_be_running(process_id: str, host: str) -> bool:
    with suppress(psutil.NoSuchProcess):
        return host != socket.gethostname() or psutil.Process(int(process_id)).status() != psutil.STATUS_ZOMBIE
    return False
