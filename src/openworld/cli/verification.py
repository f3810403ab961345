"""This module defines the commands that check an experiment: `bundle`, `verify` and `compare`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from openworld.cli.results import get_default_experiment
from openworld.utils.escaping import escape_control_characters, format_csv
from openworld.utils.serialization import write_text
from openworld.utils.text_tables import format_text_table
lazy from openworld.evaluation.metrics import METRICS
lazy from openworld.verification.bundle_format import open_bundle
lazy from openworld.verification.bundling import bundle_experiment
lazy from openworld.verification.comparing import DatasetComparison, compare_results, open_results
lazy from openworld.verification.verifying import (
    BASE_TOLERANCE,
    DatasetVerification,
    list_code_files,
    select_runs,
    verify_dataset,
)

SOURCE_HELP = "An experiment's name, a directory of results, or a bundle."
CSV_COLUMNS = ("dataset", "method", "shapes", "mrr_a", "mrr_b", "difference", "interval_low", "interval_high")


def bundle(
    output: Annotated[Path, typer.Option("--output", help="The .tar.gz archive to write.")],
    name: Annotated[str | None, typer.Argument(help="The experiment. By default that of config.yaml.")] = None,
    weights: Annotated[bool, typer.Option("--weights", help="Include the trained weights.")] = False,
) -> None:
    """Write one archive with an experiment's config, inputs, figures and report, from which others can verify it."""
    for file in bundle_experiment(name or get_default_experiment(None), output, include_weights=weights):
        print(f"Included {escape_control_characters(file)}")
    print(f"{output}: {output.stat().st_size / 1e6:,.1f} MB")


def verify(
    file: Annotated[Path, typer.Argument(help="A bundle.")],
    method: Annotated[list[str] | None, typer.Option(help="Recompute only this method. May be repeated.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Recompute only this seed. May be repeated.")] = None,
) -> None:
    """Recompute a bundle in an empty store. The exit status is 0 only if its figures agree. This runs its plugins."""
    with open_bundle(file) as opened_bundle:
        datasets = {dataset.name: dataset for dataset in opened_bundle.read_results().datasets}
        runs_by_dataset = select_runs(list(datasets.values()), method or (), seed or ())
        if code_files := list_code_files(opened_bundle):
            print("The bundle's plugin files, which run with your permissions:")
            print(*(f"  {escape_control_characters(name)}" for name in code_files), sep="\n", flush=True)
            if sys.stdin.isatty():
                typer.confirm("Run them?", abort=True)
        passed = True
        for name, runs in runs_by_dataset.items():
            verification = verify_dataset(opened_bundle, datasets[name], runs)
            print(*map(escape_control_characters, _format_verification(name, verification)), sep="\n", flush=True)
            passed &= verification.passed
        for label in dict.fromkeys(run.label for data in datasets.values() for run in data.methods if run.is_external):
            print(f"Not verified: {escape_control_characters(label)}, whose scores came from another program.")
    print("Verified: the figures agree." if passed else "Not verified.")
    raise typer.Exit(0 if passed else 1)


def _format_verification(dataset: str, verification: DatasetVerification) -> Iterator[str]:
    def format_metric(values: dict[str, float], metric: str) -> str:
        return f"{100 * values[metric]:.2f}" if metric in values else "-"

    rows = [["method", "seed", "shape", *METRICS, "result"]]
    for check in verification.checks:
        cells = (f"{format_metric(check.bundled, name)} / {format_metric(check.recomputed, name)}" for name in METRICS)
        outcome = "equal" if check.bundled == check.recomputed else f"within {100 * check.tolerance:.1f}"
        rows.append([check.label, str(check.seed), check.shape, *cells, outcome if check.agrees else "DIFFERS"])
    yield from ("", f"{dataset}, test metrics in %, as bundled / as recomputed")
    yield from format_text_table(rows, range(3, 3 + len(METRICS)))
    if verification.environment_differences:
        yield f"The environment differs, so the tolerance is {100 * BASE_TOLERANCE:.0f} + 100/sqrt(queries) points:"
        yield from (f"  {difference}" for difference in verification.environment_differences)
    else:
        yield "The environment is the same, so the figures must be equal."
    yield from verification.errors


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help=SOURCE_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help=SOURCE_HELP)],
    output: Annotated[
        Path | None, typer.Option("--output", help="Also write the text to this file, or the figures to a .csv file.")
    ] = None,
) -> None:
    """Show what differs between two experiments, and each method's change in test MRR from A to B."""
    with ExitStack() as stack:
        comparisons = compare_results(open_results(first, stack), open_results(second, stack))
    lines = [f"A: {first}", f"B: {second}", *[*_format_comparison(comparison) for comparison in comparisons]]
    print(text := "\n".join(map(escape_control_characters, lines)))
    if output and output.suffix.lower() == ".csv":
        write_text(output, format_csv([CSV_COLUMNS, *_iter_csv_rows(comparisons)]))
    elif output:
        write_text(output, text + "\n")


def _iter_csv_rows(comparisons: list[DatasetComparison]) -> Iterator[tuple[object, ...]]:
    for comparison in comparisons:
        for row in comparison.accuracy:
            figures = row.first, row.second, row.second - row.first
            yield comparison.name, row.label, row.group, *figures, *(row.interval or ("", ""))


def _format_comparison(comparison: DatasetComparison) -> Iterator[str]:
    for title, changes in comparison.changes.items():
        yield from ("", f"{title} on {comparison.name}{'' if changes else ': no difference'}")
        yield from format_text_table([("", "A", "B"), *changes]) if changes else ()
    rows = [["method", "shapes", "A", "B", "B - A", "95% interval"]]
    for row in comparison.accuracy:
        interval = (
            "{:+.1f} to {:+.1f}".format(*(100 * bound for bound in row.interval)) if row.interval else "not paired"
        )
        figures = f"{100 * row.first:.1f}", f"{100 * row.second:.1f}", f"{100 * (row.second - row.first):+.1f}"
        rows.append([row.label, row.group, *figures, interval])
    yield from ("", f"Test MRR in % on {comparison.name}", *format_text_table(rows, range(2, 5)))
    yield "An interval needs the same test queries, and covers training noise only if there are several seeds."
    yield "It is not adjusted for the number of rows."
