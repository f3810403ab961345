"""This module finds the known edges that the rest of the graph supports least."""

import logging
from pathlib import Path

import numpy as np

from openworld.graph.adjacency import invert_triples
from openworld.graph.leakage import MIN_DERIVED_FRACTION
from openworld.qa.cache import get_or_compute
from openworld.qa.graph_inspection import build_edge_record
from openworld.qa.graph_view import GraphView
from openworld.utils.serialization import Record
lazy from openworld.predictors.paths.cross_validation import EdgeFolds, cross_validate_edges
lazy from openworld.predictors.paths.model import Paths
lazy from openworld.predictors.paths.settings import MiningSettings, PathsSettings

logger = logging.getLogger(__name__)

FOLD_COUNT = 5
# Below the defaults, because each edge needs two score rows, of which only its tail and the best alternative are read.
MINING_LIMITS = {"paths_followed": 1500, "traits": 16, "candidates": 48}
PROGRESS_LOG_MIN_EDGES = 20_000


def find_anomalous_edges(graph_view: GraphView, top: int, relation: str | None) -> list[Record]:
    """Return the `top` least supported edges of `graph_view`, optionally of one `relation`, lowest score first.

    The only edge of an entity or of a relation, apart from those it implies, cannot be cross-validated and is last.
    """
    triples = graph_view.graph.triples
    is_symmetric = graph_view.graph.relations["symmetric"].to_numpy()[triples[:, 1] // 2]
    mask = ~is_symmetric | (triples[:, 0] <= triples[:, 2])
    if relation is not None:
        mask &= triples[:, 1] == 2 * graph_view.relations.resolve_index(relation)
    triples, is_symmetric = triples[mask], is_symmetric[mask]
    cache_key = graph_view.graph.fingerprint, relation and graph_view.relations.resolve_index(relation), len(triples)
    probabilities, alternative_ids, alternative_probabilities, group_counts = get_or_compute(
        "doubts",
        lambda: cache_key,
        lambda: _score_edges(graph_view, triples),
        _save_scores,
        lambda directory: np.load(directory / "judged.npy"),
    )
    ratio_to_best = np.divide(
        probabilities, alternative_probabilities, out=np.ones_like(probabilities), where=alternative_probabilities > 0
    )
    support = (
        np.sqrt((probabilities * ratio_to_best).prod(axis=0))
        / _compute_corruption_prior(graph_view.graph.triples)[mask]
    )
    relation_sizes = np.bincount(graph_view.graph.triples[:, 1])[triples[:, 1]]
    is_only_edge = (group_counts.min(axis=0) <= 1) | (relation_sizes <= 1 + is_symmetric)
    rows = []
    for edge_index in np.lexsort((support, is_only_edge))[:top].tolist():
        head, relation_id, tail = triples[edge_index].tolist()
        side = int(alternative_probabilities[:, edge_index].argmax())
        alternative_id, alternative_probability = (
            int(alternative_ids[side, edge_index]),
            float(alternative_probabilities[side, edge_index]),
        )
        alternative_edge = build_edge_record(
            graph_view, *((alternative_id, relation_id, tail) if side else (head, relation_id, alternative_id))
        )
        rows.append(
            build_edge_record(graph_view, head, relation_id, tail)
            | {
                "score": float(support[edge_index]),
                "judged": not is_only_edge[edge_index],
                "alternative": alternative_edge | {"score": alternative_probability}
                if alternative_probability > probabilities[side, edge_index]
                else None,
            }
        )
    return rows


def _compute_corruption_prior(triples: np.ndarray) -> np.ndarray:
    """Return [edges]: how often each of `triples` would arise if one endpoint of every edge were corrupted.

    The replacement is an entity that occurs on the same side of the relation, sampled uniformly in half of the cases
    and by degree in the other half. Dividing by this prior makes scores comparable between relations that are hard and
    easy to predict.
    """
    relations, degrees, candidate_counts = triples[:, 1], [], []
    for endpoints in triples[:, ::2].T:
        row_keys, inverse_indices, row_sizes = np.unique(
            relations.astype(np.int64) << 32 | endpoints, return_inverse=True, return_counts=True
        )
        degrees.append(row_sizes[inverse_indices])
        candidate_counts.append(np.bincount(row_keys >> 32)[relations])
    uniform_prior = (degrees[0] / candidate_counts[1] + degrees[1] / candidate_counts[0]) / 2
    degree_prior = degrees[0] * degrees[1] / np.bincount(relations)[relations]
    return (uniform_prior + degree_prior) / 2


def _score_edges(graph_view: GraphView, triples: np.ndarray) -> np.ndarray:
    """Cross-validate `triples` and return an array [4, 2, edges].

    Axis 0 is the probability, the best alternative entity, its probability, and the number of edge groups of the entity
    that is predicted from. Axis 1 is the direction: predicted from the head, then from the tail.
    """
    if len(triples) > PROGRESS_LOG_MIN_EDGES:
        logger.info("Cross-validating %s edges. The result is cached; --relation is faster.", f"{len(triples):,}")
    bidirectional_triples = np.concatenate([triples, invert_triples(triples)])
    predictor = Paths(PathsSettings(mining=MiningSettings(**MINING_LIMITS)), graph_view.edges)
    # An implied edge that was observed independently is evidence, so it stays visible.
    folds = EdgeFolds(
        graph_view.edges, bidirectional_triples, FOLD_COUNT, min_fraction=MIN_DERIVED_FRACTION, min_mirror_fraction=1
    )
    probabilities, _, *alternatives = cross_validate_edges(predictor, folds, ranks=False)
    # A derived edge is no support, but its absence is evidence of an error.
    probabilities *= 1 - folds.groups.violation_fractions[folds.edge_indices]
    group_counts = np.bincount(folds.graph_triples[np.unique(folds.groups.labels), ::2].ravel())
    columns = [probabilities, *alternatives, group_counts[bidirectional_triples[:, 0]]]
    return np.array(columns, np.float64).reshape(4, 2, len(triples))


def _save_scores(edge_scores: np.ndarray, directory: Path) -> None:
    np.save(directory / "judged.npy", edge_scores)
