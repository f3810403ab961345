"""Writes the comparison: one self-contained page, metrics.csv, and the page's tables and figures as files."""

import base64
import hashlib
import shlex
from importlib.resources import files
from pathlib import Path

import jinja2
import yaml
from markupsafe import Markup, escape

from openworld.artifacts.caveats import get_method_caveats
from openworld.artifacts.loading import Results
from openworld.evaluation.metrics import METRICS
from openworld.logic.text import format_formula
from openworld.reporting import (
    accuracy,
    comparisons,
    costs,
    dataset_tables,
    figures,
    predictor_tables,
    provenance,
    published,
    summary,
    tuning_figures,
    tuning_tables,
    variants,
)
from openworld.reporting.canvas import apply_style
from openworld.reporting.exports import Exports
from openworld.reporting.presentation import Presentation
from openworld.reporting.scores import Scores
from openworld.reporting.shape_svg import render_shape_svg
from openworld.reporting.shape_text import describe_shape
from openworld.utils.escaping import escape_control_characters, escape_multiline_text, format_csv
from openworld.utils.serialization import write_text

TEMPLATE_MODULES = (
    *(accuracy, comparisons, costs, dataset_tables, figures, predictor_tables, provenance, published, summary),
    *(tuning_figures, tuning_tables, variants),
)
TEMPLATE_FUNCTIONS = (Scores, describe_shape, format_formula, render_shape_svg)


def _escape_value(value: object) -> object:
    """Return a template's `value` with its control and bidirectional characters as escapes, unless it is markup."""
    return escape_control_characters(value) if type(value) is str else value


def _create_environment(presentation: Presentation, exports: Exports) -> jinja2.Environment:
    """Return the environment of the templates, which name models by `presentation` and add files to `exports`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("openworld.reporting"),
        autoescape=True,
        finalize=_escape_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["multiline"] = lambda text: escape(escape_multiline_text(text))
    environment.globals |= {
        member.__name__.rpartition(".")[2]: member for member in (*TEMPLATE_MODULES, *TEMPLATE_FUNCTIONS)
    }
    environment.globals |= {"presentation": presentation, "export_files": exports.add}
    return environment


def write_report_files(results: Results, directory: Path, compare_with: str | None = None) -> None:
    """Write the report of `results` to `directory`. `compare_with` overrides the config's reference method."""
    exports, config = Exports(), provenance.get_effective_config(results.config)
    config_text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)
    commands = [shlex.join(["openworld", "run", "--configfile", str(directory / "config.yaml")])]
    if compare_with:
        commands.append(shlex.join(["openworld", "report", results.name, "--compare-with", compare_with]))
    script = (files("openworld.reporting") / "templates" / "page.js").read_text("utf-8")
    with apply_style():
        page = (
            _create_environment(Presentation.from_results(results), exports)
            .get_template("page.html")
            .render(
                results=results,
                config=config,
                config_text=config_text,
                commands=commands,
                compare_with=compare_with or config.get("compare_with"),
                script=Markup(script),
                script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            )
        )
    exports.write(directory)
    if config:
        write_text(directory / "config.yaml", config_text)
    _write_metrics_csv(results, directory)
    write_text(directory / "index.html", page)


def _write_metrics_csv(results: Results, directory: Path) -> None:
    """Write metrics.csv and caveats.csv for `results` to `directory`, in long format."""
    rows = (
        (dataset.name, run.label, run.seed, shape, metric, values[metric])
        for dataset in results.datasets
        for run in dataset.methods
        for shape, values in run.metrics["test"].items()
        for metric in METRICS
        if metric in values
    )
    write_text(
        directory / "metrics.csv", format_csv([("dataset", "method", "seed", "shape", "metric", "value"), *rows])
    )
    caveats = (
        (dataset.name, label, caveat)
        for dataset in results.datasets
        for label, label_caveats in get_method_caveats(dataset).items()
        for caveat in label_caveats
    )
    write_text(directory / "caveats.csv", format_csv([("dataset", "method", "caveat"), *caveats]))
