"""Times the two kinds of graph that are hardest on the sampler and the rule miner: a hub, and very many relations.

python benchmarks/corners.py
"""

import time
from functools import partial

import numpy as np
import pyarrow as pa

import openworld
from openworld.graph.knowledge_graph import TRAIN, KnowledgeGraph
from openworld.methods.calibrated.association_rules import AssociationRules
from openworld.methods.calibrated.short_rules import ShortRules

HUB = 25_000
SAMPLES = (("train", "2in", 15_000), ("train", "pin", 15_000), ("test", "2in", 1000), ("test", "3c", 1000))


def generate_graph(entities: int, relations: int, edges: int, hub: int = 0) -> KnowledgeGraph:
    """Skewed degrees, and a further edge across a seventh as many two-step paths, so that there are triangles."""
    rng = np.random.default_rng(0)
    heads, tails = (entities * rng.random((2, edges)) ** 1.5).astype(int)
    order, selection = heads.argsort(), slice(edges // 7)
    further = tails[order[heads[order].searchsorted(tails[selection]).clip(max=edges - 1)]]
    heads, tails = np.append(heads, heads[selection]), np.append(tails, further)
    triples = np.column_stack([heads, 2 * rng.integers(relations, size=len(heads)), tails])
    spokes = np.column_stack([np.zeros((hub, 2), int), rng.choice(entities, hub, replace=False)])
    triples = np.unique(np.concatenate([triples, spokes]), axis=0).astype(np.int32)
    names = (pa.table({"key": np.arange(count).astype(str)}) for count in (entities, relations))
    return KnowledgeGraph(*names, triples, rng.choice(3, len(triples), p=[0.8, 0.1, 0.1]).astype(np.uint8))


def measure_seconds(work) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def mine_rules(graph: KnowledgeGraph) -> None:
    ShortRules(edges := graph.adjacency(TRAIN))
    AssociationRules(edges)


if __name__ == "__main__":
    mine_rules(warm := generate_graph(100, 2, 500))  # loads the kernels
    openworld.sample_queries(warm, "test", "2i", 1)
    for relations, edges in ((250, 20_000), (500, 20_000), (2000, 20_000), (2000, 200_000)):
        graph = generate_graph(edges // 4, relations, edges)
        print(
            f"Mining {edges:,} triples of {relations:,} relations: {measure_seconds(partial(mine_rules, graph)):.2f} s",
            flush=True,
        )
    graphs = [generate_graph(30_000, 20, 200_000, hub) for hub in (0, HUB)]
    for split, shape, count in SAMPLES:
        plain, hubbed = (
            measure_seconds(partial(openworld.sample_queries, generated_graph, split, shape, count))
            for generated_graph in graphs
        )
        print(f"{count:,} {split} {shape} queries: {plain:.2f} s, and {hubbed:.2f} s with the hub", flush=True)
