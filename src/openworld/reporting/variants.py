"""Builds the tables that compare each named variant with its parent, the method that its `method` key names."""

from openworld.artifacts.loading import Run
from openworld.reporting.accuracy import build_method_table
from openworld.reporting.comparisons import build_difference_cells, format_adjustment_note
from openworld.reporting.scores import Scores, ShapeGroup
from openworld.reporting.settings_text import flatten_settings, format_settings, format_value
from openworld.reporting.tables import Cell, Table
from openworld.utils.serialization import Record


def get_parents(config: Record) -> dict[str, str]:
    """Return the parent's label for each variant in `config`."""
    parents = {label: (overrides or {}).get("method", label) for label, overrides in config.get("settings", {}).items()}
    return {label: parent for label, parent in parents.items() if parent != label}


def _get_stored_settings(run: Run) -> Record:
    return flatten_settings(run.model["settings"]) | {"observed": run.metrics["observed"]}


def find_differences(variant: Run, parent: Run) -> dict[str, tuple[object, object]]:
    """Return the values of `variant` and of `parent` for each stored setting in which they differ, by dotted key."""
    values, parent_values = _get_stored_settings(variant), _get_stored_settings(parent)
    pairs = {key: (values.get(key), parent_values.get(key)) for key in values | parent_values}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def build_variant_table(scores: Scores, config: Record) -> Table:
    """Build the table of the settings in which each variant of `config` in `scores` differs from its parent."""
    rows = []
    for label, parent in get_parents(config).items():
        if label not in scores.runs:
            continue
        if parent in scores.runs:
            text = "; ".join(
                f"{key} = {format_value(value)} (parent: {format_value(parent_value)})"
                for key, (value, parent_value) in find_differences(
                    scores.runs[label][0], scores.runs[parent][0]
                ).items()
            )
        else:
            overrides = {key: value for key, value in config["settings"][label].items() if key != "method"}
            text = f"The parent has no result. The config sets {format_settings(overrides) or 'nothing'}."
        rows.append((label, [Cell(scores.presentation.get_name(parent)), Cell(text or "None")]))
    table = Table(
        "variants",
        "How each variant’s stored settings differ from its parent’s",
        ["Variant", "Parent", "Differences"],
        rows,
        caveats=scores.caveats,
    )
    return scores.presentation.apply(table)


def build_ablation_table(scores: Scores, group: ShapeGroup, config: Record) -> Table:
    """Build the table of paired tests of MRR in `scores` on `group`, of each variant of `config` against its parent."""
    pairs = [
        pair for pair in get_parents(config).items() if all(scores.has_shapes(label, group.shapes) for label in pair)
    ]
    rows = [
        (label, [Cell(scores.presentation.get_name(parent)), *build_difference_cells(difference)])
        for (label, parent), difference in zip(pairs, scores.compare_pairs(pairs, group.shapes), strict=True)
    ]
    parent_caveats = dict.fromkeys(
        f"{scores.presentation.get_name(parent)}: {caveat.rstrip('.')}."
        for label, parent in pairs
        for caveat in scores.caveats[parent]
        if caveat not in scores.caveats[label]
    )
    return build_method_table(
        scores,
        f"{group.slug}-variants",
        f"{group.title}: points of MRR against the parent",
        ["Parent", "Gap", "p", "Verdict"],
        rows,
        notes=[*parent_caveats, *format_adjustment_note(len(pairs), len(pairs))],
        shows_bounds=True,
    )
