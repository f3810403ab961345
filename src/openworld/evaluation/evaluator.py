"""Scores a method on query sets, and a link predictor on held-out triples."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from openworld.evaluation.metrics import Metrics, aggregate_over_queries
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Formula
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import SHAPES
from openworld.queries.query_set import EvaluationQueries, QuerySet, select_evenly_spaced
from openworld.queries.ragged import Ragged
from openworld.utils.serialization import Record
lazy from openworld.queries.engine import compute_exact_answers

RANK_SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "query": pa.int32(),
        "answer": pa.int32(),
        "kind": pa.string(),
        "above": pa.int32(),
        "tied": pa.int32(),
        # Of a hard answer, once the answers on the edges that the method saw have left the candidates.
        "above_new": pa.int32(),
        "tied_new": pa.int32(),
    }
)


def evaluate_queries(
    ranker: Ranker,
    supports: Callable[[Formula], bool],
    sets: Sequence[EvaluationQueries],
    split: str,
    seen: Adjacency | None = None,
    only: str | None = None,
) -> tuple[dict[str, Metrics], pa.Table]:
    """Return the hard answers' metrics for each shape that `supports` accepts, and a table of all ranks.

    `ranker` scores the queries, and `sets` is the whole query file of `split`. `seen` holds the edges that the method
    saw; without it there is no `mrr_new`. `only` restricts the evaluation to one shape.
    """
    by_shape, tables, first_row = {}, [RANK_SCHEMA.empty_table()], 0
    for queries in sets:
        if supports(queries.formula) and only in (None, queries.shape):
            by_shape[queries.shape], ranks = _evaluate_shape(ranker, queries, seen)
            for kind, columns in ranks.items():
                count = len(columns["query"])
                labels = {"split": pa.repeat(split, count), "kind": pa.repeat(kind, count)}
                blank = {name: pa.nulls(count, pa.int32()) for name in ("above_new", "tied_new")}
                columns["query"] += first_row
                tables.append(pa.table(blank | labels | columns, schema=RANK_SCHEMA))
        first_row += len(queries)
    return by_shape, pa.concat_tables(tables)


def _evaluate_shape(
    ranker: Ranker, queries: EvaluationQueries, seen: Adjacency | None
) -> tuple[Metrics, dict[str, Record]]:
    """Return the metrics of `queries`, and the rank columns for each kind of answer."""
    kinds, filters = {"hard": queries.hard, "easy": queries.easy_sample}, [[queries.easy, queries.hard]]
    is_new = np.ones(len(queries.hard.values), bool)
    # Without negation, an answer on fewer edges is an easy one, and so has left the candidates already.
    if seen and queries.formula.has_negation:
        known = compute_exact_answers(queries, seen)
        filters.append([known])
        is_new = ~queries.hard.is_in(known)
    counts = ranker.rank_with_filters(queries, filters, list(kinds.values()))
    ranks: dict[str, Record] = {
        kind: {"query": answers.rows, "answer": answers.values, "above": kind_counts[:, 0], "tied": kind_counts[:, 1]}
        for (kind, answers), kind_counts in zip(kinds.items(), counts[0], strict=True)
    }
    metrics = aggregate_over_queries(queries.hard.rows, *counts[0][0].T)
    if seen and is_new.any():
        above, tied = counts[-1][0].T
        metrics["mrr_new"] = aggregate_over_queries(queries.hard.rows[is_new], above[is_new], tied[is_new])["mrr"]
        ranks["hard"] |= {"above_new": pa.array(above, mask=~is_new), "tied_new": pa.array(tied, mask=~is_new)}
    return metrics, ranks


def compute_mean_mrr(ranker: Ranker, sets: Sequence[EvaluationQueries]) -> float:
    """Return the MRR of `ranker` on `sets`, with equal weight for each shape. Model selection uses this score."""
    by_shape = []
    for queries in sets:
        (counts,) = ranker.rank(queries, [queries.easy, queries.hard], [queries.hard])
        by_shape.append(aggregate_over_queries(queries.hard.rows, *counts.T)["mrr"])
    return float(np.mean(by_shape))


def evaluate_links(ranker: Ranker, held_out: Adjacency, known: Adjacency, limit: int | None = None) -> Metrics:
    """Return link prediction metrics, averaged over both directions of each triple. See `rank_links`."""
    return compute_link_metrics(rank_links(ranker, held_out, known, limit)[1])


def compute_link_metrics(counts: np.ndarray) -> Metrics:
    """Return metrics from `counts` [edges, 2], the non-answers above and tied with each edge's tail."""
    return aggregate_over_queries(np.arange(len(counts)), *counts.T)


def rank_links(
    ranker: Ranker, held_out: Adjacency, known: Adjacency, limit: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the relation id of each edge of `held_out`, and the non-answers above and tied [edges, 2].

    `known` holds the edges to filter, and must include `held_out`. With `limit`, `ranker` ranks only that many evenly
    spaced (head, relation) rows.
    """
    rows = select_evenly_spaced(len(held_out.row_relation), limit)
    heads, relations = held_out.get_row_heads()[rows], held_out.row_relation[rows]
    queries = QuerySet("1p", parse_shape(SHAPES["1p"]), heads[:, None], relations[:, None])
    known_rows = np.searchsorted(known.get_row_keys(), held_out.get_row_keys()[rows])
    filtered = Ragged(known.first_edge, known.tails).select_rows(known_rows)
    tails = Ragged(held_out.first_edge, held_out.tails).select_rows(rows)
    (counts,) = ranker.rank(queries, [filtered], [tails])
    return relations[tails.rows], counts
