"""Samples the queries of one split of a graph in memory."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from openworld.errors import OpenWorldError, format_suggestion
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.logic.formula import Formula
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import BALANCED_SHAPES, BETAE_TRAINING_SHAPES, SHAPE_GROUPS, SHAPES, UNION_SHAPES
from openworld.queries.balanced import BalancedSampler, count_answers_by_class
from openworld.queries.betae import import_queries, is_plus_h
from openworld.queries.query_set import QuerySet
from openworld.queries.samplers import EvaluationSampler, TrainingSampler, is_single_link
from openworld.utils import progress
from openworld.utils.hashing import derive_seed
from openworld.utils.serialization import Record

logger = logging.getLogger(__name__)

PROTOCOLS = ("betae", "balanced")
DEFAULT_COUNTS = {
    "small": {"train": 20_000, "valid": 200, "test": 500, "tune": 100},
    "medium": {"train": 20_000, "valid": 500, "test": 500, "tune": 200},
    "large": {"train": 150_000, "valid": 500, "test": 1000, "tune": 200},
}


class SampledQueries(list[Any]):
    """A set of queries for each shape: `TrainingQueries` for the training split, and else `EvaluationQueries`."""

    on_inference_graph: bool  # so that no model may learn from them
    imported: list[str]  # the shapes that came from a BetaE directory
    shortfalls: dict[str, Record]  # by shape, how many were `wanted` and `found`, or by "shape, class"
    classes: dict[str, dict[str, int]]  # under the balanced protocol, the hard answers of each shape by class


def sample_queries(
    graph: KnowledgeGraph,
    split: str = "test",
    shapes: Sequence[str] | Mapping[str, str] | None = None,
    count: int | Mapping[str, int] | None = None,
    *,
    count_factor: int = 1,
    seed: int = 0,
    max_hard: int = 100,
    max_answers: int = 200,
    max_links: int | None = 100_000,
    protocol: str = "betae",
    betae: Path | None = None,
    whole_folder: bool | None = None,
    formula_filter: Callable[[Formula], bool] | None = None,
    may_be_empty: bool = False,
) -> SampledQueries:
    """Return queries with answers, as in BetaE (Ren and Leskovec, 2020) or the +H sets (Gregucci et al., 2025).

    Args:
        graph: A graph with its splits.
        split: train, valid, test or tune. Of an inductive data set, train and tune are about its training graph.
        shapes: Names of built-in shapes, or a map from names to formulas. By default the workflow's.
        count: For each shape, or a map by shape. By default it suits the graph's size. `1p` ignores it.
        count_factor: Multiplies each default count.
        seed: The result depends on it, the graph and the formula alone.
        max_hard: The most hard answers of an evaluation query, unless it has one atom or balanced classes.
        max_answers: The most answers that are kept of a training query.
        max_links: The most `1p` queries of an evaluation split. Up to this number, or with None, they are exhaustive.
        protocol: betae, or balanced: `count` is then the hard answers of each class of difficulty. It changes only
            the splits valid and test.
        betae: A BetaE or +H directory. The shapes that it holds are taken from it whole.
        whole_folder: Whether to add the directory's other shapes to `shapes`. By default only if none is named.
        formula_filter: Keeps only the shapes whose formulas it accepts.
        may_be_empty: Whether finding no query at all is no error.
    """
    if protocol not in PROTOCOLS:
        raise OpenWorldError(f"There is no protocol {protocol!r}. {format_suggestion(protocol, PROTOCOLS)}")
    is_evaluated = split in ("valid", "test")
    graph = graph if is_evaluated else graph.training_graph
    plus_h = betae is not None and is_evaluated and is_plus_h(betae)
    balanced = is_evaluated and (protocol == "balanced" or plus_h)
    sampler = _create_sampler(graph, split, derive_seed(seed, split), max_hard, max_answers, max_links, balanced)
    # A plain BetaE directory's queries are not balanced, so that protocol samples its own.
    imported = import_queries(betae, split, sampler) if betae and balanced == plus_h else {}
    formulas = _resolve_formulas(split, shapes, balanced)
    if is_evaluated and (shapes is None if whole_folder is None else whole_folder):
        formulas |= {shape: queries.formula for shape, queries in imported.items()}
    formulas = {shape: formula for shape, formula in formulas.items() if not formula_filter or formula_filter(formula)}
    requested_counts = count if isinstance(count, Mapping) else dict.fromkeys(formulas, count)
    counts = {
        shape: requested_counts.get(shape) or count_factor * _get_default_count(graph, split, formula)
        for shape, formula in formulas.items()
    }

    def sample_shape(shape: str) -> QuerySet:
        if shape not in imported:
            return sampler.sample(shape, formulas[shape], counts[shape])
        queries = imported[shape]
        return sampler.attach_classes(queries) if isinstance(sampler, BalancedSampler) else queries

    sets = SampledQueries()
    with ThreadPoolExecutor(pa.cpu_count()) as pool, progress.track_progress("shape", len(formulas)) as task:
        for queries in pool.map(sample_shape, formulas):
            sets.append(queries)
            task.advance()
    sets.on_inference_graph = graph.training is not None
    sets.imported = [shape for shape in formulas if shape in imported]
    sets.classes = {
        query_set.shape: sizes for query_set in sets if balanced and (sizes := count_answers_by_class(query_set))
    }
    sets.shortfalls = {}
    for query_set in sets:
        sets.shortfalls |= _compute_shortfalls(
            query_set, counts[query_set.shape], imported=query_set.shape in imported, balanced=balanced
        )
    if sets.shortfalls:
        descriptions = (
            f"{query_set['found']:,} of {query_set['wanted']:,} {shape}" for shape, query_set in sets.shortfalls.items()
        )
        if balanced:
            logger.warning("Some classes of %s answers fell short: %s.", split, "; ".join(descriptions))
        else:
            logger.warning("Found only %s %s queries.", ", ".join(descriptions), split)
    if not may_be_empty:
        require_nonempty(split, {query_set.shape: len(query_set) for query_set in sets})
    return sets


def require_nonempty(split: str, counts: Mapping[str, int]) -> None:
    """Raise `OpenWorldError` if all `counts` of `split` are zero. The tuning split may be empty."""
    if split != "tune" and not any(counts.values()):
        raise OpenWorldError(f"The graph yields no {split} query of the shapes {', '.join(counts)}.")


def _compute_shortfalls(queries: Any, count: int, *, imported: bool, balanced: bool) -> dict[str, Record]:
    if imported or is_single_link(queries.formula):
        return {} if len(queries) else {queries.shape: {"wanted": count, "found": 0}}
    sizes = {queries.shape: len(queries)}
    if balanced:
        count = BalancedSampler.get_target_count(queries.formula, count)
        sizes = {f"{queries.shape}, {name}": size for name, size in count_answers_by_class(queries).items()} or sizes
    return {name: {"wanted": count, "found": size} for name, size in sizes.items() if size < count}


def _resolve_formulas(
    split: str, shapes: Sequence[str] | Mapping[str, str] | None, balanced: bool
) -> dict[str, Formula]:
    if isinstance(shapes, Mapping):
        return {shape: parse_shape(text) for shape, text in shapes.items()}
    default_shapes = (
        [*BETAE_TRAINING_SHAPES, *UNION_SHAPES]
        if split == "train"
        else [*(s for g in SHAPE_GROUPS.values() for s in g)]
    )
    names = [shapes] if isinstance(shapes, str) else shapes or (BALANCED_SHAPES if balanced else default_shapes)
    for shape in (shape for shape in names if shape not in SHAPES):
        raise OpenWorldError(f"There is no shape {shape!r}. {format_suggestion(shape, SHAPES)}")
    return {shape: parse_shape(SHAPES[shape]) for shape in names}


def _get_default_count(graph: KnowledgeGraph, split: str, formula: Formula) -> int:
    """Return the default query count. As in BetaE, a negated shape gets a tenth as many training queries."""
    count = DEFAULT_COUNTS[graph.size][split]
    return count // 10 if split == "train" and formula.has_negation else count


def _create_sampler(
    graph: KnowledgeGraph, split: str, seed: int, max_hard: int, max_answers: int, max_links: int | None, balanced: bool
) -> TrainingSampler | EvaluationSampler:
    if split not in (splits := DEFAULT_COUNTS[graph.size]):
        raise OpenWorldError(f"There is no split {split!r}. {format_suggestion(split, splits)}")
    train = graph.adjacency(TRAIN)
    if split == "train":
        return TrainingSampler(train, seed, max_answers)
    graph.require_split()
    sampler = BalancedSampler if balanced else EvaluationSampler
    if split == "test":
        observed, unobserved = graph.adjacency(TRAIN, VALID), graph.adjacency(TRAIN, VALID, TEST)
        return sampler(train, observed, unobserved, seed, max_hard, max_links)
    # Tuning queries stand to the two halves of the validation edges as test queries do to valid and test.
    observed = (
        graph.build_adjacency(np.concatenate([train.triples(), graph.sample_validation_half()]))
        if split == "tune"
        else train
    )
    return sampler(train, observed, graph.adjacency(TRAIN, VALID), seed, max_hard, max_links)
