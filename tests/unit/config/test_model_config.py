"""Variants, sweeps and searches in the config."""

import pytest

from openworld.config.experiment import parse_experiment
from openworld.errors import OpenWorldError

PARENT = {"steps": 7, "observed": "train+valid", "sweep": {"dim": [4, 8], "learning_rate": [0.1, 0.2]}}


def build_config(variant):
    settings = {"betae": PARENT, "variant": {"method": "betae", **variant}}
    return parse_experiment({"methods": ["variant"], "settings": settings}).method_configs["variant"]


@pytest.mark.parametrize(
    ("variant", "expected_steps", "expected_keys"),
    [
        ({}, 7, ("dim", "learning_rate")),
        ({"dim": 2}, 7, ("learning_rate",)),
        ({"sweep": {"dim": [2, 3]}}, 7, ("learning_rate",)),
        ({"search": {"space": {"learning_rate": [0.3, 0.4]}}}, 7, ("dim",)),
        ({"inherit": "false"}, None, ()),
        ({"preset": "published"}, None, ()),
        ({"preset": "published", "inherit": True}, 7, ("dim", "learning_rate")),
    ],
)
def test_variant_inherits_what_it_does_not_set(variant, expected_steps, expected_keys):
    config = build_config(variant)
    assert (config.overrides.get("steps"), config.inherited_keys) == (expected_steps, expected_keys)
    assert config.observed == ("train+valid" if expected_steps else None)


def test_range_takes_type_of_its_setting():
    space = {"dim": {"low": "2", "high": 8.0}, "margin": {"low": 1, "high": 2}}
    ranges = build_config({"search": {"space": space}}).search.space
    assert [type(dimension.low) for dimension in ranges.values()] == [int, float]


@pytest.mark.parametrize(
    ("variant", "key"),
    [
        ({"search": {"space": {"dimm": [1]}}}, "search.space"),
        ({"search": {"space": {"dim": {"low": 8, "high": 2}}}}, "search.space.dim"),
        ({"search": {"space": {"dim": {"low": 0, "high": 2}}}}, "search.space.dim"),
        ({"search": {"space": {"dim": 4}}}, "search.space.dim"),
        ({"search": {"space": {"margin": {"low": 0, "high": 2, "log": True}}}}, "search.space.margin"),
        ({"search": {"space": {"sparse_updates": {"low": 0, "high": 1}}}}, "search.space.sparse_updates"),
        ({"search": {"space": {"preset": ["full"]}}}, "search.space"),
        ({"search": {"space": {"dim": [1]}, "trials": 1001}}, "search.trials"),
        ({"search": {"space": {"dim": [1]}}, "sweep": {"steps": [1]}}, ""),
        ({"search": 5}, "search"),
        ({"inherit": "perhaps"}, "inherit"),
    ],
)
def test_invalid_variant_raises_error_with_its_key(variant, key):
    with pytest.raises(OpenWorldError, match=f"^{f'settings.variant.{key}'.rstrip('.')}:"):
        build_config(variant)


def test_cycle_of_variants_raises_error():
    with pytest.raises(OpenWorldError, match="cycle"):
        parse_experiment({"methods": ["a"], "settings": {"a": {"method": "b"}, "b": {"method": "a"}}})
