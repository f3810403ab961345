"""Builds the tables of a data set's queries, examples and case studies."""

from dataclasses import dataclass

import numpy as np

from openworld.artifacts.caveats import VALIDATION_OBSERVED_CAVEAT, get_method_caveats
from openworld.artifacts.loading import Dataset, group_by_label
from openworld.evaluation.statistics import Variance
from openworld.logic.formula import Atom, Formula, Node, map_children
from openworld.logic.text import Names, format_formula
from openworld.queries.query_set import select_evenly_spaced
from openworld.reporting.accuracy import sort_method_labels
from openworld.reporting.estimates import Estimate
from openworld.reporting.presentation import Presentation
from openworld.reporting.scores import Scores
from openworld.reporting.tables import NOT_APPLICABLE, Cell, Table
from openworld.utils.serialization import read_table

MAX_EXAMPLES = 6


@dataclass(frozen=True)
class DisplayNames:
    """This class holds the display names of a graph's entities and relations, by id."""

    entities: list[str]
    relations: list[str]  # without the inverses

    @classmethod
    def read(cls, dataset: Dataset) -> DisplayNames:
        """Read the names from the graph of `dataset`."""
        entities, relations = (
            read_table(dataset.directory / "graph" / f"{name}.parquet")[0] for name in ("entities", "relations")
        )
        return cls(entities["name"].to_pylist(), relations["name"].to_pylist()[::2])

    def format_query(self, formula: Formula, anchors: np.ndarray, relations: np.ndarray) -> str:
        """Format `formula` with the names of the ids in `anchors` and `relations`.

        An atom on an inverse relation has its arguments swapped, so that the text is a valid query.
        """

        def orient_atoms(node: Node) -> Node:
            if isinstance(node, Atom) and relations[node.relation] % 2:
                return Atom(node.relation, node.tail, node.head)
            return map_children(node, orient_atoms)

        names = Names(
            tuple(self.entities[entity] for entity in anchors),
            tuple(self.relations[relation // 2] for relation in relations),
        )
        return format_formula(Formula(formula.answer, orient_atoms(formula.body)), names)


@dataclass(frozen=True)
class Example:
    """An example holds a query and each method's top answers, each with whether it is correct."""

    title: str
    text: str
    gold: list[str]
    answers: dict[str, list[tuple[str, bool]]]

    @classmethod
    def from_ids(
        cls, title: str, text: str, gold: list[int], top_answers: dict[str, list[int]], names: DisplayNames
    ) -> Example:
        """Build an example from entity ids.

        Args:
            title: The heading.
            text: The query's text.
            gold: The ids of the correct answers.
            top_answers: The ids of each method's top answers, by label.
            names: The graph's display names.
        """
        answers = {
            label: [(names.entities[entity], entity in gold) for entity in top] for label, top in top_answers.items()
        }
        return cls(title, text, [names.entities[entity] for entity in gold], answers)


def build_query_statistics_table(dataset: Dataset, scores: Scores) -> Table:
    """Build the table of each shape's query counts in `dataset` and mean answer counts in `scores`."""
    rows = []
    for shape in dict.fromkeys(
        [*scores.sets, *(shape for metadata in dataset.queries.values() for shape in metadata["counts"])]
    ):
        cells = [Cell.from_number(metadata["counts"].get(shape, 0)) for metadata in dataset.queries.values()]
        if queries := scores.sets.get(shape):
            cells += [Cell.from_number(float(answers.lengths.mean()), 1) for answers in (queries.easy, queries.hard)]
            cells += [Cell.from_fraction(float(scores.compute_missing_fractions((shape,))[0]))]
        else:
            cells += [Cell("")] * 3
        rows.append((shape, cells))
    columns = [
        "Shape",
        *map(str.capitalize, dataset.queries),
        "Easy answers",
        "Hard answers",
        "Need one link (%)",
    ]
    return Table("queries", "Queries, and the mean answers of a test query", columns, rows)


def build_leakage_table(dataset: Dataset) -> Table | None:
    """Build the table of the linked relations of `dataset` with their leakage, or return None if there are none."""
    rows = [
        (
            leak["relation"],
            [Cell(leak["twin"] + (", reversed" if leak["reversed"] else "")), Cell.from_fraction(leak["share"])],
        )
        for leak in dataset.graph["notes"]["leaks"]
    ]
    title = "Test facts that leak through an inverse, duplicate, broader or narrower relation"
    return Table("leaks", title, ["Relation", "Linked relation", "Share of test facts (%)"], rows) if rows else None


def build_examples(scores: Scores, names: DisplayNames) -> list[Example]:
    """Return one example query for each of up to `MAX_EXAMPLES` shapes in `scores`, written with `names`."""
    query_examples = []
    for shape in np.array(list(scores.sets))[select_evenly_spaced(len(scores.sets), MAX_EXAMPLES)].tolist():
        records = {
            label: scores.runs[label][0].metrics.get("examples", {}).get(shape) for label in sort_method_labels(scores)
        }
        if present_records := {label: record for label, record in records.items() if record}:
            queries, row = scores.sets[shape], next(iter(present_records.values()))["row"]
            text = names.format_query(queries.formula, queries.anchors[row], queries.relations[row])
            top_answers = {label: record["top"] for label, record in present_records.items()}
            query_examples.append(Example.from_ids(shape, text, queries.hard[row].tolist(), top_answers, names))
    return query_examples


def _build_case_cell(values: np.ndarray) -> Cell:
    """Return the cell for the mean of `values`, of shape [seeds, queries]."""
    query_variance = Variance.from_sample_mean(values.mean(axis=0)) if values.shape[1] > 1 else None
    return Cell.from_fraction(Estimate.from_seeds(values.mean(axis=1), query_variance))


def build_case_table(dataset: Dataset, presentation: Presentation, name: str) -> Table:
    """Build the table of precision, recall and F1 for the case study `name` of `dataset`, named by `presentation`."""
    case, measures, rows = dataset.cases["cases"][name], ("precision", "recall", "f1"), []
    for label, runs in group_by_label(dataset.methods).items():
        results = [
            [[query_result[measure] for measure in measures] for query_result in run.cases[name]]
            for run in runs
            if name in run.cases
        ]
        cells = [NOT_APPLICABLE] * len(measures)
        if results:
            cells = [_build_case_cell(values) for values in np.moveaxis(np.array(results), 2, 0)]
        rows.append((label, cells))
    rows.sort(key=lambda row: 1 if row[1][-1].value is None else -row[1][-1].value)
    caveats = {  # in a case study every method sees the training edges only
        label: [caveat for caveat in label_caveats if caveat != VALIDATION_OBSERVED_CAVEAT]
        for label, label_caveats in get_method_caveats(dataset).items()
    }
    columns = ["Method", *(f"{title}@{case['k']}" for title in ("Precision", "Recall", "F1"))]
    title = f"{name}: precision, recall and F1 (%)"
    return presentation.apply(Table(f"case-{name}", title, columns, rows, range(3), caveats, shows_bounds=True))


def build_case_example(dataset: Dataset, name: str, names: DisplayNames) -> Example:
    """Return the query with the most gold answers in the case study `name` of `dataset`, written with `names`."""
    case = dataset.cases["cases"][name]
    row = int(np.argmax(list(map(len, case["gold_answers"]))))
    top_answers = {
        label: runs[0].cases[name][row]["top"]
        for label, runs in group_by_label(dataset.methods).items()
        if name in runs[0].cases
    }
    title = f"Top answers for {names.entities[case['subjects'][row]]}" if case["subjects"] else "Top answers"
    return Example.from_ids(title, "", case["gold_answers"][row], top_answers, names)
