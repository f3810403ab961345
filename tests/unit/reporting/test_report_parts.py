"""Test the parts of the report that need no stored results."""

import csv
import io
from types import SimpleNamespace

import pytest
from helpers.builders import get_formula
from hypothesis import given
from hypothesis import strategies as st

from openworld.methods.registry import BUILT_IN
from openworld.reporting.comparisons import summarize_best_method
from openworld.reporting.estimates import PairedDifference
from openworld.reporting.latex import format_latex_table
from openworld.reporting.presentation import Presentation
from openworld.reporting.shape_text import describe_shape
from openworld.reporting.summary import load_method_descriptions
from openworld.reporting.table_formats import to_csv, to_markdown
from openworld.reporting.tables import Cell, Table


def test_table_keeps_its_structure_whatever_name_holds():
    table = Table("t", "two\nlines", ["Name", "N"], [("[a|b]\n\\input", [Cell.from_number(1)])])
    assert to_markdown(table).splitlines()[2] == r"| \[a\|b\] \\input | 1 |"
    assert r"{[}a\textbar{}b] \textbackslash{}input & 1 \\" in format_latex_table(table)
    assert format_latex_table(table).splitlines()[0] == "% two lines"


@pytest.mark.slow
@given(st.text(min_size=1))
def test_display_name_adds_no_row_or_column(name):
    table = Presentation({"a": name}).apply(Table("t", "MRR", ["Method", "N"], [("a", [Cell.from_number(1)])]))
    assert [len(row) for row in csv.reader(io.StringIO(to_csv(table)))] == [3, 3]
    assert len(to_markdown(table).splitlines()) == 5


def test_configured_methods_come_first_and_others_keep_their_order():
    table = Table("t", "MRR", ["Method"], [(label, []) for label in "abcda"])
    assert [label for label, _ in Presentation(order=["c", "z", "a"]).apply(table).rows] == list("caabd")


def test_every_model_has_its_own_color():
    presentation = Presentation(labels=[f"method-{index}" for index in range(100)])
    assert len(set(map(presentation.get_color, presentation.labels))) == 100


def test_every_built_in_method_has_description():
    assert load_method_descriptions().keys() == BUILT_IN.keys()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("2in", "Find each y such that r1 leads from a1 to y and r2 does not lead from a2 to y."),
        (
            "up",
            "Find each y such that, for some x, (r1 leads from a1 to x or r2 leads from a2 to x) "
            "and r3 leads from x to y.",
        ),
        (
            "pni",
            "Find each y such that (for no x, r1 leads from a1 to x and r2 leads from x to y) "
            "and r3 leads from a2 to y.",
        ),
    ],
)
def test_shape_description_keeps_scopes(shape, expected):
    assert describe_shape(get_formula(shape)) == expected


@pytest.mark.parametrize(
    ("p_value", "test_count", "expected", "unexpected"),
    [
        (0.3, 28, ["11.0", "4.0 to 18.0", "0.012", "28 pairs", "not told apart from Second"], ["0.300"]),
        (0.04, 3, ["11.0", "0.040", "3 pairs"], ["0.012", "not told apart"]),
        (0.3, 1, ["11.0", "0.300", "not told apart"], ["pairs"]),
    ],
)
def test_headline_gives_lead_and_adjustment(p_value, test_count, expected, unexpected):
    difference = PairedDifference(-0.11, (-0.18, -0.04), p_value, 0.012, test_count, covers_seeds=True)
    scores = SimpleNamespace(
        rank_methods=lambda shapes: ["first", "second"],
        compare_methods=lambda shapes: ("first", {"second": difference}),
        presentation=Presentation({"second": "Second"}),
    )
    headline = summarize_best_method(scores, SimpleNamespace(shapes=("1p",)))
    assert [text for text in expected + unexpected if text in headline] == expected
