"""The JSON Schema that scripts/generate_schema.py generates."""

import json
import runpy

import jsonschema
import pytest
import yaml
from helpers.builders import ROOT
from helpers.snippets import parse_snippets

from openworld.config.experiment import Experiment, parse_experiment
from openworld.errors import OpenWorldError

SCHEMA_TEXT = (ROOT / "workflow/schemas/config.schema.json").read_text(encoding="utf-8")
VALIDATOR = jsonschema.Draft202012Validator(json.loads(SCHEMA_TEXT))


def test_schema_is_current_and_valid(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    generate_schema = runpy.run_path(str(ROOT / "scripts/generate_schema.py"))["generate_schema"]
    assert generate_schema() == SCHEMA_TEXT, "Run `python scripts/generate_schema.py`."
    VALIDATOR.check_schema(VALIDATOR.schema)


def test_schema_accepts_presets_and_configs_of_manual():
    texts = [path.read_text() for path in (ROOT / "config.yaml", *ROOT.glob("workflow/presets/*.yaml"))]
    snippets = [*parse_snippets(path.read_text()) for path in ROOT.glob("docs/**/*.md")]
    texts += [snippet.text for snippet in snippets if snippet.language == "yaml"]
    texts.append("settings: {gqe: {learning_rate: 1e-3}}")
    configs = [config for config in map(yaml.safe_load, texts) if config.keys() & Experiment.model_fields.keys()]
    assert len(configs) > 25
    for config in configs:
        VALIDATOR.validate(config)


@pytest.mark.parametrize(
    "config",
    [
        {"seed": [1]},
        {"device": "gpu"},
        {"queries": {"test": 0}},
        {"settings": {"gqe": {"dimm": 8}}},
        {"settings": {"mine": {"method": "betae", "steps": "many"}}},
        {"settings": {"gqe": {"search": {"trials": 5}}}},
        {"predictors": {"complex": {"rank": -1}}},
    ],
)
def test_schema_rejects_what_validation_rejects(config):
    assert not VALIDATOR.is_valid(config)
    with pytest.raises(OpenWorldError):
        parse_experiment(config)
