"""Generate workflow/schemas/config.schema.json from the settings classes, so that editors complete and check a config.

Usage: python scripts/generate_schema.py
"""

import json
from pathlib import Path
from typing import Any

from generate_reference import get_meaning, list_settings
from pydantic.json_schema import models_json_schema

from openworld.config.experiment import Experiment
from openworld.config.model_config import FIXED_KEYS
from openworld.config.search import Search
from openworld.methods.registry import BUILT_IN as METHODS
from openworld.predictors.registry import BUILT_IN as PREDICTORS

OUTPUT_PATH = Path(__file__).parents[1] / "workflow" / "schemas" / "config.schema.json"
SELECTION_PROPERTIES = {
    "sweep": {
        "description": "Maps settings to lists of values. The best combination on validation data is kept.",
        "type": "object",
        "propertyNames": {"not": {"enum": list(FIXED_KEYS)}},
        "additionalProperties": {"type": "array", "minItems": 1},
    },
    "search": {"$ref": "#/$defs/Search"},
}
METHOD_PROPERTIES = {
    "method": {"description": "Names the method, or the other variant, that this variant runs.", "type": "string"},
    "inherit": {"description": "Says whether a variant starts from the settings of its `method`.", "type": "boolean"},
    "observed": {"description": "Replaces the experiment's `observed`.", "enum": ["train", "train+valid", None]},
}
# YAML reads 1e-3 as text, which the config's validation converts.
EXPONENT_NOTATION = {"type": "string", "pattern": r"^[+-]?[\d.]+[eE][+-]?\d+$"}


def allow_null(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "null"}]} | {key: schema[key] for key in ("description",) if key in schema}


def allow_shorthands(schema: Any) -> Any:
    """Return `schema` without titles, accepting the other spellings that validation converts."""
    if isinstance(schema, list):
        return list(map(allow_shorthands, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: allow_shorthands(value) for key, value in schema.items() if key != "title"}
    if schema.get("type") == "number":
        return {"anyOf": [schema, EXPONENT_NOTATION]} | {key: schema[key] for key in ("description",) if key in schema}
    return schema


def build_model_map(registry: dict[str, Any], selector: str) -> dict[str, Any]:
    """Return the schema of `settings` or `predictors`. The key `selector` names the model of another label."""
    references = {name: {"$ref": f"#/$defs/{spec.settings_type.__name__}"} for name, spec in registry.items()}
    variants = [
        {"if": {"required": [selector], "properties": {selector: {"const": name}}}, "then": reference}
        for name, reference in references.items()
    ]
    return {
        "type": "object",
        "properties": {name: allow_null(reference) for name, reference in references.items()},
        # A plugin's settings are unknown here.
        "additionalProperties": allow_null({"type": "object", "allOf": variants}),
    }


def generate_schema() -> str:
    """Return the text of the schema."""
    settings_types = [spec.settings_type for spec in (METHODS | PREDICTORS).values()]
    model_types = dict.fromkeys([Experiment, Search, *settings_types])
    definitions = models_json_schema([(model_type, "validation") for model_type in model_types])[1]["$defs"]
    for model_type, name in list_settings():
        if definition := definitions.get(model_type.__name__):  # a shared base class has none
            definition["properties"][name]["description"] = get_meaning(model_type, name)
    for registry, properties in ((METHODS, METHOD_PROPERTIES), (PREDICTORS, {})):
        for spec in registry.values():
            definitions[spec.settings_type.__name__]["properties"] |= SELECTION_PROPERTIES | properties
    source = definitions["GraphSource"]["properties"]
    for name in ("triples", "names", "symmetric"):
        source[name] = {"anyOf": [source[name], {"type": "string"}], "description": source[name]["description"]}
    source["inference"]["anyOf"] += source["triples"]["anyOf"]
    root = definitions.pop(Experiment.__name__)
    root["properties"]["settings"] |= build_model_map(METHODS, "method")
    root["properties"]["predictors"] |= build_model_map(PREDICTORS, "model")
    root["properties"]["cases"]["additionalProperties"] = allow_null({"$ref": "#/$defs/Case"})
    root["properties"] = {name: allow_null(schema) for name, schema in root["properties"].items()}
    for name in ("Case", "GraphSource"):
        definitions[name].pop("required", None)  # an overlay may give some of their keys
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
    return json.dumps(allow_shorthands(schema), indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_schema(), encoding="utf-8")
