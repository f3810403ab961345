"""Detects whether a graph shares facts with a graph that published weights were pretrained on.

The package holds a sketch of each pretraining graph: the hashes of a fixed fraction of its linked entity pairs. The
hash decides which pairs are sampled, so two graphs that share a pair both sample it or both omit it.
"""

import hashlib
import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from openworld.graph.knowledge_graph import KnowledgeGraph

SKETCHES_PATH = Path(__file__).with_name("pretraining_sketches.npz")
SAMPLING_INTERVAL = 16  # one pair in this many is sampled
# Two 32-bit hashes may be equal by chance, for under 0.001% of a graph's sampled pairs.
MIN_SHARED_FRACTION = 0.001
# A copy whose keys were replaced by numbers is recognised by its counts of entities and relations.
GRAPH_NAMES_BY_SIZE = {
    (14_505, 237): "FB15k-237",
    (14_541, 237): "FB15k-237",
    (40_559, 11): "WN18RR",
    (40_943, 11): "WN18RR",
    (17_050, 51): "CoDEx-M",
    (63_361, 200): "NELL995",
}

NAMESPACE_PATTERN = re.compile(r"^(https?://.*[/#]|(wd|wikidata|fb|freebase|ns):)", re.IGNORECASE)
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _hash_entity_key(key: str) -> bytes:
    """Return 8 bytes that ignore the namespace and punctuation of `key`, so that `/m/02x` equals `fb:m.02x`."""
    normalized_key = re.sub(r"[\W_]", "", NAMESPACE_PATTERN.sub("", key))
    return hashlib.blake2b(normalized_key.encode(), digest_size=8).digest()


def compute_sketch(graph: KnowledgeGraph, triples: np.ndarray) -> np.ndarray:
    """Return the sorted hashes of the sampled entity pairs of `triples` [edges, 3], which use the ids of `graph`.

    Relations and directions are ignored, because copies of a graph rename and invert its relations.
    """
    entity_hashes = np.frombuffer(b"".join(map(_hash_entity_key, graph.entities["key"].to_pylist())), "<u8")
    pair_hashes = entity_hashes[triples[:, 0]] + entity_hashes[triples[:, 2]]
    pair_hashes = (pair_hashes ^ pair_hashes >> 32) * HASH_MULTIPLIER
    is_sampled = (pair_hashes >> 16) % SAMPLING_INTERVAL == 0
    return np.unique(pair_hashes[is_sampled] >> 32).astype(np.uint32)


def find_overlaps(graph: KnowledgeGraph) -> list[str]:
    """Return the names of the pretraining graphs that share facts with `graph`."""
    sketch = compute_sketch(graph, graph.triples)
    same_size_name = GRAPH_NAMES_BY_SIZE.get((graph.entity_count, graph.relations.num_rows))
    with np.load(SKETCHES_PATH) as sketches:
        return [
            name
            for name, pretraining_sketch in sketches.items()
            if name == same_size_name or np.isin(sketch, pretraining_sketch).sum() > MIN_SHARED_FRACTION * len(sketch)
        ]


@lru_cache
def find_stored_graph_overlaps(directory: Path, fingerprint: str) -> list[str]:
    """Return `find_overlaps` of the graph in `directory`. Its `fingerprint` only serves as the cache key."""
    return find_overlaps(KnowledgeGraph.load(directory))
