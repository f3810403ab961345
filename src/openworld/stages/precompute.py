"""Precomputes a trained method's tables for question answering, where every edge of the graph is a fact."""

from pathlib import Path

import torch

from openworld.artifacts.model_io import StoredMethod, load_model
from openworld.artifacts.table_cache import ALL_SPLITS, save_tables
from openworld.graph.knowledge_graph import KnowledgeGraph


def prepare_asking(output: Path, graph: Path, method: StoredMethod) -> None:
    """Write the tables that `method` derives from all edges of `graph` to `output`."""
    save_tables(output, *load_model(method, KnowledgeGraph.load(graph), torch.device("cpu"), ALL_SPLITS))
