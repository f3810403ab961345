"""This module defines `openworld devices`."""

import itertools
import logging
from typing import Annotated

import typer

from openworld.cli.options import ConfigFiles, load_experiment
from openworld.errors import OpenWorldError
from openworld.utils.text_tables import format_table_row
lazy from openworld.diagnostics.device_parity import DeviceParityCheck
lazy from openworld.methods.registry import load_method_registry
lazy from openworld.nn.compile import find_compiler_error
lazy from openworld.predictors.registry import load_predictor_registry
lazy from openworld.training.device import acquire_device, get_device_name
lazy from openworld.utils.runtime import tune_allocator

COLUMN_WIDTHS = (26, 34, 34)  # fixed, because each row is printed as soon as it is measured


def devices(
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N")] = "auto",
    configfile: ConfigFiles = None,
) -> None:
    """Check that every method's scores match on the CPU and the GPU, and print its throughput on each."""
    logging.getLogger("openworld").setLevel(logging.WARNING)
    tune_allocator()
    plugins = load_experiment(configfile).plugins
    with acquire_device(device) as selected_device:
        is_comparing = selected_device.type != "cpu"
        print(
            f"CPU against {get_device_name(selected_device)}"
            if is_comparing
            else f"{get_device_name(selected_device)}. No GPU is in use, so nothing is compared."
        )
        if compiler_error := find_compiler_error():
            print(f"Inner loops are not compiled, so some methods are slower on large graphs: {compiler_error}.")
        print(format_table_row(["Queries a second on UMLS", "training", "ranking"], COLUMN_WIDTHS, separator=""))
        failed_methods = []
        parity_check = DeviceParityCheck(selected_device)
        for result in itertools.chain(
            parity_check.compare_predictors(load_predictor_registry(plugins)),
            parity_check.compare_methods(load_method_registry(plugins)),
        ):
            speeds = (
                ", ".join(f"{speed:,.0f} {device_name}" for device_name, speed in throughputs.items())
                for throughputs in (result.training_throughput, result.ranking_throughput)
            )
            agreement_text = f"  {result.agreement_fraction:.2%} of scores agree" if is_comparing else ""
            print(
                format_table_row([result.method, *(text or "-" for text in speeds)], COLUMN_WIDTHS, separator="")
                + agreement_text,
                flush=True,
            )
            failed_methods += [] if result.passed else [result.method]
    if failed_methods:
        raise OpenWorldError(f"CPU and GPU scores differ for {', '.join(failed_methods)}.")
