"""Computes ranks from a file of another program, which lists each query's best candidates or each answer's rank."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.evaluation.evaluator import RANK_SCHEMA, evaluate_queries
from openworld.evaluation.metrics import Metrics, aggregate_over_queries
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TRAIN, VALID, KnowledgeGraph
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries

ACCEPTED_COLUMNS = "the columns query, entity and score; or query, answer and rank; or query, answer, above and tied"

type RankingResult = tuple[dict[str, Metrics], pa.Table]


class ExternalScores:
    """A Parquet file at `path` with one method's scores on `graph`, given the `observed` splits.

    Its column `query` is a row index into the split's query file.
    """

    def __init__(self, path: Path, graph: KnowledgeGraph, observed: str = "train") -> None:
        self.path, self.graph, self.observed = path, graph, observed
        try:
            self.rows = pq.ParquetFile(path).read().to_pandas(types_mapper=pd.ArrowDtype).rename(columns=str.lower)
        except pa.ArrowInvalid:
            raise OpenWorldError(f"{path} is not a Parquet file. It should have {ACCEPTED_COLUMNS}.") from None
        columns = set(self.rows)
        self.has_candidates = columns >= {"query", "entity", "score"}
        if not self.has_candidates and not any(
            columns >= {"query", "answer", *counts} for counts in (["rank"], ["above", "tied"])
        ):
            raise OpenWorldError(f"{path} has the columns {', '.join(self.rows)}. It should have {ACCEPTED_COLUMNS}.")
        if "split" not in columns:
            self.rows["split"] = "test"
        if invalid_splits := set(self.rows["split"]) - {"valid", "test"}:
            raise OpenWorldError(f"{path}: `split` should be valid or test, not {invalid_splits.pop()!r}.")

    def evaluate_split(self, sets: Sequence[EvaluationQueries], split: str) -> RankingResult:
        """Return the metrics and ranks of each shape that the file covers. `sets` is the query file of `split`."""
        rows = self.rows[self.rows["split"] == split]
        queries = self._read_integers(rows, "query", 0, sum(map(len, sets)) - 1)
        starts = dict(
            zip((query_set.shape for query_set in sets), np.cumsum([0, *map(len, sets)]).tolist(), strict=False)
        )
        covered = {}
        for query_set in sets:
            query_indices = starts[query_set.shape] + np.arange(len(query_set))
            if (listed := np.isin(query_indices, queries)).all():
                covered[query_set.shape] = query_indices
            elif listed.any():
                raise OpenWorldError(
                    f"{self.path} covers {listed.sum():,} of the {len(query_set):,} {split} queries of "
                    f"{query_set.shape}, and lacks query {query_indices[~listed][0]}. "
                    "A shape is scored whole or not at all."
                )
        read = self._evaluate_candidates if self.has_candidates else self._evaluate_ranks
        return read(rows.assign(query=queries), sets, covered, split)

    def _evaluate_candidates(
        self, rows: pd.DataFrame, sets: Sequence[EvaluationQueries], covered: dict[str, np.ndarray], split: str
    ) -> RankingResult:
        """Rank from candidate scores. Unlisted entities tie for the last rank, and a null entity lists none."""
        rows = rows[rows["entity"].notna()].sort_values("query", kind="stable")
        queries, entities = rows["query"].to_numpy(), self._read_entity_ids(rows, "entity")
        scores = self._read_floats(rows, "score")
        self._check_no_duplicates(queries, entities)
        # The ranker asks for the covered queries in the file's order.
        order, scored_count = np.concatenate([np.zeros(0, int), *covered.values()]), 0

        def score(batch: QueryBatch) -> Tensor:
            nonlocal scored_count
            first, scored_count = order[scored_count], scored_count + len(batch)
            span = slice(*np.searchsorted(queries, [first, first + len(batch)]))
            dense = np.full((len(batch), self.graph.entity_count), -np.inf)
            dense[queries[span] - first, entities[span]] = scores[span]
            return torch.from_numpy(dense)

        ranker = Ranker(score, str(self.path), self.graph.entity_count, torch.device("cpu"))
        formulas = {query_set.formula for query_set in sets if query_set.shape in covered}
        if any(query_set.formula in formulas and query_set.shape not in covered for query_set in sets):
            raise OpenWorldError(f"Two shapes have the same formula, so {self.path} must cover both or neither.")
        seen = (TRAIN, VALID) if split == "test" and self.observed != "train" else (TRAIN,)
        return evaluate_queries(ranker, formulas.__contains__, sets, split, self.graph.adjacency(*seen))

    def _evaluate_ranks(
        self, rows: pd.DataFrame, sets: Sequence[EvaluationQueries], covered: dict[str, np.ndarray], split: str
    ) -> RankingResult:
        count = self.graph.entity_count
        queries, answers = rows["query"].to_numpy(), self._read_entity_ids(rows, "answer")
        self._check_no_duplicates(queries, answers)
        if "rank" in rows:
            above, tied = self._read_integers(rows, "rank", 1, count) - 1, np.zeros(len(rows), int)
        else:
            above, tied = (self._read_integers(rows, column, 0, count) for column in ("above", "tied"))
        index = pd.Index(queries * count + answers)
        by_shape, tables = {}, [RANK_SCHEMA.empty_table()]
        for query_set in (query_set for query_set in sets if query_set.shape in covered):
            non_answers = count - query_set.easy.lengths - query_set.hard.lengths
            for kind, expected in (("hard", query_set.hard), ("easy", query_set.easy_sample)):
                query_indices = covered[query_set.shape][expected.rows]
                row_indices = index.get_indexer(query_indices * count + expected.values)
                if (is_missing := row_indices < 0).any():
                    if kind == "easy":
                        continue  # faithfulness is optional
                    raise OpenWorldError(
                        f"{self.path} has no rank for the hard answer {expected.values[is_missing][0]} of query "
                        f"{query_indices[is_missing][0]}. Were these the queries that it was made from?"
                    )
                if (is_out_of_range := above[row_indices] + tied[row_indices] > non_answers[expected.rows]).any():
                    raise OpenWorldError(
                        f"{self.path} ranks an answer of query {query_indices[is_out_of_range][0]} below more "
                        "entities than that query has non-answers. Ranks must be filtered: no other answer counts."
                    )
                if kind == "hard":
                    by_shape[query_set.shape] = aggregate_over_queries(
                        expected.rows, above[row_indices], tied[row_indices]
                    )
                columns = {
                    "query": query_indices,
                    "answer": expected.values,
                    "above": above[row_indices],
                    "tied": tied[row_indices],
                }
                columns |= {"split": pa.repeat(split, len(query_indices)), "kind": pa.repeat(kind, len(query_indices))}
                blank = {field.name: pa.nulls(len(query_indices), field.type) for field in RANK_SCHEMA}
                tables.append(pa.table(blank | columns, schema=RANK_SCHEMA))
        return by_shape, pa.concat_tables(tables)

    def _read_entity_ids(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        """Return the entity ids of `column`, which holds keys as text or ids as numbers."""
        if pd.api.types.is_numeric_dtype(rows[column]):
            return self._read_integers(rows, column, 0, self.graph.entity_count - 1)
        keys = rows[column].astype(str)
        ids = pd.Index(self.graph.entities["key"].to_pylist()).get_indexer(keys)
        if (ids < 0).any():
            raise OpenWorldError(f"{self.path}: the graph has no entity with the key {keys[ids < 0].iloc[0]!r}.")
        return np.asarray(ids)

    def _read_floats(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        if len(rows) and not pd.api.types.is_numeric_dtype(rows[column]):
            raise OpenWorldError(f"{self.path}: `{column}` should hold one number in each row.")
        values = np.asarray(rows[column].to_numpy(np.float64, na_value=np.nan))
        if np.isnan(values).any():
            raise OpenWorldError(f"{self.path}: `{column}` has an empty or NaN value.")
        return values

    def _read_integers(self, rows: pd.DataFrame, column: str, lowest: int, highest: int) -> np.ndarray:
        values = self._read_floats(rows, column)
        if (is_invalid := (values < lowest) | (values > highest) | (values != values.round())).any():
            raise OpenWorldError(
                f"{self.path}: `{column}` takes whole numbers from {lowest} to {highest}, "
                f"not {values[is_invalid][0]:g}."
            )
        return values.astype(np.int64)

    def _check_no_duplicates(self, queries: np.ndarray, entities: np.ndarray) -> None:
        if (repeated := pd.Index(queries * self.graph.entity_count + entities).duplicated()).any():
            raise OpenWorldError(
                f"{self.path} lists entity {entities[repeated][0]} twice for query {queries[repeated][0]}."
            )
