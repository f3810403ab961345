"""Write the sketches by which a report detects that a graph shares facts with a pretraining graph.

python scripts/build_pretraining_sketches.py

NELL995 is sketched from GraIL's subgraphs of it, which are a far smaller download.
"""

import numpy as np

import openworld
from openworld.artifacts.pretraining_overlap import SKETCHES_PATH, compute_sketch
from openworld.graph.knowledge_graph import TRAIN

DATASETS_BY_GRAPH_NAME = {
    "FB15k-237": ["fb15k237"],
    "WN18RR": ["wn18rr"],
    "CoDEx-M": ["codex-m"],
    "NELL995": ["nell_v1", "nell_v2", "nell_v3", "nell_v4"],
}


def sketch_datasets(names: list[str]) -> np.ndarray:
    """Return the sketch of the training edges of the catalogue's data sets `names`, and of their inference graphs."""
    graphs = [part for graph in map(openworld.read_graph, names) for part in (graph, graph.training) if part]
    return np.unique(np.concatenate([compute_sketch(graph, graph.triples[graph.split == TRAIN]) for graph in graphs]))


if __name__ == "__main__":
    sketches = {graph_name: sketch_datasets(names) for graph_name, names in DATASETS_BY_GRAPH_NAME.items()}
    np.savez(SKETCHES_PATH, allow_pickle=False, **sketches)
