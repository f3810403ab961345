"""Reads config files as Snakemake does."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from openworld.errors import OpenWorldError
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.mappings import deep_merge
from openworld.utils.serialization import Record

MAX_CONFIG_VALUES = 100_000


def load_merged_config(files: Iterable[Path]) -> Record:
    """Merge the YAML `files` in order. Mappings merge key by key, and a list replaces a list."""
    config: Record = {}
    for path in files:
        try:
            _check_size(str(path), yaml.compose(content := path.read_bytes(), yaml.SafeLoader))
            config = deep_merge(config, yaml.safe_load(content) or {})
        except RecursionError:
            raise OpenWorldError(f"{path} is nested too deeply.") from None
        except yaml.YAMLError as error:
            raise OpenWorldError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(config, dict):
            raise OpenWorldError(
                f"{path} must contain a mapping, such as `datasets: [umls]`, not a {type(config).__name__}."
            )
    return config


def _check_size(label: str, root: object) -> None:
    """Raise if `root`, a YAML node or a loaded value, has too many values once its aliases are expanded."""
    pending, count = [root], 0
    while pending:
        value = pending.pop()
        value = value.value if isinstance(value, yaml.Node) else value
        children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if (count := count + len(children)) > MAX_CONFIG_VALUES:
            raise OpenWorldError(f"{label} has more than {MAX_CONFIG_VALUES:,} values, counting each use of an alias.")
        pending += children


def check_config_size(config: Mapping[str, Any]) -> None:
    """Raise if `config` has more than `MAX_CONFIG_VALUES` values."""
    _check_size("The config", dict(config))


@contextmanager
def exit_on_config_error() -> Iterator[None]:
    """Print an `OpenWorldError` and exit, because Snakemake would print it with a traceback."""
    try:
        yield
    except OpenWorldError as error:
        print(f"Error in the config: {error}", file=sys.stderr)
        sys.exit(1)


def hash_config(config: Record) -> str:
    """Return a digest of `config` that does not depend on comments or the order of keys."""
    return compute_fingerprint(yaml.safe_dump(config))
