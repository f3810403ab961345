"""Describes what an experiment ran, for the top of the report."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import yaml

from openworld.reporting.accuracy import sort_method_labels
from openworld.reporting.scores import Scores
from openworld.reporting.variants import get_parents
from openworld.utils.serialization import Record


@dataclass(frozen=True)
class MethodSummary:
    """This class holds one line on a method. `origin` is ours, plugin, external, or empty for a published method."""

    origin: str
    description: str


@cache
def load_method_descriptions() -> dict[str, Record]:
    """Return the `text` of each built-in method, and `ours` for those that openworld introduces."""
    return dict(yaml.safe_load((files("openworld.reporting") / "templates" / "methods.yaml").read_text("utf-8")))


def _summarize_method(scores: Scores, label: str, parent: str | None) -> MethodSummary:
    run = scores.runs[label][0]
    if run.is_external:
        return MethodSummary("external", f"Scores from {run.model['settings']['file']}.")
    if plugin := run.model.get("plugin"):
        origin, text = "plugin", f"{run.model.get('description', '')} From {plugin}.".lstrip()
    else:
        entry = load_method_descriptions().get(run.model["method"], {})
        origin, text = "ours" if entry.get("ours") else "", entry.get("text", "")
    if parent:
        text = f"A variant of {scores.presentation.get_name(parent)}.{'' if parent in scores.runs else f' {text}'}"
    if predictor := run.model["settings"].get("predictor"):
        text += f" Link predictor: {scores.presentation.get_name(predictor)}."
    return MethodSummary(origin, text)


def summarize_methods(scores: Scores, config: Record) -> dict[str, MethodSummary]:
    """Return the summary of each method in `scores` by label, in the order of the overview table under `config`."""
    labels, parents = sorted(sort_method_labels(scores), key=scores.presentation.get_position), get_parents(config)
    return {label: _summarize_method(scores, label, parents.get(label)) for label in labels}


def _format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"


def describe_experiment(scores: Scores) -> str:
    """Return sentences on the size of the graph, the test queries, the methods and the seeds in `scores`."""
    notes = scores.dataset.graph["notes"]
    triples = ", ".join(f"{count:,} {split}" for split, count in notes["triples"].items())
    queries = _format_count(sum(map(len, scores.sets.values())), "test query", "test queries")
    seed_counts = sorted({len(runs) for runs in scores.runs.values()})
    seeds = _format_count(seed_counts[-1], "training seed")
    return (
        f"The graph has {_format_count(notes['entities'], 'entity', 'entities')}, "
        f"{_format_count(notes['relations'], 'relation')} and {sum(notes['triples'].values()):,} triples ({triples}). "
        f"{_format_count(len(scores.runs), 'method')} ran on {queries} "
        f"of {_format_count(len(scores.sets), 'shape')}, with "
        f"{f'{seed_counts[0]} to {seeds}' if len(seed_counts) > 1 else seeds}."
    )
