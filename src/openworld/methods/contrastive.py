"""This module implements the loss of embedding methods, which contrasts sampled answers with negatives."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from openworld.methods.negatives import compute_inclusion_probabilities, draw_systematic_sample
from openworld.methods.objective import QueryObjective
from openworld.methods.settings import EmbeddingSettings
from openworld.queries.batch import QueryBatch, to_float_tensor, to_long_tensor
from openworld.queries.query_set import EvaluationQueries, TrainingQueries
lazy from openworld.methods.embedding import EmbeddingMethod

MAX_FILTERED_ANSWERS = 200  # per query; the default number of stored answers
MASKED_SCORE = -1e4


class ContrastiveObjective(QueryObjective):
    """This objective samples queries, answers and negatives on the device, and contrasts their scores."""

    model: EmbeddingMethod
    settings: EmbeddingSettings

    def __init__(
        self, model: EmbeddingMethod, name: str, train: Sequence[TrainingQueries], valid: Sequence[EvaluationQueries]
    ) -> None:
        super().__init__(model, name, train, valid)
        device = self.device
        # On the CPU these share the queries' memory, so the shapes' answers are not concatenated.
        self.answers = [torch.from_numpy(queries.answers.values).to(device) for queries in train]
        self.answer_starts = to_long_tensor(np.concatenate([queries.answers.offsets[:-1] for queries in train]), device)
        lengths = np.concatenate([queries.answers.lengths for queries in train])
        self.answer_lengths = to_long_tensor(lengths, device)
        self.filtered_positions = torch.arange(min(MAX_FILTERED_ANSWERS, lengths.max()), device=device)
        answer_counts = np.concatenate([queries.answer_count for queries in train])
        self.query_weights = to_float_tensor((4.0 + answer_counts) ** (-0.5 * self.settings.weigh_by_answers), device)

        self.shared_count = min(self.settings.negatives or self.entity_count, self.entity_count)
        self.inclusion_probabilities = torch.from_numpy(self._compute_inclusion_probabilities(train)).to(device)

    def _compute_inclusion_probabilities(self, train: Sequence[TrainingQueries]) -> np.ndarray:
        """Return [entities]: each entity's probability of being among a step's shared negatives."""
        answer_frequencies = np.zeros(self.entity_count)
        for queries, count in zip(train, self.shape_batch_sizes, strict=True):
            lengths = queries.answers.lengths
            weights = np.repeat(count / len(queries) / lengths, lengths)
            answer_frequencies += np.bincount(queries.answers.values, weights, self.entity_count)
        return compute_inclusion_probabilities(
            (answer_frequencies + answer_frequencies.mean() / 4) ** self.settings.popular_negatives, self.shared_count
        )

    def _gather_answers(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Return the answer ids [batch, count] at `positions` in the answer lists of the queries `rows`."""
        by_shape = (self.answer_starts[rows, None] + positions).split(self.shape_batch_sizes.tolist())
        answer_ids = [
            answers.index_select(0, answer_indices.flatten())
            for answers, answer_indices in zip(self.answers, by_shape, strict=True)
        ]
        return torch.cat(answer_ids).view_as(positions)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        settings = self.settings
        batches, rows = self.draw_batches()
        positives = self._gather_answers(
            rows, self._sample_indices(self.answer_lengths[rows], settings.positives)
        ).long()

        if settings.shared_negatives or settings.negatives is None:
            losses = self._compute_shared_negative_losses(batches, rows, positives)
        else:
            negatives = torch.randint(self.entity_count, (len(rows), settings.negatives), device=self.device)
            _, scores = self.model.compute_training_scores(batches, rows[:0], torch.cat([positives, negatives], dim=1))
            positive, negative = scores.split([settings.positives, settings.negatives], dim=1)
            losses = self._compute_losses(positive, negative, negative, includes_answers=False)
        weights = self.query_weights[rows]
        return (losses * weights).sum() / weights.sum()

    def _compute_shared_negative_losses(self, batches: list[QueryBatch], rows: Tensor, positives: Tensor) -> Tensor:
        settings = self.settings
        if exhaustive := self.shared_count == self.entity_count:
            negative_ids = torch.arange(self.entity_count, device=self.device)
            negative, _ = self.model.compute_training_scores(batches, negative_ids, positives[:, :0])
            positive = negative.gather(1, positives)
        else:
            negative_ids = draw_systematic_sample(self.inclusion_probabilities, self.shared_count)
            negative, positive = self.model.compute_training_scores(batches, negative_ids, positives)
        corrected = negative
        if settings.loss == "softmax" and not exhaustive:
            # The importance weight 1 / inclusion probability accounts for the entities that were not sampled.
            corrected = corrected - settings.temperature * self.inclusion_probabilities[negative_ids].log().float()
        if settings.filter_negatives:
            corrected = corrected + self._build_answer_mask(rows, negative_ids)
        return self._compute_losses(
            positive, negative, corrected, includes_answers=exhaustive and not settings.filter_negatives
        )

    def _build_answer_mask(self, rows: Tensor, negative_ids: Tensor) -> Tensor:
        """Return [batch, negatives]: MASKED_SCORE where a negative answers the query, and 0 elsewhere."""
        columns = negative_ids.new_full((self.entity_count,), len(negative_ids))
        columns.scatter_(0, negative_ids, torch.arange(len(negative_ids), device=self.device))
        answers = self._gather_answers(rows, self.filtered_positions.minimum(self.answer_lengths[rows, None] - 1))
        answer_columns = columns.index_select(0, answers.flatten()).view_as(answers)
        return torch.zeros(len(rows), len(negative_ids) + 1, device=self.device).scatter_(
            1, answer_columns, MASKED_SCORE
        )[:, :-1]

    def _compute_losses(
        self, positive: Tensor, negative: Tensor, corrected: Tensor, *, includes_answers: bool
    ) -> Tensor:
        """Return losses [batch] that contrast each `positive` score with the `corrected` negative scores.

        `includes_answers` says that `corrected` already contains the positive scores.
        """
        if self.settings.loss == "paper":
            return self.model.paper_loss(positive, corrected)
        temperature = self.settings.temperature
        normaliser = (corrected / temperature).logsumexp(dim=1, keepdim=True)
        positive = positive / temperature
        # A softmax is invariant to each query's score offset, but a union takes the maximum over branches.
        variance_penalty = self.settings.normaliser_weight * (normaliser - normaliser.mean()).square()
        if not includes_answers:
            normaliser = torch.logaddexp(normaliser, positive)
        if smoothing := self.settings.label_smoothing:
            positive = (1 - smoothing) * positive + smoothing * negative.mean(dim=1, keepdim=True) / temperature
        return (normaliser - positive + variance_penalty).mean(dim=1)
