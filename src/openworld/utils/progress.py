"""Reports progress on a terminal, or in a job's status file for the workflow's progress display."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

UPDATE_INTERVAL_SECONDS = 0.5

status_file: ContextVar[Path | None] = ContextVar("status_file", default=None)


@dataclass
class ProgressTask:
    """Counts the completed units of one activity and renders them at a limited rate."""

    activity: str
    done: int
    total: int
    render_callback: Callable[[ProgressTask], None]
    validation: float | None = None
    advanced_count: int = 0  # units completed by this process
    start_time: float = field(default_factory=time.monotonic)
    last_render_time: float = 0.0

    def advance(self, count: int = 1) -> None:
        """Add `count` completed units, and render if `UPDATE_INTERVAL_SECONDS` have passed since the last render."""
        self.done += count
        self.advanced_count += count
        if time.monotonic() - self.last_render_time > UPDATE_INTERVAL_SECONDS:
            self.last_render_time = time.monotonic()
            self.render_callback(self)

    @property
    def seconds_left(self) -> float:
        """Estimate the remaining seconds from this process's mean rate."""
        return (time.monotonic() - self.start_time) * (self.total - self.done) / max(1, self.advanced_count)


@contextmanager
def track_progress(activity: str, total: int, done: int = 0) -> Iterator[ProgressTask]:
    """Yield a task with `done` of `total` units completed. `activity` names the unit, such as `step`."""
    if path := status_file.get():
        yield ProgressTask(activity, done, total, lambda task: _write_status(path, task))
        return
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task(activity, total=total, completed=done)
        yield ProgressTask(activity, done, total, lambda task: progress_bar.update(task_id, completed=task.done))


def _write_status(path: Path, task: ProgressTask) -> None:
    status = {key: getattr(task, key) for key in ("activity", "done", "total", "validation", "seconds_left")}
    with suppress(OSError):  # a full disk is reported when the result is written
        (temporary_path := path.with_suffix(".partial")).write_text(json.dumps(status))
        temporary_path.replace(path)
