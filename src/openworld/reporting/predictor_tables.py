"""Builds the tables of the link predictors."""

from statistics import fmean

import numpy as np

from openworld.artifacts.caveats import get_predictor_caveats
from openworld.artifacts.loading import Dataset, Run, group_by_label
from openworld.reporting.accuracy import METRIC_TITLES
from openworld.reporting.costs import build_size_cells, build_training_cells, get_clock_note
from openworld.reporting.estimates import Estimate
from openworld.reporting.presentation import Presentation
from openworld.reporting.tables import NOT_APPLICABLE, Cell, Table

DIRECTIONS = ("tails", "heads")  # the end that is asked for, by the parity of the relation id


def _build_seed_mean_cell(values: list[float]) -> Cell:
    return Cell.from_fraction(Estimate.from_seeds(np.array(values)))


def _build_link_mrr_cell(runs: list[Run], relations: range) -> Cell:
    """Return the MRR of `runs` over the test triples whose relation id is in `relations`."""
    by_seed = [[record for record in run.metrics["by_relation"] if record["relation"] in relations] for run in runs]
    if not all(by_seed):
        return Cell.from_fraction(None)
    return _build_seed_mean_cell(
        [fmean([record["mrr"] for record in records], [record["triples"] for record in records]) for records in by_seed]
    )


def _build_link_cells(dataset: Dataset, runs: list[Run]) -> dict[str, Cell]:
    metrics = {title: metric for metric, title in METRIC_TITLES.items() if metric in runs[0].metrics["test"]}
    cells = {
        title: _build_seed_mean_cell([run.metrics["test"][metric] for run in runs]) for title, metric in metrics.items()
    }
    for inverse, direction in enumerate(DIRECTIONS):
        cells[f"MRR, {direction}"] = _build_link_mrr_cell(
            runs, range(inverse, 2 * dataset.graph["notes"]["relations"], 2)
        )
    if "valid_and_test" in runs[0].metrics:
        cells["MRR, with the validation triples"] = _build_seed_mean_cell(
            [run.metrics["valid_and_test"]["mrr"] for run in runs]
        )
    return cells


def build_predictor_table(dataset: Dataset, presentation: Presentation) -> Table:
    """Build the table of the accuracy and costs of the link predictors of `dataset`, named by `presentation`."""
    rows, accuracy_cells, cost_cells = [], {}, {}
    for label, runs in group_by_label(dataset.predictors).items():
        accuracy_cells = _build_link_cells(dataset, runs)
        cost_cells = build_training_cells(dataset, runs) | build_size_cells(runs)
        rows.append((label, [*accuracy_cells.values(), *cost_cells.values()]))
    columns = [*accuracy_cells, *cost_cells] or ["MRR"]
    rows += [(label, [NOT_APPLICABLE] * len(columns)) for label in dataset.predictors_not_applicable]
    table = Table(
        "predictors",
        "Link prediction on the test triples: MRR and Hits (%), and cost",
        ["Predictor", *columns],
        rows,
        range(len(accuracy_cells)),
        get_predictor_caveats(dataset),
        [get_clock_note(dataset)],
    )
    return presentation.apply(table)


def list_predictor_labels(dataset: Dataset, presentation: Presentation) -> list[str]:
    """Return the labels of the link predictors of `dataset`, in the order of `presentation`."""
    return sorted(group_by_label(dataset.predictors), key=presentation.get_position)


def build_relation_table(dataset: Dataset, presentation: Presentation, names: list[str]) -> Table | None:
    """Build the table of link MRR on `dataset` for each relation in `names`, or return None if it has no rows.

    After the triple counts, each predictor has one column for each of `DIRECTIONS`, in the order of `presentation`.
    """
    if not dataset.predictors:
        return None
    labels = list_predictor_labels(dataset, presentation)
    runs_by_label = {label: group_by_label(dataset.predictors)[label] for label in labels}
    triple_counts = {
        record["relation"] // 2: record["triples"] for record in dataset.predictors[0].metrics["by_relation"]
    }
    rows = [
        (
            names[relation],
            [Cell.from_number(triple_counts[relation])]
            + [
                _build_link_mrr_cell(runs, range(relation_id, relation_id + 1))
                for runs in runs_by_label.values()
                for relation_id in (2 * relation, 2 * relation + 1)
            ],
        )
        for relation in sorted(triple_counts, key=lambda relation: -triple_counts[relation])
    ]
    columns = [
        "Relation",
        "Test triples",
        *(f"{presentation.get_name(label)}, {direction}" for label in labels for direction in DIRECTIONS),
    ]
    notes = [
        f"{presentation.get_name(label)}: {caveat}."
        for label in labels
        for caveat in get_predictor_caveats(dataset)[label]
    ]
    title = "Link MRR (%) by relation and by the end that is asked for"
    return Table("relations", title, columns, rows, notes=notes) if rows else None
