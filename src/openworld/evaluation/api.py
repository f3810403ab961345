"""Evaluates any scorer in memory, into a table."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
lazy import pandas as pd

from openworld.errors import OpenWorldError
from openworld.evaluation.evaluator import evaluate_queries
from openworld.evaluation.metrics import METRICS, add_group_means
from openworld.evaluation.ranks import Ranker
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import TRAIN, KnowledgeGraph
from openworld.logic.formula import Formula
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries
lazy from openworld.queries.sampling import sample_queries


def evaluate(
    scorer: torch.nn.Module | Callable[[QueryBatch], Any],
    graph: KnowledgeGraph,
    queries: Sequence[EvaluationQueries] | None = None,
) -> pd.DataFrame:
    """Return filtered MRR and Hits of the hard answers, with a row for each supported shape and each complete mean.

    Args:
        scorer: A method, a link predictor, or a function from a `QueryBatch` to scores [batch, entities],
            as a tensor or an array. Higher is better.
        graph: The graph that the queries are about.
        queries: What `sample_queries` gave for `valid` or `test`. By default the workflow's test queries.
    """
    score = getattr(scorer, "score", scorer)
    supports: Callable[[Formula], bool] = getattr(scorer, "supports", lambda formula: True)
    sets = sample_queries(graph, "test", formula_filter=supports) if queries is None else [*filter(len, queries)]
    if not all(isinstance(query_set, EvaluationQueries) for query_set in sets):
        raise OpenWorldError("Training queries have no hard answers. Sample from the split `valid` or `test`.")
    ranker = Ranker(
        score, getattr(scorer, "__name__", type(scorer).__name__), graph.entity_count, _infer_device(scorer)
    )
    by_shape, _ = evaluate_queries(ranker, supports, [*filter(len, sets)], "test", _get_observed_edges(scorer, graph))
    return pd.DataFrame.from_dict(add_group_means(by_shape), orient="index", columns=METRICS).rename_axis("shape")


def _get_observed_edges(scorer: object, graph: KnowledgeGraph) -> Adjacency:
    """Return the edges that `scorer` is bound to if they exceed the training edges, or else the training edges."""
    train, context = graph.adjacency(TRAIN), getattr(scorer, "context", None)
    return context.edges if context and len(context.edges.tails) > len(train.tails) else train


def _infer_device(scorer: object) -> torch.device:
    if context := getattr(scorer, "context", None):
        return torch.device(context.device)
    weights = scorer.state_dict().values() if isinstance(scorer, torch.nn.Module) else ()
    return next((tensor.device for tensor in weights), torch.device("cpu"))
