"""The registry tells which formulas a method supports without importing torch."""

from helpers.builders import ROOT, get_formula, invoke_cli
from helpers.oracles import draw_query_case
from hypothesis import given

from openworld.logic.shapes import SHAPES
from openworld.methods.registry import BUILT_IN, FRAGMENTS, list_supporting_methods


def assert_registry_matches_classes(formula):
    expected = [name for name, spec in BUILT_IN.items() if spec.load().supports(formula)]
    assert list_supporting_methods(formula, BUILT_IN) == expected


def test_registry_matches_classes_on_named_shapes():
    assert FRAGMENTS.keys() == BUILT_IN.keys()
    for name in SHAPES:
        assert_registry_matches_classes(get_formula(name))


@given(draw_query_case())
def test_registry_matches_classes_on_random_formulas(case):
    assert_registry_matches_classes(case[1].formula)


def test_inspect_calls_supports_of_a_plugin(tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"plugins: [{ROOT / 'docs/examples/cone.py'}]")
    assert "cone" in invoke_cli("inspect", "2in", "--configfile", config).split()
    assert "cone" not in invoke_cli("inspect", "3c", "--configfile", config).split()
