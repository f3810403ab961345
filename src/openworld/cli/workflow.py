"""This module defines `openworld run` and `openworld stage`."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
lazy from snakemake.cli import main as snakemake

from openworld.cli.options import resolve_config_path
from openworld.utils.paths import PROJECT_DIRECTORY
from openworld.utils.runtime import tune_allocator
lazy from openworld.config.overlays import exit_on_config_error, load_merged_config
lazy from openworld.pipeline.fork_server import run_forked
lazy from openworld.pipeline.progress_display import enable_progress_display
lazy from openworld.pipeline.runner import run_job

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
QUIET_VARIABLE = "OPENWORLD_LOG_ONLY"


def _split_option(argument: str) -> list[str]:
    """Return `--option=value` as two arguments if the option takes the name of a preset or a profile."""
    is_named = argument.startswith(("--configfile=", "--configfiles=", "--workflow-profile="))
    return argument.split("=", 1) if is_named else [argument]


def run(context: typer.Context) -> None:
    """Run the workflow in this directory. All arguments go to Snakemake; a preset or profile may be given by name."""
    arguments = [*_split_option(argument) for argument in context.args]
    core_arguments, flag, overlays = ["--cores", "all"], "", []
    for index, value in enumerate(arguments):
        if value.startswith("-"):
            flag = value
        elif flag in ("--configfile", "--configfiles"):
            overlays.append(resolve_config_path(value))
            arguments[index] = str(overlays[-1])
        elif (
            flag == "--workflow-profile"
            and (bundled_profile := PROJECT_DIRECTORY / "workflow/profiles" / Path(value).name).is_dir()
        ):
            arguments[index] = value if Path(value, "config.yaml").is_file() else str(bundled_profile)
            core_arguments = []  # use the profile's core count, which on a cluster differs from this host's
    with exit_on_config_error():  # Snakemake would expand any number of aliases
        load_merged_config(path for path in overlays if path.is_file())
    sys.argv = [
        "snakemake",
        "--snakefile",
        str(PROJECT_DIRECTORY / "Snakefile"),
        *core_arguments,
        "--keep-going",
        "--rerun-incomplete",
    ]
    sys.argv += arguments
    # Run in this process, so that Snakemake receives Ctrl-C and unlocks the working directory.
    with enable_progress_display(sys.argv[1:], QUIET_VARIABLE) as extra_arguments:
        snakemake([*sys.argv[1:], *extra_arguments])


def stage(
    job: Annotated[str, typer.Argument(help="JSON: `stage`, and the arguments of that stage's function.")],
    log: Annotated[Path | None, typer.Option(help="A file to which log messages are also written.")] = None,
) -> None:
    """Run one job of the workflow, without Snakemake."""
    if (status := run_forked(job)) is not None:
        raise typer.Exit(status)
    tune_allocator()
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
        if os.environ.get(QUIET_VARIABLE):
            with log.open("a") as file:
                os.dup2(file.fileno(), sys.stdout.fileno())
                os.dup2(file.fileno(), sys.stderr.fileno())
        else:
            logging.getLogger("openworld").addHandler(logging.FileHandler(log, encoding="utf-8"))
    run_job(job)
