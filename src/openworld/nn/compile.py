"""Compile element-wise operations into fused loops. Compilation is slow, so only large-graph recipes enable it."""

import logging
import os
import subprocess
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


@cache
def find_compiler_error() -> str | None:
    """Return why `torch.compile` would fail, or None. It requires C++20, which GCC supports from version 10."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers are not installed"
    compiler = os.environ.get("CXX", "g++")
    try:
        process = subprocess.run(
            [compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", "-"], input=b"", capture_output=True, check=False
        )
    except OSError:
        return f"there is no {compiler}"
    return f"{compiler} does not know C++20" if process.returncode else None


@cache
def can_compile() -> bool:
    """Return whether `torch.compile` works on this host, and log one warning if it does not."""
    if error := find_compiler_error():
        logger.warning("Running more slowly, without compiled loops, because %s.", error)
    return error is None


@cache
def compile_if_enabled(function: Callable[..., Tensor], enabled: bool = True) -> Callable[..., Tensor]:
    """Return `function` compiled if `enabled` is true and a C++ compiler is available, and otherwise unchanged."""
    return torch.compile(function, dynamic=True) if enabled and can_compile() else function
