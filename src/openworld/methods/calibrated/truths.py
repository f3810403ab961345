"""This module supplies the edge model's probabilities to the solver as truth values."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from openworld.methods.calibrated.edge_features import SCORE, EdgeFeatureExtractor
from openworld.methods.calibrated.path_features import RuleDistribution
from openworld.methods.calibrated.reranker import MAX_PROBABILITY, EdgeModel
from openworld.predictors.slot_index import SlotIndex
from openworld.search.edge_scorers import EdgeScorer

BYTES_PER_TAIL = 8  # an id and a value


class ScoredRows(NamedTuple):
    """This tuple holds what is needed, with the predictor's scores, to compute the truth value of every tail."""

    tails: Tensor  # [rows, candidates], as int32
    probabilities: Tensor  # [rows, candidates]: 0 for a known edge
    shifts: Tensor  # [rows, 1]: added to the joined score of any other tail, this gives its logit
    normalisers: Tensor  # [rows, 1]
    # The fields of `RuleDistribution`, which have no columns without `paths`.
    rule_tails: Tensor
    rule_probabilities: Tensor
    prior_scales: Tensor


class LearnedEdgeScorer(EdgeScorer):
    """This scorer applies the model to each row's candidates, and shifts the other tails' joined scores below them."""

    def __init__(self, extractor: EdgeFeatureExtractor, model: EdgeModel) -> None:
        super().__init__(extractor.facts)
        self.feature_extractor = extractor
        self.model = model
        self.candidate_count = extractor.candidate_count

    def score_rows(self, heads: Tensor, relations: Tensor, scores: Tensor | None = None) -> ScoredRows:
        """Run the model on the candidates of the rows `heads` and `relations`.

        `scores` is as in `EdgeFeatureExtractor.extract_features`.
        """
        candidates = self.feature_extractor.extract_features(heads, relations, scores)
        logits = self.model(relations, candidates.row_features, candidates.pair_features)
        logit_offsets = (logits - candidates.pair_features[..., SCORE])[:, self.candidate_count * 3 // 4 :]
        shifts = logit_offsets.logsumexp(dim=1, keepdim=True) - math.log(logit_offsets.shape[1])
        probabilities = self.model.compute_probability(logits) * candidates.is_unknown
        rule_distribution = candidates.rule_distribution or RuleDistribution(
            *[shifts[:, :0]] * len(RuleDistribution._fields)
        )
        return ScoredRows(candidates.tails.int(), probabilities, shifts, candidates.normalisers, *rule_distribution)

    def predict_truths(self, heads: Tensor, relations: Tensor) -> Tensor:
        scores = self.feature_extractor.predictor.tail_scores(heads, relations)
        scored = self.score_rows(heads, relations, scores)
        row_count = max(1, self.feature_extractor.work_sizes.tile_elements // scores.shape[1])
        for start in range(0, len(heads), row_count):
            span = slice(start, start + row_count)
            tile = scores[span]
            if self.feature_extractor.paths:
                rule_distribution = RuleDistribution(
                    scored.rule_tails[span], scored.rule_probabilities[span], scored.prior_scales[span]
                )
                self.feature_extractor.join_scores(relations[span], tile, scored.normalisers[span], rule_distribution)
            tile.add_(scored.shifts[span]).sigmoid_().clamp_max_(MAX_PROBABILITY)
        return scores.scatter_(1, scored.tails.long(), scored.probabilities)

    def get_top_k_tails(self, heads: Tensor, relations: Tensor, count: int) -> tuple[Tensor, Tensor]:
        if count != self.candidate_count:
            return super().get_top_k_tails(heads, relations, count)
        scored = self.score_rows(heads, relations)
        return scored.probabilities, scored.tails.long()


class CachedLearnedEdgeScorer(LearnedEdgeScorer):
    """This scorer caches `score_rows`. A cached row costs one predictor call for an anchor, and none for a later hop.

    Args:
        extractor: Extracts the candidates and their features.
        model: Scores the candidates. Its weights must not change while this object is in use.
        cache_bytes: Bounds the cache, which is cleared when it is full.
    """

    def __init__(self, extractor: EdgeFeatureExtractor, model: EdgeModel, cache_bytes: int) -> None:
        super().__init__(extractor, model)
        row_bytes = BYTES_PER_TAIL * (self.candidate_count + (extractor.shortlist_size if extractor.paths else 0))
        self.capacity = max(1, min(self.facts.entity_count * self.facts.relation_count, cache_bytes // row_bytes))
        self._slots = SlotIndex(self.facts.device)
        self._columns: list[Tensor] = []  # [capacity, ·] for each field of `ScoredRows`, allocated on first use

    def score_rows(self, heads: Tensor, relations: Tensor, scores: Tensor | None = None) -> ScoredRows:
        keys = relations * self.facts.entity_count + heads
        slots = self._slots.find_slots(keys)
        if not len(rows := (slots < 0).nonzero()[:, 0]):
            return ScoredRows(*(column.index_select(0, slots) for column in self._columns))
        missing_keys, inverse = keys[rows].unique(return_inverse=True)
        first_rows = torch.empty_like(missing_keys).scatter_reduce_(0, inverse, rows, "amin", include_self=False)
        missing_scores = None if scores is None else scores.index_select(0, first_rows)
        computed = super().score_rows(heads[first_rows], relations[first_rows], missing_scores)
        self._columns = self._columns or [values.new_empty(self.capacity, values.shape[1]) for values in computed]
        # The cached rows are read before the new ones can evict them.
        merged = [
            column.index_select(0, slots.clamp_min(0)).index_copy_(0, rows, values.index_select(0, inverse))
            for column, values in zip(self._columns, computed, strict=True)
        ]
        self._store_rows(missing_keys, computed)
        return ScoredRows(*merged)

    def _store_rows(self, keys: Tensor, scored: ScoredRows) -> None:
        if len(self._slots) + len(keys) > self.capacity:
            self._slots.clear()
        start, count = len(self._slots), min(len(keys), self.capacity)
        for column, values in zip(self._columns, scored, strict=True):
            column[start : start + count] = values[:count]
        self._slots.add_keys(keys[:count])
