"""Displays a run's progress as a Snakemake logger plugin: live on a terminal, and otherwise one line per job."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
from snakemake.cli import get_argument_parser
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from openworld.artifacts import store
from openworld.errors import OpenWorldError
from openworld.pipeline.stage_table import STAGES
from openworld.pipeline.summary import iter_summary_lines
from openworld.pipeline.workflow_hooks import Supervisor, supervisor_callback
from openworld.utils.escaping import escape_multiline_text
from openworld.utils.serialization import read_json

PLUGIN_NAME = "openworld"
MAX_ROWS = 20
# With these, Snakemake's own output is what the user has requested.
NATIVE_OUTPUT_OPTIONS = (
    *("verbose", "dryrun", "printshellcmds", "logger", "debug", "debug_dag", "print_compilation"),
    *("lint", "report", "list_rules", "list_target_rules", "dag", "rulegraph", "filegraph", "d3dag", "archive"),
    *("summary", "detailed_summary", "list_changes", "list_input_changes", "list_params_changes", "list_untracked"),
    *("unlock", "touch", "cleanup_metadata", "delete_all_output", "delete_temp_output"),
)


@dataclass
class RunningJob:
    """This class describes a job that has started."""

    title: str
    log: Path
    started: float = field(default_factory=time.monotonic)
    scheduler_message: str = ""  # why the executor says that it failed
    scheduler_logs: list[Path] = field(default_factory=list)

    def format_status(self) -> list[str]:
        """Return the job's step, validation score and remaining time as table cells."""
        with suppress(OSError, ValueError):
            status = json.loads(self.log.with_name(store.STATUS_FILE).read_text())
            validation = "" if status["validation"] is None else f"validation {status['validation']:.3f}"
            step = f"{status['activity']} {status['done']:,} of {status['total']:,}"
            return [step, validation, f"{_format_duration(status['seconds_left'])} left"]
        return [f"for {_format_duration(time.monotonic() - self.started)}", "", ""]


def _format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder:02}" if minutes >= 60 else f"{minutes}:{remainder:02}"


class ProgressDisplay:
    """This class tracks Snakemake's log events and renders the run's progress."""

    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.live: Live | None = None
        self.running: dict[int, RunningJob] = {}
        self.failed: dict[int, RunningJob] = {}
        self.errors: list[str] = []  # Snakemake's own
        self.done = self.total = 0
        self.started = time.monotonic()
        self.supervisor: Supervisor | None = None

    def attach_supervisor(self, supervisor: Supervisor) -> None:
        """Display the run that `supervisor` has planned."""
        self.supervisor = supervisor

    @property
    def was_interrupted(self) -> bool:
        """Return whether the run received SIGINT."""
        return bool(self.supervisor and self.supervisor.interrupted)

    def handle_event(self, event: LogEvent | None, record: Any) -> None:
        """Update the display for Snakemake's log `record`, whose type is `event`."""
        match event:
            case LogEvent.RUN_INFO:
                self.total = record.stats["total"] - record.stats.get("all", 0)
                if self.console.is_terminal and not self.live:
                    self.live = Live(get_renderable=self._render_table, console=self.console, transient=True)
                    self.live.start()
            case LogEvent.JOB_INFO if record.log and self.supervisor:
                self.failed.pop(record.jobid, None)  # it is being retried
                self.running[record.jobid] = _describe_job(self.supervisor, record)
            case LogEvent.JOB_FINISHED if record.job_id in self.running:
                self.done += 1
                self._finish(self.running.pop(record.job_id))
            case LogEvent.JOB_ERROR if record.jobid in self.running:
                job = self.failed[record.jobid] = self.running.pop(record.jobid)
                job.scheduler_message = (record.rule_msg or "").partition("sbatch call:")[0].strip()
                job.scheduler_logs = [Path(path).absolute() for path in record.log[1:]]
                if not self.was_interrupted:
                    self.console.print(f"{job.title}: failed", style="red")
            case LogEvent.ERROR | None if record.levelno >= logging.ERROR:
                self.errors.append(record.getMessage())

    def _finish(self, job: RunningJob) -> None:
        warnings = []
        with suppress(OSError, OpenWorldError):
            warnings = read_json(job.log.with_name(store.FINISHED_FILE))["warnings"]
        if not job.log.is_relative_to(store.STORE.absolute()):
            with suppress(OSError):
                warnings = [line for line in job.log.read_text("utf-8").splitlines() if line.startswith("MLflow")]
        if warnings or not self.live:
            line = f"[{self.done}/{self.total}] {job.title} ({_format_duration(time.monotonic() - job.started)})"
            line = " ".join([f"{line}:" if warnings else line, *warnings])
            self.console.print(escape_multiline_text(line.replace("\n", " ")))

    def _render_table(self) -> Group:
        running = list(self.running.values())
        waiting_count = self.total - self.done - len(running) - len(self.failed)
        counts = [f"{self.done} of {self.total} jobs done", f"{len(running)} running", f"{waiting_count} waiting"]
        counts += [f"{len(self.failed)} failed"] if self.failed else []
        heading, rows = Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
        elapsed = _format_duration(time.monotonic() - self.started)
        heading.add_row(ProgressBar(self.total, self.done, width=20), Text(", ".join(counts)), elapsed)
        for job in running[:MAX_ROWS]:
            rows.add_row(*(Text(cell, no_wrap=True, overflow="ellipsis") for cell in (job.title, *job.format_status())))
        return Group(heading, rows)

    def close(self, *, succeeded: bool) -> None:
        """Stop the live display, and print the summary and any errors. `succeeded` is Snakemake's outcome."""
        if self.live:
            self.live.stop()
        if self.was_interrupted:
            self.console.print("Stopped. What has finished is kept, and the same command goes on from here.")
            if self.running and self.supervisor and not self.supervisor.can_cancel_jobs:
                self.console.print("The submitted jobs keep running, because --cluster-generic-cancel-cmd is not set.")
            return
        if (supervisor := self.supervisor) and (succeeded or self.failed):
            with chdir(supervisor.root):
                for line in iter_summary_lines(supervisor.record):
                    self.console.print(line)
        for job in self.failed.values():
            self.console.print(escape_multiline_text(f"\nCould not {job.title}: {_read_failure_cause(job)}"))
            if job.log.is_file() and job.log.stat().st_size:
                self.console.print(f"Its log: {os.path.relpath(job.log)}")
            for path in job.scheduler_logs:
                self.console.print(f"The scheduler's log: {os.path.relpath(path)}")
        if succeeded or self.failed:
            return
        if supervisor and supervisor.has_other_run and any("--unlock" in error for error in self.errors):
            self.console.print("It writes some of the same files. Wait until it has ended, or stop it.")
        else:
            self.console.print("\n".join(self.errors), end="\n" if self.errors else "")


def _describe_job(supervisor: Supervisor, record: Any) -> RunningJob:
    """Return the title and log of the job that Snakemake's log `record` announces."""
    if job := supervisor.plan.jobs.get(f"{record.rule_name}/{record.wildcards.get('job')}"):
        title = job.title
    elif file := record.wildcards.get("file"):
        title = f"{'export' if record.rule_name == 'export' else 'publish'} {file}"
    else:
        title = next(spec.title for spec in STAGES.values() if spec.view_rule == record.rule_name)
    return RunningJob(title, supervisor.root / record.log[0])


def _read_failure_cause(job: RunningJob) -> str:
    if cause := store.read_failure(job.log.parent):
        return cause
    with suppress(OSError):
        log = job.log.read_text("utf-8", "replace").strip()
        if "Error: " in log:
            return log.rpartition("Error: ")[2]
    if job.scheduler_message:
        return job.scheduler_message
    return "the process exited without an error message. It may have exceeded `mem_mb` or `runtime`."


class LogHandler(LogHandlerBase):
    """This handler forwards Snakemake's log records to `view`."""

    view: ClassVar[ProgressDisplay]

    writes_to_stream = has_filter = has_formatter = True
    writes_to_file = needs_rulegraph = False

    def emit(self, record: logging.LogRecord) -> None:
        """Forward `record` to the display."""
        self.view.handle_event(getattr(record, "event", None), record)


@contextmanager
def enable_progress_display(arguments: list[str], quiet_variable: str) -> Iterator[list[str]]:
    """Yield the extra Snakemake arguments that enable the progress display.

    There are none if `arguments` request Snakemake's own output. Otherwise the environment variable `quiet_variable` is
    set.
    """
    LoggerPluginRegistry().register_plugin(PLUGIN_NAME, sys.modules[__name__])
    options = get_argument_parser().parse_known_args(arguments)[0]
    if options.quiet is not None or any(getattr(options, option, None) for option in NATIVE_OUTPUT_OPTIONS):
        yield []
        return
    view = LogHandler.view = ProgressDisplay()
    os.environ[quiet_variable] = "1"
    try:
        with supervisor_callback.set(view.attach_supervisor):
            yield ["--logger", PLUGIN_NAME]
    except SystemExit as system_exit:
        view.close(succeeded=not system_exit.code)
        raise SystemExit(130 if view.was_interrupted else system_exit.code) from None
    finally:
        if view.live:
            view.live.stop()
