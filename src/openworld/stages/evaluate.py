"""Computes the ranks and metrics of a trained method."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from openworld.artifacts.layout import METRICS_FILE, RANKS_FILE
from openworld.artifacts.model_io import StoredMethod, load_model
from openworld.artifacts.records import MetricsRecord, save_evaluation
from openworld.artifacts.store import get_job_fingerprint
from openworld.errors import OpenWorldError
from openworld.evaluation.cardinality import CountingScorer, compute_cardinality_error, select_best_estimator
from openworld.evaluation.evaluator import evaluate_queries
from openworld.evaluation.metrics import add_group_means
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import TRAIN, VALID, KnowledgeGraph
from openworld.methods.base import Method
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries
from openworld.settings import Observed
from openworld.stages.method import run_with_method
from openworld.training.device import get_device_name, get_peak_memory_mb
from openworld.utils.progress import ProgressTask, track_progress
from openworld.utils.serialization import Record, read_json, read_table, read_table_metadata

logger = logging.getLogger(__name__)

EXAMPLE_ANSWERS = 5


class _SplitRanking:
    """This class ranks the queries of one split."""

    def __init__(
        self,
        model: Method,
        name: str,
        query_sets: list[EvaluationQueries],
        split: str,
        observed_edges: Adjacency,
        only: str | None,
        progress_task: ProgressTask,
    ) -> None:
        counting, context = CountingScorer(model.score), model.context
        score = counting if model.scores_are_truths else model.score
        ranker = Ranker(
            score, name, context.entity_count, context.device, progress_task.advance, group_by_relation=True
        )
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        self.by_shape, self.ranks = evaluate_queries(ranker, model.supports, query_sets, split, observed_edges, only)
        self.seconds, self.cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        self.scored = [queries for queries in query_sets if queries.shape in self.by_shape]
        self.count_estimates: dict[str, np.ndarray] = {}
        if model.scores_are_truths:
            estimates = counting.get_estimates(self.scored)
            self.count_estimates = {
                queries.shape: estimates[queries.shape][ranker.get_scoring_order(queries).argsort()]
                for queries in self.scored
            }


def _compute_cardinality_errors(valid: _SplitRanking, test: _SplitRanking) -> Record:
    valid_estimates, test_estimates = valid.count_estimates, test.count_estimates
    estimators = {
        queries.shape: select_best_estimator(valid_estimates[queries.shape], queries) for queries in valid.scored
    }
    return {
        queries.shape: compute_cardinality_error(test_estimates[queries.shape], queries, estimators[queries.shape])
        for queries in test.scored
        if queries.shape in estimators
    }


@torch.no_grad()
def _build_example(model: Method, queries: EvaluationQueries) -> Record:
    """Return the top answers of `model`, excluding easy ones, to the middle query of `queries`."""
    row = len(queries) // 2
    scores = model.score(QueryBatch.from_query_set(queries, np.array([row]), model.context.device))[0].cpu().numpy()
    order = np.argsort(-scores, kind="stable")
    return {"row": row, "top": order[~np.isin(order, queries.easy[row])][:EXAMPLE_ANSWERS].tolist()}


def evaluate_method(
    output: Path,
    graph: Path,
    method: StoredMethod,
    queries: dict[str, Path],
    *,
    observed: Observed = "train",
    strict: bool = False,
    only: str | None = None,
    parts: Sequence[Path] = (),
    name: str = "",
    device: str = "auto",
) -> None:
    """Rank the validation and test queries, and write the ranks and metrics.

    Args:
        output: The job's directory.
        graph: The graph's directory.
        method: The trained method.
        queries: The directory of each split's queries.
        observed: The splits that are facts for test queries. A method that takes no new facts sees only training edges.
        strict: Whether it is an error if the method cannot take the `observed` facts.
        only: The single shape to evaluate, or None for all.
        parts: The directories of per-shape jobs. If there are any, their results are merged instead.
        name: The method's label in messages.
        device: auto, cpu, cuda or cuda:N.
    """
    files = {split: directory / f"{split}.parquet" for split, directory in queries.items()}
    if parts:
        _merge_parts(output, parts, read_table_metadata(files["test"])["counts"])
        return
    knowledge_graph = KnowledgeGraph.load(graph)
    valid, test = (EvaluationQueries.load(files[split]) for split in ("valid", "test"))

    def evaluate_on(job_device: torch.device) -> None:
        nonlocal observed
        model, record = load_model(method, knowledge_graph, job_device)
        if observed != "train" and not model.takes_new_facts:
            if strict:
                raise OpenWorldError(f"settings.{name}.observed: {name} takes no facts beyond those it was trained on.")
            logger.warning("It takes no new facts, so it sees the training edges only.")
            observed = "train"
        supported_sets = (
            query_set
            for query_set in (*valid, *test)
            if model.supports(query_set.formula) and only in (None, query_set.shape)
        )
        with track_progress("query", sum(map(len, supported_sets))) as progress_task:
            observed_edges = knowledge_graph.adjacency(TRAIN)
            valid_ranking = _SplitRanking(model, name, valid, "valid", observed_edges, only, progress_task)
            if observed != "train":
                model = model.bind(observed_edges := knowledge_graph.adjacency(TRAIN, VALID))
            test_ranking = _SplitRanking(model, name, test, "test", observed_edges, only, progress_task)
        metrics = MetricsRecord(
            fingerprint=get_job_fingerprint(output),
            model=record["fingerprint"],
            queries={split: read_table_metadata(path)["fingerprint"] for split, path in files.items()},
            observed=observed,
            valid=add_group_means(valid_ranking.by_shape),
            test=add_group_means(test_ranking.by_shape),
            queries_per_second=sum(map(len, test_ranking.scored)) / test_ranking.seconds,
            queries_per_cpu_second=sum(map(len, test_ranking.scored)) / max(test_ranking.cpu_seconds, 1e-9),
            answer_counts=_compute_cardinality_errors(valid_ranking, test_ranking) if model.scores_are_truths else {},
            examples={query_set.shape: _build_example(model, query_set) for query_set in test_ranking.scored},
            device=get_device_name(job_device),
            peak_memory_mb=get_peak_memory_mb(job_device),
        )
        save_evaluation(output, metrics, [valid_ranking.ranks, test_ranking.ranks])

    run_with_method(method, knowledge_graph, device, evaluate_on)


def _merge_parts(output: Path, parts: Sequence[Path], counts: dict[str, int]) -> None:
    records = [cast(MetricsRecord, read_json(part / METRICS_FILE)) for part in parts]

    def merge_throughput(key: Literal["queries_per_second", "queries_per_cpu_second"]) -> float:
        counts_and_speeds = [(counts[shape], record[key]) for record in records for shape in record["test"]]
        seconds = sum(count / speed for count, speed in counts_and_speeds)
        return sum(count for count, _ in counts_and_speeds) / seconds if counts_and_speeds else 0.0

    peaks = [record["peak_memory_mb"] for record in records]
    metrics = records[0] | {
        "fingerprint": get_job_fingerprint(output),
        "valid": add_group_means({**record["valid"] for record in records}),
        "test": add_group_means({**record["test"] for record in records}),
        "queries_per_second": merge_throughput("queries_per_second"),
        "queries_per_cpu_second": merge_throughput("queries_per_cpu_second"),
        "answer_counts": {**record["answer_counts"] for record in records},
        "examples": {**record["examples"] for record in records},
        "peak_memory_mb": {memory_kind: max(peak.get(memory_kind, 0) for peak in peaks) for memory_kind in peaks[0]},
    }
    ranks = pa.concat_tables(read_table(part / RANKS_FILE)[0] for part in parts)
    save_evaluation(output, metrics, [ranks.filter(pc.field("split") == split) for split in ("valid", "test")])
