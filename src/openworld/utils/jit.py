"""Compiles the numba kernels of the path predictor. They are few and simple, to keep first-use latency low."""

import logging
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event

logger = logging.getLogger(__name__)


class _CompilationListener(event.Listener):
    """Logs once that compilation has started. numba sends no event for a cached kernel."""

    has_logged = False

    def on_start(self, started: event.Event) -> None:
        if not self.has_logged and started.data["dispatcher"].py_func.__module__.startswith(
            "openworld.predictors.paths"
        ):
            self.has_logged = True
            logger.info("Compiling the rule miner. This takes a few seconds, once after installing.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` with numba. It must not allocate or call another kernel, which halves compilation time."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)


def make_record_dtype(scalar_type: type, field_names: str) -> np.dtype:
    """Return a structured dtype with a field of `scalar_type` for each of the space-separated `field_names`."""
    return np.dtype([(name, scalar_type) for name in field_names.split()], align=True)


def to_unstructured(records: np.ndarray) -> np.ndarray:
    """Return a [..., fields] view of `records`, whose fields all have one dtype."""
    return records.view(records.dtype[0]).reshape(*records.shape, len(records.dtype.descr))
