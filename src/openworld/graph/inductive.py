"""Builds inductive data sets, in which models train on one graph and are evaluated on another with new entities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openworld.errors import OpenWorldError
from openworld.graph import construction
from openworld.graph.adjacency import encode_edge_keys
from openworld.graph.knowledge_graph import TRAIN, VALID, KnowledgeGraph


def attach_training_graph(inference: KnowledgeGraph, training: KnowledgeGraph) -> KnowledgeGraph:
    """Return `inference` with `training` attached. Relations keep their ids in `training`, and new ones follow.

    A held-out edge that the training graph has too is dropped, since models may have learned from it.
    """
    training_keys = training.relations["key"].combine_chunks()
    new_relations = inference.relations.filter(pc.invert(pc.is_in(inference.relations["key"], training_keys)))
    relations = pa.concat_tables([training.relations, new_relations])
    ids = pc.index_in(inference.relations["key"], relations["key"].combine_chunks()).to_numpy()
    triples = inference.triples.copy()
    triples[:, 1] = 2 * ids[triples[:, 1] // 2]
    graph = replace(inference, relations=relations, triples=triples, training=training)
    graph = construction.add_symmetric_edges(
        construction.deduplicate_triples(graph), relations["key"].filter(relations["symmetric"]).to_pylist()
    )
    graph = replace(graph, notes=graph.notes | {"duplicates": inference.notes["duplicates"]})
    is_leaked = mark_training_graph_edges(graph) & (graph.split != TRAIN)
    notes = graph.notes | {"dropped_as_in_training": int(is_leaked.sum())}
    return replace(graph, triples=graph.triples[~is_leaked], split=graph.split[~is_leaked], notes=notes)


def mark_training_graph_edges(graph: KnowledgeGraph) -> np.ndarray:
    """Return an [edges] mask of the edges of `graph` that its training graph also has, matched by entity key."""
    training = graph.training_graph
    ids = pc.index_in(training.entities["key"], graph.entities["key"].combine_chunks()).fill_null(-1).to_numpy()
    triples = training.triples.copy()
    triples[:, ::2] = ids[triples[:, ::2]]
    sizes = graph.entity_count, graph.relation_count
    return np.isin(
        encode_edge_keys(graph.triples, *sizes), encode_edge_keys(triples[(triples >= 0).all(axis=1)], *sizes)
    )


def drop_random_entities(graph: KnowledgeGraph, fraction: float, seed: int) -> KnowledgeGraph:
    """Return a training graph: `graph` without a `fraction` of its entities, drawn with `seed` (Galkin et al., 2022).

    Every relation keeps an edge. An entity that has no edge left is removed too.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(graph.triples)
    required_ids = shuffled[np.unique(shuffled[:, 1], return_index=True)[1], ::2]
    removable_ids = rng.permutation(np.setdiff1d(np.arange(graph.entity_count), required_ids))
    if not len(removable_ids):
        raise OpenWorldError("split.entities: no entity can be held out, since each relation must keep an edge.")
    removed_ids = removable_ids[: max(1, round(fraction * graph.entity_count))]
    triples = graph.triples[~np.isin(graph.triples[:, ::2], removed_ids).any(axis=1)]
    remaining_ids, triples[:, ::2] = np.unique(triples[:, ::2], return_inverse=True)
    return KnowledgeGraph(
        graph.entities.take(remaining_ids), graph.relations, triples, np.full(len(triples), TRAIN, np.uint8)
    )


def apply_inductive_split(
    graph: KnowledgeGraph, *, valid: float, test: float, seed: int, relations: Sequence[str]
) -> KnowledgeGraph:
    """Split `graph` and its training graph, unless already split, with the arguments of `apply_random_split`.

    The training graph needs only validation edges. The inference graph holds out none that the training graph has.
    """
    training = graph.training_graph
    if (training.split == TRAIN).all():
        training = construction.apply_random_split(training, valid=valid, test=test, seed=seed, relations=relations)
        training = replace(training, split=np.where(training.split == VALID, VALID, TRAIN).astype(np.uint8))
    if (graph.split == TRAIN).all():
        fixed = mark_training_graph_edges(graph)
        graph = construction.apply_random_split(
            graph, valid=valid, test=test, seed=seed, relations=relations, fixed=fixed
        )
    return replace(graph, training=training)
