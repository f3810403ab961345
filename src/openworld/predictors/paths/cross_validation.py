"""Score known edges by cross-validation against the rest of the graph."""

from typing import NamedTuple

import numpy as np

from openworld.graph.adjacency import Adjacency, encode_edge_keys, invert_triples
from openworld.graph.leakage import group_implied_edges
from openworld.predictors.paths.model import Paths
from openworld.predictors.paths.training_data import get_forward_triples
from openworld.queries.batch import to_long_tensor
from openworld.queries.ragged import Ragged
from openworld.utils.progress import track_progress
from openworld.utils.work_sizes import CPU_SIZES


class CrossValidatedEdges(NamedTuple):
    """These arrays hold one result for each edge (h, r, t), computed with that edge hidden."""

    probability: np.ndarray
    rank: np.ndarray  # of t, from 1, among the tails that the graph does not give h; ties count half
    alternative: np.ndarray  # the likeliest of those tails, or −1 if there is none
    alternative_probability: np.ndarray


class EdgeFolds:
    """Assign the known edges `triples` [edges, 3] of `edges` to `fold_count` folds, each edge with those it implies.

    Each fold mines the rules again, so fewer folds are faster, and more leave more edges visible.
    `grouping_options` are passed to `group_implied_edges`.
    """

    def __init__(self, edges: Adjacency, triples: np.ndarray, fold_count: int, **grouping_options: float) -> None:
        self.triples = triples
        self._sizes = edges.entity_count, edges.relation_count
        self.graph_triples = get_forward_triples(edges)
        self.groups = group_implied_edges(self.graph_triples, edges.relation_count, **grouping_options)
        forward_triples = np.where(triples[:, [1]] % 2, invert_triples(triples), triples)
        # [edges]: the index of each of `triples` in `graph_triples` and `groups`.
        self.edge_indices = encode_edge_keys(self.graph_triples, *self._sizes).searchsorted(
            encode_edge_keys(forward_triples, *self._sizes)
        )
        # Round-robin assignment separates the edges of one row, and mirror images that are in different groups.
        hidden_labels = np.unique(self.groups.labels[self.edge_indices])
        heads, relations, tails = self.graph_triples[hidden_labels].T
        hidden_labels = hidden_labels[np.lexsort((np.maximum(heads, tails), relations, np.minimum(heads, tails)))]
        folds_by_label = np.full(len(self.graph_triples), -1)
        folds_by_label[hidden_labels] = np.arange(len(hidden_labels)) % max(1, fold_count)
        self._all_folds = folds_by_label[self.groups.labels]
        self.fold_indices = self._all_folds[self.edge_indices]  # [edges]

    def build_visible_edges(self, fold: int) -> Adjacency:
        """Return the graph without the edges of `fold`."""
        return Adjacency.from_triples(self.graph_triples[self._all_folds != fold], *self._sizes)


def cross_validate_edges(predictor: Paths, folds: EdgeFolds, *, ranks: bool = True) -> CrossValidatedEdges:
    """Score known edges one fold at a time, with rules mined without that fold, so that no edge supports itself.

    Args:
        predictor: The predictor, bound to the whole graph.
        folds: The known edges to score, and their folds.
        ranks: If false, every rank is 0, which saves a pass over all entities for each edge.
    """
    edges, triples = predictor.edges, folds.triples
    scored_edges = CrossValidatedEdges(
        *(np.zeros(len(triples), dtype) for dtype in (np.float32, np.float32, np.int64, np.float32))
    )
    row_keys = triples[:, 0].astype(np.int64) * edges.relation_count + triples[:, 1]
    known_rows = edges.get_row_keys().searchsorted(row_keys)
    chunk_size = max(1, CPU_SIZES.pass_elements // edges.entity_count)  # the proposals are on the host
    with track_progress("edge", len(triples)) as progress:
        for fold in np.unique(folds.fold_indices):
            fold_predictor = predictor.bind(folds.build_visible_edges(fold))
            fold_indices = np.flatnonzero(folds.fold_indices == fold)
            fold_indices = fold_indices[np.lexsort((triples[fold_indices, 0], triples[fold_indices, 1]))]
            row_starts = np.flatnonzero(np.diff(row_keys[fold_indices], prepend=-1))
            for chunk in np.split(fold_indices, row_starts[chunk_size::chunk_size]):
                chunk_columns = _score_hidden_edges(
                    fold_predictor, triples[chunk], edges, known_rows[chunk], ranks=ranks
                )
                for column, values in zip(scored_edges, chunk_columns, strict=True):
                    column[chunk] = values
                progress.advance(len(chunk))
    return scored_edges


def _score_hidden_edges(
    predictor: Paths, triples: np.ndarray, edges: Adjacency, known_rows: np.ndarray, *, ranks: bool
) -> CrossValidatedEdges:
    """Score `triples`, which `predictor` does not see. `known_rows` are their rows in the whole graph, `edges`."""
    distinct_rows, first_triples, inverse_indices = np.unique(known_rows, return_index=True, return_inverse=True)
    order = np.argsort(triples[first_triples, 1], stable=True)
    rows = np.argsort(order)[inverse_indices]
    probabilities, scales = _compute_scaled_probabilities(predictor, triples[first_triples[order], :2])
    edge_probabilities = probabilities[rows, triples[:, 2]]
    known_tails = Ragged(edges.first_edge, edges.tails).select_rows(distinct_rows[order])
    probabilities[known_tails.rows, known_tails.values] = -1
    alternatives = probabilities.argmax(axis=1)[rows]
    max_probabilities = probabilities[rows, alternatives]
    edge_ranks = np.zeros(len(triples))
    for index in range(len(triples)) if ranks else ():
        row_probabilities, edge_probability = probabilities[rows[index]], edge_probabilities[index]
        edge_ranks[index] = (
            1
            + (
                np.count_nonzero(row_probabilities > edge_probability)
                + np.count_nonzero(row_probabilities >= edge_probability)
            )
            / 2
        )
    return CrossValidatedEdges(
        edge_probabilities * scales[rows],
        edge_ranks,
        np.where(max_probabilities < 0, -1, alternatives),
        max_probabilities.clip(0) * scales[rows],
    )


def _compute_scaled_probabilities(predictor: Paths, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table [rows, entities] and a scale for each row, whose product is each unknown edge's probability.

    `rows` [rows, 2] are heads and relations, sorted by relation. The table holds the proposals themselves outside the
    candidates, which saves the passes over all entities that `Paths.tail_scores` makes.
    """
    heads, relations = to_long_tensor(rows, predictor.network.pair_means.device).T
    tables, scales = [], []
    for chunk in predictor.score_candidates(heads, relations, dense=True):
        assert chunk.proposals is not None
        shifts = chunk.compute_shifts()
        scaled_probabilities = (chunk.log_probabilities - shifts).exp_()
        np.put_along_axis(chunk.proposals, chunk.tails.cpu().numpy(), scaled_probabilities.cpu().numpy(), axis=1)
        tables.append(chunk.proposals)
        scales.append(shifts[:, 0].exp().cpu().numpy())
    return tables[0] if len(tables) == 1 else np.concatenate(tables), np.concatenate(scales)
