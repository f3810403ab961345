"""The package works for a container's user, who may have no name and no home directory."""

import os
import subprocess
import sys


def test_kernels_compile_without_user_name_or_writable_home(tmp_path):
    """Root may write anywhere, so the refusals are pretended."""
    code = """
import getpass, os, pwd
def nameless(uid): raise KeyError(uid)
pwd.getpwuid, os.access = nameless, lambda path, mode: str(path).startswith(os.environ["TMPDIR"])
import openworld, numba
from numba.core import caching
caching.InTreeCacheLocator.from_function = classmethod(lambda *arguments: None)
from openworld.queries import kernels
print(getpass.getuser(), kernels.execute.stats.cache_path)
"""
    environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment | {"HOME": "/proc/none", "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{os.getuid()} {tmp_path}/openworld-{os.getuid()}/numba")
