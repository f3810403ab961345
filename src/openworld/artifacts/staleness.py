"""Detects published results that are stale relative to their experiment's inputs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from openworld.artifacts.layout import EXPERIMENT_FILE
from openworld.artifacts.manifests import InputDigests, read_publication
from openworld.artifacts.migrations import get_legacy_warning
from openworld.config.overlays import hash_config, load_merged_config
from openworld.errors import OpenWorldError
from openworld.utils.hashing import hash_file
from openworld.utils.serialization import read_json


def get_staleness_warning(dataset: Path, *, include_missing: bool = True) -> str | None:
    """Return a one-line warning if the results in `dataset`, which is `results/<name>/<dataset>`, are stale.

    `with_missing` also reports missing results. A copy that has no access to its inputs is not compared with them.
    """
    dataset = dataset.resolve()
    last_run = read_json(path) if (path := dataset.parent / EXPERIMENT_FILE).exists() else {}
    if not (manifest := read_publication(dataset)):
        return get_legacy_warning(last_run)
    if changed_inputs := list(_iter_changed_inputs(manifest["inputs"], dataset.parent)):
        verb = "has" if len(changed_inputs) == 1 else "have"
        return f"{' and '.join(changed_inputs)} {verb} changed since these results were made. Run the workflow again."
    if last_run.get("plan", manifest["plan"]) != manifest["plan"]:
        return "The config or the code has changed, and the last run did not finish. These are the earlier results."
    if manifest["missing"] and include_missing:
        suffix = f" (and {len(manifest['missing']) - 1} more)" if len(manifest["missing"]) > 1 else ""
        return f"The last run did not finish. {manifest['missing'][0].partition('. ')[0]}{suffix}."
    return None


def _iter_changed_inputs(inputs: InputDigests, experiment: Path) -> Iterator[str]:
    root = experiment.parent.parent
    for name, digest in inputs["files"].items():
        with suppress(OSError):
            if hash_file(root / name) != digest:
                yield name
    with suppress(OSError, OpenWorldError):
        config = load_merged_config(root / name for name in inputs["config_files"])
        # The same files may by now describe another experiment.
        if hash_config(config) != inputs["config_digest"] and config.get("name", experiment.name) == experiment.name:
            yield f"The config ({', '.join(Path(name).name for name in inputs['config_files'])})"
