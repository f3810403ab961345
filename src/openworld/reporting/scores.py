"""Recomputes every accuracy metric of the report from the stored ranks."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openworld.artifacts.caveats import get_method_caveats, is_seed_dependent
from openworld.artifacts.layout import RANKS_FILE, get_queries_path
from openworld.artifacts.loading import Dataset, Run, group_by_label
from openworld.evaluation.jackknife import EdgeGroups
from openworld.evaluation.metrics import METRICS, compute_answer_metrics
from openworld.evaluation.statistics import SIGNIFICANCE_LEVEL, Measurement, QueryNoise, Variance, apply_holm_correction
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.queries.query_set import EvaluationQueries
from openworld.utils.serialization import read_table

GROUP_TITLES = {"avg_p": "Positive shapes", "avg_n": "Negation", "avg_efo": "Beyond trees"}
MAX_MISSING_LINKS = 3  # answers that need more predicted links are counted with these
TESTED_METRICS = ("mrr", "mrr_new")

type Shapes = tuple[str, ...]


@dataclass(frozen=True)
class ShapeGroup:
    """A group is a set of shapes whose metrics are averaged."""

    title: str
    mean: str  # its name is one of MEANS only if it has all of that mean's shapes
    shapes: Shapes

    @property
    def slug(self) -> str:
        """Return the group's prefix in file names."""
        return self.title.split()[0].lower()


@dataclass(frozen=True)
class Estimate:
    """An estimate is a mean with an optional standard deviation and confidence interval."""

    mean: float
    deviation: float | None = None  # over seeds
    interval: tuple[float, float] | None = None

    @classmethod
    def from_seeds(cls, by_seed: np.ndarray, query_variance: Variance | None = None) -> Estimate:
        """Return the mean of `by_seed`, with a confidence interval if `query_variance` is given."""
        mean, deviation = float(by_seed.mean()), float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
        if query_variance is None:
            return cls(mean, deviation)
        low, high = Measurement(mean, (query_variance, Variance.from_sample_mean(by_seed))).compute_interval()
        return cls(mean, deviation, (max(0.0, low), min(1.0, high)))


@dataclass(frozen=True)
class PairedDifference:
    """This class holds the paired difference of a method's metric from the reference method's."""

    difference: float
    interval: tuple[float, float]
    p_value: float  # Holm-adjusted
    covers_seeds: bool  # if not, the difference holds only for these trained models

    @property
    def is_significant(self) -> bool:
        """Return whether the difference is significant."""
        return self.p_value < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class _ShapeMetrics:
    """This class holds one method's metrics on one shape. NaN marks a query or an answer without a value."""

    by_query: dict[str, np.ndarray]  # for each measure, [seeds, queries]
    by_answer: dict[str, np.ndarray]  # for each tested metric, [hard answers], averaged over the seeds
    noise: dict[str, QueryNoise]  # for each metric that it has
    over_answers: dict[str, np.ndarray]  # for each metric, [seeds]: with equal weight for each hard answer


def _compute_group_means(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return the mean of the non-NaN `values` in each of `groups`, of shape [group_count]. An empty group gives NaN."""
    is_present = ~np.isnan(values)
    sizes = np.bincount(groups[is_present], minlength=group_count)
    return np.bincount(groups[is_present], values[is_present], group_count) / np.where(sizes, sizes, np.nan)


def _compute_hard_metrics(ranks: pa.Table) -> dict[str, np.ndarray]:
    """Return each metric for each hard answer in `ranks`. Format version 2 and external ranks have no `mrr_new`."""
    above, tied = (ranks[column].to_numpy() for column in ("above", "tied"))
    values = compute_answer_metrics(above, tied) | {
        "tied": (tied > 0).astype(float),
        "mrr_new": np.full(len(above), np.nan),
    }
    if "above_new" in ranks.column_names:
        counts = (ranks[column].drop_null().to_numpy() for column in ("above_new", "tied_new"))
        values["mrr_new"][ranks["above_new"].is_valid().to_numpy()] = compute_answer_metrics(*counts)["mrr"]
    return values


class Scores:
    """This class holds the test queries of `dataset` and each run's metrics. `compare_with` is the reference method."""

    def __init__(self, dataset: Dataset, compare_with: str | None = None) -> None:
        self.dataset, self.compare_with = dataset, compare_with
        self.sets = {
            queries.shape: queries for queries in EvaluationQueries.load(get_queries_path(dataset.directory, "test"))
        }
        self.runs = group_by_label(dataset.methods)
        self.caveats = get_method_caveats(dataset)
        self.is_balanced = any(queries.hard_class is not None for queries in self.sets.values())
        edge_groups = EdgeGroups(KnowledgeGraph.load(dataset.directory / "graph"))
        self._answer_dependencies = {
            shape: edge_groups.find_answer_dependencies(queries) for shape, queries in self.sets.items()
        }
        self._metrics = {label: self._compute_metrics(runs) for label, runs in self.runs.items()}

    def _compute_metrics(self, runs: list[Run]) -> dict[str, _ShapeMetrics]:
        tables = [read_table(run.directory / RANKS_FILE)[0].filter(pc.field("split") == "test") for run in runs]
        hard, easy = ([table.filter(pc.field("kind") == kind) for table in tables] for kind in ("hard", "easy"))
        metrics_by_shape, first_query, first_answer = {}, 0, 0
        for shape, queries in self.sets.items():
            if shape in runs[0].metrics["test"]:
                is_in_shape = (pc.field("query") >= first_query) & (pc.field("query") < first_query + len(queries))
                values = [_compute_hard_metrics(table.slice(first_answer, len(queries.hard.values))) for table in hard]
                metrics_by_shape[shape] = self._compute_shape_metrics(
                    queries, values, [table.filter(is_in_shape) for table in easy], first_query
                )
                first_answer += len(queries.hard.values)
            first_query += len(queries)
        return metrics_by_shape

    def _compute_shape_metrics(
        self, queries: EvaluationQueries, hard: list[dict[str, np.ndarray]], easy: list[pa.Table], first_query: int
    ) -> _ShapeMetrics:
        """Aggregate the answer metrics of `queries`. `hard` and `easy` have one entry per seed."""
        rows, missing = queries.hard.rows, queries.hard_missing.values.clip(1, MAX_MISSING_LINKS)
        masks = {f"missing_{link_count}": missing == link_count for link_count in range(1, MAX_MISSING_LINKS + 1)}
        if queries.hard_class is not None:
            classes = queries.hard_class.values
            masks |= {f"class_{class_index}": classes == class_index for class_index in np.unique(classes)}
        by_query = defaultdict(list)
        for values, easy_ranks in zip(hard, easy, strict=True):
            for name, answer_values in values.items():
                by_query[name].append(_compute_group_means(rows, answer_values, len(queries)))
            for name, mask in masks.items():
                by_query[name].append(_compute_group_means(rows[mask], values["mrr"][mask], len(queries)))
            query, above, tied = (easy_ranks[column].to_numpy() for column in ("query", "above", "tied"))
            by_query["easy"].append(
                _compute_group_means(query - first_query, compute_answer_metrics(above, tied)["mrr"], len(queries))
            )
        means = {metric: np.mean([values[metric] for values in hard], axis=0) for metric in METRICS}
        return _ShapeMetrics(
            {name: np.array(seed_values, np.float32) for name, seed_values in by_query.items()},
            {metric: means[metric].astype(np.float32) for metric in TESTED_METRICS},
            {
                metric: QueryNoise.from_answers(answer_means, rows, self._answer_dependencies[queries.shape])
                for metric, answer_means in means.items()
                if not np.isnan(answer_means).all()
            },
            {metric: np.array([values[metric].mean() for values in hard]) for metric in METRICS},
        )

    @cached_property
    def groups(self) -> list[ShapeGroup]:
        """Return the standard groups that have test queries, then a group of any other shapes."""
        shape_groups = []
        for mean, members in SHAPE_GROUPS.items():
            if shapes := tuple(shape for shape in members if shape in self.sets):
                shape_groups.append(
                    ShapeGroup(GROUP_TITLES[mean], mean if shapes == members else f"mean of {len(shapes)}", shapes)
                )
        other_shapes = tuple(shape for shape in self.sets if not any(shape in group.shapes for group in shape_groups))
        return (
            [*shape_groups, ShapeGroup("Other shapes", f"mean of {len(other_shapes)}", other_shapes)]
            if other_shapes
            else shape_groups
        )

    @cached_property
    def negated_groups(self) -> list[ShapeGroup]:
        """Return the groups in which `mrr_new` can differ from MRR."""
        return [group for group in self.groups if any(self.sets[shape].formula.has_negation for shape in group.shapes)]

    @cached_property
    def single_seed_labels(self) -> list[str]:
        """Return the labels of the methods that depend on the seed but were run with only one."""
        return [
            label for label, runs in self.runs.items() if len(runs) == 1 and is_seed_dependent(self.dataset, runs[0])
        ]

    def has_shapes(self, label: str, shapes: Shapes) -> bool:
        """Return whether `shapes` is not empty and the method `label` has results for all of them."""
        return bool(shapes) and all(shape in self._metrics.get(label, ()) for shape in shapes)

    def _compute_seed_means(self, label: str, shapes: Shapes, metric: str) -> np.ndarray:
        by_shape = [np.nanmean(self._metrics[label][shape].by_query[metric], 1, np.float64) for shape in shapes]
        return np.asarray(np.mean(by_shape, axis=0))

    def estimate(self, label: str, shapes: Shapes, metric: str = "mrr") -> Estimate | None:
        """Return the unweighted mean of `metric` over `shapes` for the method `label`, or None if one lacks it."""
        if not self.has_shapes(label, shapes) or any(
            metric not in self._metrics[label][shape].noise for shape in shapes
        ):
            return None
        noise = QueryNoise.compute_mean_variance([self._metrics[label][shape].noise[metric] for shape in shapes])
        return Estimate.from_seeds(self._compute_seed_means(label, shapes, metric), noise)

    def estimate_link_metric(self, label: str, metric: str) -> Estimate | None:
        """Return the 1p `metric` of the method `label`, counting each test triple once in each direction."""
        shape_metrics = self._metrics[label].get("1p")
        return Estimate.from_seeds(shape_metrics.over_answers[metric]) if shape_metrics else None

    def estimate_pooled(self, label: str, shapes: Shapes, measure: str) -> Estimate | None:
        """Return the mean of `measure` for the method `label` over the queries of `shapes` that have it."""
        if not self.has_shapes(label, shapes):
            return None
        values = np.concatenate([self._metrics[label][shape].by_query[measure] for shape in shapes], axis=1)
        return None if np.isnan(values).all() else Estimate(float(np.nanmean(values, dtype=np.float64)))

    def rank_methods(self, shapes: Shapes, metric: str = "mrr") -> dict[str, Estimate]:
        """Return the estimates of `metric` for the methods that answer all `shapes`, best first."""
        estimates = {label: estimate for label in self.runs if (estimate := self.estimate(label, shapes, metric))}
        return dict(sorted(estimates.items(), key=lambda item: -item[1].mean))

    def measure_difference(
        self, label: str, other: str, shapes: Shapes, metric: str = "mrr", other_scores: Scores | None = None
    ) -> Measurement:
        """Return `metric` of the method `label` minus that of `other` on `shapes`, paired by answer.

        Seeds are paired only if both methods use the same link predictors. `other_scores` holds `other`, if it is
        from another experiment with the same queries of `shapes`.
        """
        sides, noise = ((self, label), (other_scores or self, other)), []
        for shape in shapes:
            values, other_values = (scores._metrics[name][shape].by_answer[metric] for scores, name in sides)
            noise.append(
                QueryNoise.from_answers(
                    values - other_values, self.sets[shape].hard.rows, self._answer_dependencies[shape]
                )
            )
        seed_means, other_seed_means = (scores._compute_seed_means(name, shapes, metric) for scores, name in sides)
        predictors, other_predictors = (
            [run.model.get("predictor") for run in scores.runs[name]] for scores, name in sides
        )
        are_paired = all(predictors) and predictors == other_predictors
        seed_variance = (
            Variance.from_sample_mean(seed_means - other_seed_means)
            if are_paired
            else Variance.from_mean_difference(seed_means, other_seed_means)
        )
        return Measurement(
            float(seed_means.mean() - other_seed_means.mean()), (QueryNoise.compute_mean_variance(noise), seed_variance)
        )

    def compare_methods(
        self, shapes: Shapes, metric: str = "mrr", reference: str | None = None
    ) -> tuple[str, dict[str, PairedDifference]]:
        """Return the reference method and each other method's difference from it in `metric` on `shapes`.

        `reference` defaults to the best method. That is selected by the tested values, so Holm's adjustment then counts
        all pairs.
        """
        labels = list(self.rank_methods(shapes, metric))
        test_count = len(labels) - 1
        if reference is None or reference not in labels:
            reference, test_count = labels[0], math.comb(len(labels), 2)
        measurements = {
            label: self.measure_difference(label, reference, shapes, metric) for label in labels if label != reference
        }
        p_values = apply_holm_correction(
            [measurement.compute_p_value() for measurement in measurements.values()], test_count
        )
        return reference, {
            label: PairedDifference(
                measurement.value,
                measurement.compute_interval(),
                p,
                {label, reference}.isdisjoint(self.single_seed_labels),
            )
            for (label, measurement), p in zip(measurements.items(), p_values, strict=True)
        }

    def compute_missing_fractions(self, shapes: Shapes) -> np.ndarray:
        """Return the fractions of the hard answers of `shapes` that need 1, 2, ... predicted links."""
        missing = np.concatenate([self.sets[shape].hard_missing.values for shape in shapes]).clip(1, MAX_MISSING_LINKS)
        return np.bincount(missing, minlength=MAX_MISSING_LINKS + 1)[1:] / len(missing)
