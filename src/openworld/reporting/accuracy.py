"""Builds the accuracy tables: the leaderboards and their breakdowns."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from openworld.logic.shapes import SHAPE_GROUPS
from openworld.logic.trees import build_operator_tree
from openworld.queries.difficulty import list_difficulties
from openworld.reporting.estimates import Estimate
from openworld.reporting.scores import GROUP_TITLES, MAX_MISSING_LINKS, Scores, ShapeGroup, Shapes
from openworld.reporting.tables import Cell, Row, Table

METRIC_TITLES = {
    "mrr": "MRR",
    "mrr_new": "New MRR",
    "hits_at_1": "Hits@1",
    "hits_at_3": "Hits@3",
    "hits_at_10": "Hits@10",
}
NEW_MRR_NOTE = "New MRR leaves out the answers on the edges that a method saw."

type Columns = Mapping[str, Callable[[str], Estimate | None]]


def sort_method_labels(scores: Scores, group: ShapeGroup | None = None, metric: str = "mrr") -> list[str]:
    """Return all method labels in `scores`, best first by `metric` on `group`, which defaults to the first group."""
    return list(dict.fromkeys([*scores.rank_methods((group or scores.groups[0]).shapes, metric), *scores.runs]))


def list_experiment_notes(scores: Scores, labels: list[str]) -> list[str]:
    """Return the notes on the protocol and the seeds in `scores`, for a table of the methods `labels`."""
    notes = ["Balanced queries."] if scores.is_balanced else []
    if names := scores.presentation.join_names(label for label in labels if label in scores.single_seed_labels):
        has_multiple_seeds = any(len(runs) > 1 for runs in scores.runs.values())
        notes.append(f"One training seed for {names}." if has_multiple_seeds else "One training seed.")
    return notes


def build_method_table(
    scores: Scores, slug: str, title: str, columns: list[str], rows: list[Row], **table_fields: Any
) -> Table:
    """Build a table with the methods' display names, order and caveats, and the experiment's caveats.

    Args:
        scores: The data set's scores.
        slug: The name of the table's files.
        title: The caption.
        columns: The headings after "Method".
        rows: Each method's label and cells.
        **table_fields: Additional fields of `Table`.
    """
    notes = [*table_fields.pop("notes", ()), *list_experiment_notes(scores, [label for label, _ in rows])]
    table = Table(slug, title, ["Method", *columns], rows, caveats=scores.caveats, notes=notes, **table_fields)
    return scores.presentation.apply(table)


def _build_estimate_table(
    scores: Scores, slug: str, title: str, labels: list[str], columns: Columns, **table_fields: Any
) -> Table:
    rows = [(label, [Cell.from_fraction(get_estimate(label)) for get_estimate in columns.values()]) for label in labels]
    return build_method_table(
        scores, slug, title, list(columns), rows, **{"ranked": range(len(columns)), **table_fields}
    )


def build_leaderboard(scores: Scores, groups: list[ShapeGroup], metric: str) -> Table:
    """Build the table of `metric` in `scores` for each shape of `groups` and for each group's mean."""
    columns: dict[str, Shapes] = {}
    for group in groups:
        if len(group.shapes) > 1:
            is_ambiguous = len(groups) > 1 and group.mean not in SHAPE_GROUPS
            columns[f"{group.title}, {group.mean}" if is_ambiguous else group.mean] = group.shapes
        columns |= {shape: (shape,) for shape in group.shapes}
    title = " and ".join(group.title for group in groups).capitalize()
    return _build_estimate_table(
        scores,
        "-".join([*(group.slug for group in groups), metric]),
        f"{title}: {METRIC_TITLES[metric]} (%)",
        [*sort_method_labels(scores, groups[0], metric), *scores.dataset.not_applicable],
        {name: partial(scores.estimate, shapes=shapes, metric=metric) for name, shapes in columns.items()},
        shapes={shape: scores.sets[shape].formula for group in groups for shape in group.shapes},
        notes=[NEW_MRR_NOTE] if metric == "mrr_new" else [],
    )


def build_combined_leaderboard(scores: Scores, metric: str) -> Table | None:
    """Build one table of `metric` in `scores` for the positive and the negated shapes, or None without both."""
    groups = [group for group in scores.groups if group.title in (GROUP_TITLES["avg_p"], GROUP_TITLES["avg_n"])]
    return build_leaderboard(scores, groups, metric) if len(groups) == 2 else None


def build_new_mrr_table(scores: Scores, group: ShapeGroup) -> Table:
    """Build the table of MRR, new MRR and faithfulness in `scores` for `group`.

    Ranking the known answers lower raises MRR, lowers faithfulness, and does not change new MRR.
    """
    columns: Columns = {
        "MRR": partial(scores.estimate, shapes=group.shapes),
        "New MRR": partial(scores.estimate, shapes=group.shapes, metric="mrr_new"),
        "Faithfulness": partial(scores.estimate_pooled, shapes=group.shapes, measure="easy"),
    }
    labels = list(dict.fromkeys([*scores.rank_methods(group.shapes, "mrr_new"), *scores.rank_methods(group.shapes)]))
    title = f"{group.title}: both MRRs and faithfulness (%)"
    return _build_estimate_table(scores, f"{group.slug}-new", title, labels, columns, notes=[NEW_MRR_NOTE])


def build_link_prediction_table(scores: Scores) -> Table | None:
    """Build the table of each method's link prediction metrics in `scores`, or return None without 1p results."""
    metrics = {title: metric for metric, title in METRIC_TITLES.items() if metric != "mrr_new"}
    columns: Columns = {title: partial(scores.estimate_link_metric, metric=metric) for title, metric in metrics.items()}
    estimates = {label: scores.estimate_link_metric(label, "mrr") for label in scores.runs}
    means = {label: estimate.mean for label, estimate in estimates.items() if estimate}
    labels = sorted(means, key=lambda label: -means[label])
    notes = ["The 1p queries, averaged over triples as a link predictor's figures are, and not over queries."]
    title = "Link prediction by each method: test MRR and Hits (%)"
    return _build_estimate_table(scores, "single-edges", title, labels, columns, notes=notes) if labels else None


def build_missing_links_table(scores: Scores, group: ShapeGroup) -> Table:
    """Build the table of MRR in `scores` for `group` by the number of links that an answer needs predicted."""
    columns = {}
    for link_count, fraction in enumerate(scores.compute_missing_fractions(group.shapes), start=1):
        if fraction:
            name = (
                "1 link"
                if link_count == 1
                else f"{link_count}{' or more' if link_count == MAX_MISSING_LINKS else ''} links"
            )
            columns[f"{name} ({fraction:.1%})"] = partial(
                scores.estimate_pooled, shapes=group.shapes, measure=f"missing_{link_count}"
            )
    labels = list(scores.rank_methods(group.shapes))
    return _build_estimate_table(
        scores, f"{group.slug}-links", f"{group.title}: MRR (%) by links to predict", labels, columns
    )


def build_difficulty_table(scores: Scores, group: ShapeGroup) -> Table | None:
    """Build the table of MRR in `scores` for `group` by difficulty class, if the queries are balanced."""
    columns = {}
    for shape in group.shapes:
        if (classes := scores.sets[shape].hard_class) is not None:
            for class_index, difficulty in enumerate(list_difficulties(scores.sets[shape].formula)):
                if class_index in classes.values:
                    columns[f"{shape}, {difficulty.name}"] = partial(
                        scores.estimate_pooled, shapes=(shape,), measure=f"class_{class_index}"
                    )
    title = f"{group.title}: MRR (%) by class of difficulty"
    return (
        _build_estimate_table(scores, f"{group.slug}-difficulty", title, sort_method_labels(scores, group), columns)
        if columns
        else None
    )


def build_shape_class_table(scores: Scores) -> Table:
    """Build the table of MRR in `scores` for trees, trees with negation and other shapes."""
    classes: dict[str, Shapes] = {"Trees": (), "Trees with negation": (), "Not trees": ()}
    for shape, queries in scores.sets.items():
        tree_class = "Trees with negation" if queries.formula.has_negation else "Trees"
        classes[tree_class if build_operator_tree(queries.formula) else "Not trees"] += (shape,)
    columns = {
        f"{name} ({len(shapes)})": partial(scores.estimate, shapes=shapes) for name, shapes in classes.items() if shapes
    }
    return _build_estimate_table(
        scores, "classes", "MRR (%) by the class of the shape", sort_method_labels(scores), columns
    )


def build_unseen_shapes_table(scores: Scores) -> Table:
    """Build the table of MRR in `scores` on training shapes and on unseen shapes.

    Shapes differ in difficulty, so each value is shown with the best method's MRR on the same shapes.
    """
    rows = []
    for label in sort_method_labels(scores):
        run = scores.runs[label][0]
        if train_shapes := run.model.get("train_shapes"):
            cells = []
            for is_trained_on in (True, False):
                shapes = tuple(
                    shape
                    for shape in scores.sets
                    if shape in run.metrics["test"] and (shape in train_shapes) == is_trained_on
                )
                best = next(iter(scores.rank_methods(shapes).values()), None)
                cells += [
                    Cell.from_number(len(shapes)),
                    Cell.from_fraction(scores.estimate(label, shapes)),
                    Cell.from_fraction(best and best.mean),
                ]
            rows.append((label, cells))
    columns = ["Shapes trained on", "MRR there", "Best there", "Unseen shapes", "MRR on unseen", "Best on unseen"]
    title = "MRR (%) on the shapes trained on, and on unseen ones"
    return build_method_table(scores, "unseen", title, columns, rows, notes=["“Best” is the best of all methods."])


def build_faithfulness_table(scores: Scores) -> Table:
    """Build the table of MRR in `scores` on the easy answers."""
    columns = {
        group.title: partial(scores.estimate_pooled, shapes=group.shapes, measure="easy") for group in scores.groups
    }
    title = "Faithfulness: MRR (%) of answers that are already in the graph"
    return _build_estimate_table(scores, "faithfulness", title, sort_method_labels(scores), columns)


def build_ties_table(scores: Scores) -> Table:
    """Build the table of the fraction of hard answers in `scores` that tie with a non-answer."""
    columns = {
        group.title: partial(scores.estimate_pooled, shapes=group.shapes, measure="tied") for group in scores.groups
    }
    title = "Hard answers that tie with a non-answer (%)"
    return _build_estimate_table(scores, "ties", title, sort_method_labels(scores), columns, ranked=range(0))


def compute_saturated_fraction(scores: Scores, entity_count: int) -> float:
    """Return the fraction of the queries in `scores` with fewer than 10 non-answers among `entity_count` entities.

    On those queries, every method has a Hits@10 of 1.
    """
    non_answers = [entity_count - queries.easy.lengths - queries.hard.lengths for queries in scores.sets.values()]
    return float((np.concatenate(non_answers) < 10).mean())


def build_cardinality_error_table(scores: Scores) -> Table:
    """Build the table of the error in `scores` of the predicted number of answers."""

    def compute_mean_error(label: str, shapes: Shapes) -> Estimate | None:
        records = [run.metrics["answer_counts"].get(shape) for run in scores.runs[label] for shape in shapes]
        return Estimate(fmean(record["mape"] for record in records if record)) if any(records) else None

    labels = [label for label in sort_method_labels(scores) if scores.runs[label][0].metrics["answer_counts"]]
    columns = {group.title: partial(compute_mean_error, shapes=group.shapes) for group in scores.groups}
    title = "Error in the predicted number of answers (mean absolute %, lower is better)"
    return _build_estimate_table(scores, "counts", title, labels, columns, ranked=range(0))
