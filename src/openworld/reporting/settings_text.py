"""Formats stored settings as text."""

import json

from openworld.utils.serialization import Record


def flatten_settings(settings: Record, prefix: str = "") -> Record:
    """Return `settings` with each nested mapping replaced by dotted keys. Every key starts with `prefix`."""
    flat: Record = {}
    for key, value in settings.items():
        flat |= flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def format_value(value: object) -> str:
    """Return the setting `value` as it is written in a config."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_settings(settings: Record) -> str:
    """Return `settings` as `key = value` pairs, separated by commas."""
    return ", ".join(f"{key} = {format_value(value)}" for key, value in settings.items())
