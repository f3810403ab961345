"""Stops a job whose code was edited after planning, so that no result is stored under another code's fingerprint."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from openworld.errors import OpenWorldError
from openworld.pipeline.fingerprints import compute_code_fingerprint, get_last_edit_time
from openworld.utils.paths import PACKAGE_DIRECTORY

_active_guards: list[_CodeGuard] = []


class _CodeGuard:
    def __init__(self, sources: list[Path], fingerprint: str, last_edit: int) -> None:
        self.sources, self.fingerprint, self.last_edit = sources, fingerprint, last_edit
        self.plugin_directories = {path.parent for path in sources if not path.is_relative_to(PACKAGE_DIRECTORY)}

    def check_fingerprint(self) -> None:
        if compute_code_fingerprint(*self.sources) != self.fingerprint:
            raise OpenWorldError("This job's code has changed since the run began. Run it again.")

    def check_module(self, path: Path) -> None:
        if path.is_relative_to(PACKAGE_DIRECTORY):
            needs_check = path.stat().st_ctime_ns > self.last_edit
        else:  # a plugin's directory may contain a virtual environment
            needs_check = "site-packages" not in path.parts and any(map(path.is_relative_to, self.plugin_directories))
        if needs_check:
            self.check_fingerprint()


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec" and _active_guards and (file_name := arguments[0].co_filename).endswith(".py"):
        _active_guards[-1].check_module(Path(file_name))


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


@contextmanager
def guard_code(sources: list[Path], fingerprint: str, last_edit: int) -> Iterator[None]:
    """Check the code on entry, and again whenever the block imports a module of the package or of a plugin.

    An edit of a module that the job has already imported does not affect the job, and does not stop it.

    Args:
        sources: The modules that `fingerprint` starts from.
        fingerprint: The code's fingerprint in the plan.
        last_edit: The result of `get_last_edit_time` at planning.
    """
    guard = _CodeGuard([path.resolve() for path in sources], fingerprint, last_edit)
    if guard.plugin_directories or get_last_edit_time() != last_edit:
        guard.check_fingerprint()
    _install_audit_hook()
    _active_guards.append(guard)
    try:
        yield
    finally:
        _active_guards.remove(guard)
