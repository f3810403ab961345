"""Runs one job from its line of JSON."""

import inspect
import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call

from openworld.artifacts import store
from openworld.artifacts.layout import NOT_APPLICABLE_FILE
from openworld.errors import NotApplicableError, OpenWorldError
from openworld.pipeline.code_guard import guard_code
from openworld.pipeline.stage_table import STAGES, StageSpec
from openworld.tracking.system_metrics import record_system_metrics
from openworld.utils import progress
from openworld.utils.hashing import compute_fingerprint, hash_file
from openworld.utils.locks import acquire_file_lock
from openworld.utils.runtime import get_peak_host_memory_mb
from openworld.utils.serialization import Record, read_json, write_json, write_text

ATTEMPT_FILE = ".attempt"  # identifies the inputs from which the checkpoint beside it was trained


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def run_job(line: str) -> None:
    """Run the job that the JSON `line` describes."""
    try:
        job = json.loads(line)
        spec = STAGES[job["stage"]]
    except ValueError, KeyError, TypeError:
        raise OpenWorldError(f"Give a JSON object whose `stage` is one of: {', '.join(STAGES)}.") from None

    arguments = {name: value for name, value in job.items() if name not in ("stage", "planned")}
    if planned := job.get("planned"):
        _run_stored(Path(arguments["output"]), spec, arguments, planned)
    else:
        _call(spec.load_function(), arguments)


def _call(function: Callable[..., Any], arguments: Record) -> None:
    try:
        validate_call(function)(**arguments)
    except ValidationError as error:
        raise OpenWorldError("; ".join(f"{detail['loc'][0]}: {detail['msg']}" for detail in error.errors())) from None


def _run_stored(directory: Path, spec: StageSpec, arguments: Record, planned: Record) -> None:
    # The same job may still be running, for another experiment or as an orphan of a killed run.
    with acquire_file_lock(directory / store.LOCK_FILE):
        if not _has_valid_result(directory, planned):
            (directory / store.FAILURE_FILE).unlink(missing_ok=True)
            try:
                _compute_and_install(directory, spec, arguments, planned)
            except Exception as error:
                with suppress(OSError):
                    (directory / store.FAILURE_FILE).write_text(format_failure(error), "utf-8")
                raise
        (directory / store.MARKER_FILE).touch()


def _has_valid_result(directory: Path, planned: Record) -> bool:
    """Return whether the result in `directory` is current and, if the job is forced, was computed by this run."""
    if not (manifest := store.read_manifest(directory)) or planned["forced_by"] not in (
        None,
        manifest.get("forced_by"),
    ):
        return False
    return store.StoreSnapshot().is_current(directory.relative_to(store.STORE).as_posix())


def _compute_and_install(directory: Path, spec: StageSpec, arguments: Record, planned: Record) -> None:
    """Compute the job in `directory`, or in a staging directory if that would overwrite a stored result."""
    staging_directory = store.get_staging_directory(directory)
    is_staged = (directory / store.FINISHED_FILE).exists() or staging_directory.exists()
    output = staging_directory if is_staged else directory
    if not _has_valid_result(output, planned):
        _compute(directory, spec, arguments | {"output": output}, planned)
    if is_staged:
        store.install_staged_result(directory)
        (directory / store.STATUS_FILE).unlink(missing_ok=True)


def _compute(directory: Path, spec: StageSpec, arguments: Record, planned: Record) -> None:
    output, start_time = arguments["output"], time.perf_counter()
    needs = _read_input_ids(planned["needs"])
    _discard_outdated_attempt(output, needs)
    logging.getLogger("openworld").addHandler(warning_handler := _WarningCollector())
    try:
        _check_applicable(planned["needs"])
        _check_files(planned["files"])
        with guard_code([Path(path) for path in planned["sources"]], planned["code"], planned["last_edit"]):
            function = spec.load_function()
            if "code" in inspect.signature(function).parameters:
                arguments = arguments | {"code": planned["code"]}
            sampler = record_system_metrics(output) if spec.trains_model else nullcontext()
            with progress.status_file.set(directory / store.STATUS_FILE), sampler:
                _call(function, arguments)
    except NotApplicableError as reason:
        write_json(output / NOT_APPLICABLE_FILE, {"reason": str(reason)})
    finally:
        logging.getLogger("openworld").removeHandler(warning_handler)
    _check_files(planned["files"])
    _write_costs(output / store.COSTS_FILE, time.perf_counter() - start_time, planned["includes"])
    if (directory / store.LOG_FILE).exists():
        store.link_or_copy(directory / store.LOG_FILE, output / store.RESULT_LOG_FILE)
    store.mark_finished(output, warning_handler.lines, needs, planned["forced_by"])


def _read_input_ids(jobs: list[str]) -> dict[str, str]:
    """Return the id of the result of each of `jobs`, after checking its files against their digests."""
    for job in (job for job in jobs if not store.is_finished(store.STORE / job)):
        raise OpenWorldError(f"The input {store.STORE / job} is missing or has been modified. Run the workflow again.")
    return {job: store.get_result_id(job) or "" for job in jobs}


def _discard_outdated_attempt(output: Path, needs: dict[str, str]) -> None:
    """Delete what an earlier attempt left in `output`, except a checkpoint that was trained from the same `needs`."""
    attempt_path, attempt = output / ATTEMPT_FILE, compute_fingerprint(needs)
    if not attempt_path.exists() or attempt_path.read_text() != attempt:
        (output / store.CHECKPOINT_FILE).unlink(missing_ok=True)
        write_text(attempt_path, attempt)
    for path in (output / store.FINISHED_FILE, *store.list_result_files(output)):
        path.unlink(missing_ok=True)


def _write_costs(path: Path, seconds: float, included_jobs: list[str]) -> None:
    """Write the costs of this job and `included_jobs` to `path`, in the columns of Snakemake's `benchmark`.

    That directive cannot measure a fork.
    """
    rows: list[Sequence[Any]] = [(seconds, get_peak_host_memory_mb(), time.process_time())]
    rows += [(store.STORE / job / store.COSTS_FILE).read_text().split()[3:] for job in included_jobs]
    wall_times, peaks, cpu_times = ([float(value) for value in column] for column in zip(*rows, strict=True))
    write_text(path, f"s\tmax_rss\tcpu_time\n{sum(wall_times):.2f}\t{max(peaks):.0f}\t{sum(cpu_times):.2f}\n")


def _check_applicable(jobs: list[str]) -> None:
    for path in (store.STORE / job / NOT_APPLICABLE_FILE for job in jobs):
        if path.exists():
            raise NotApplicableError(read_json(path)["reason"])


def _check_files(digests: dict[str, str]) -> None:
    for name, digest in digests.items():
        if hash_file(Path(name)) != digest:
            raise OpenWorldError(f"{name} has changed since the run began. Run it again.")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation on the host or a GPU."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|can't allocate memory", str(error)))


def format_failure(error: Exception) -> str:
    """Return the message to show to the user for `error`."""
    if isinstance(error, OpenWorldError | OSError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory. Lower the job's batch_size, negatives or memory_mb, or give it more."
    return f"{type(error).__name__}: {error}"
