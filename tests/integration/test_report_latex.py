"""Compile tables of extreme sizes, and read the result back."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers.latex import compile_latex, find_layout_warnings, requires_latex

from openworld.logic.shapes import SHAPE_GROUPS
from openworld.reporting.estimates import Estimate
from openworld.reporting.latex import format_latex_table
from openworld.reporting.table_pdf import render_table_pdf
from openworld.reporting.tables import Cell, Table

pytestmark = [requires_latex, pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")]


def make_random_table(seed):
    """Return a table in which every numeric cell has a distinct value."""
    rng = np.random.default_rng(seed)

    def make_text(max_length):
        return "x" + "".join(rng.choice(list("WWmi_%&#{}[]\\$^~*-   "), rng.integers(max_length))) + "x"

    row_count, column_count = rng.choice([1, 18, 70]), rng.choice([1, 4, 30])
    is_text = rng.random(column_count) < 0.15
    rows = [
        (
            make_text(100),
            [
                Cell(make_text(300 if row else 3000))
                if is_text[column]
                else Cell.from_fraction(Estimate((row * column_count + column) / 1000 + 1, 0.05, (0.1, 0.2)))
                for column in range(column_count)
            ],
        )
        for row in range(row_count)
    ]
    columns = [make_text(40) for _ in range(column_count + 1)]
    caveats = {rows[0][0]: ["W" * 200]}
    return Table("t", make_text(80), columns, rows, range(column_count), caveats, shows_bounds=bool(seed % 2))


def extract_text(path, *options):
    return subprocess.run(["pdftotext", *options, path, "-"], capture_output=True, text=True, check=True).stdout


def test_overfull_box_is_detected(tmp_path):
    assert len(find_layout_warnings(compile_latex([rf"\mbox{{{'W' * 50}}}"], tmp_path))) == 1


@pytest.mark.parametrize("options", ["", "12pt", "twocolumn"])
def test_random_tables_fit_and_keep_every_value(tmp_path, options):
    tables = [make_random_table(seed) for seed in range(3 if options else 8)]
    log = compile_latex(map(format_latex_table, tables), tmp_path, options=options)
    assert find_layout_warnings(log) == []
    expected = [cell.text for table in tables for _, cells in table.rows for cell in cells if cell.value]
    assert sorted(re.findall(r"\b\d{3}\.\d\b", extract_text(tmp_path / "paper.pdf", "-raw"))) == sorted(expected)


def test_standard_shapes_fit_one_float_in_legible_type(tmp_path):
    columns = [column for mean in ("avg_p", "avg_n") for column in (mean, *SHAPE_GROUPS[mean])]
    rows = [
        (f"A long display name {index}", [Cell.from_fraction(Estimate(0.888, 0.011))] * len(columns))
        for index in range(18)
    ]
    latex = format_latex_table(Table("t", "MRR (%)", ["Method", *columns], rows))
    log = compile_latex([rf"\begin{{table}}{latex}\caption{{Test MRR.}}\end{{table}}"], tmp_path)
    assert (find_layout_warnings(log), latex.count(r"\toprule")) == ([], 1)
    boxes = re.findall(r'xMin="(.*?)".*?xMax="(.*?)".*?>88\.8<', extract_text(tmp_path / "paper.pdf", "-bbox"))
    assert len(boxes) == 18 * len(columns)
    assert min(float(right) - float(left) for left, right in boxes) > 11  # the width of 88.8 in 6 pt type


def test_table_pdf_has_every_value_and_tolerates_missing_glyphs(tmp_path):
    rows = [("Δ 中文 😀", [Cell.from_number(1234)]), ("(b)\\", [Cell.from_fraction(Estimate(0.5, 0.01))])]
    (path := tmp_path / "table.pdf").write_bytes(render_table_pdf(Table("t", "MRR (%)", ["Name", "N"], rows)))
    assert {"MRR", "Δ", "1,234", "(b)\\", "50.0", "±1.0"} < set(extract_text(path).split())
