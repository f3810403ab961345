"""Define the loss of embedding predictors: tail prediction, relation prediction and the N3 penalty."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from openworld.graph.adjacency import Adjacency
from openworld.predictors.embeddings.batches import LinkBatch, LinkBatches
from openworld.predictors.embeddings.candidates import CandidateSampler
from openworld.predictors.objective import LinkValidation
from openworld.queries.batch import to_long_tensor
from openworld.utils.work_sizes import get_work_sizes
lazy from openworld.predictors.embeddings.model import EmbeddingPredictor

MEASURED_BATCHES = 16  # batches whose distinct heads and tails determine the number of columns


class LinkObjective:
    """Compute the loss with one softmax row for each (head, relation) group, because rows dominate the cost.

    Args:
        model: The predictor, whose settings give the batches and the weights of the loss's terms.
        train: The triples to learn, with their inverses.
        valid: The validation triples, which select the checkpoint.
        seed: Determines the order of each epoch.
    """

    def __init__(self, model: EmbeddingPredictor, train: Adjacency, valid: Adjacency, seed: int) -> None:
        self.model = model
        self.settings = settings = model.settings
        self.seed = seed
        self.device = device = model.entities.weight.device
        self.validation = LinkValidation(model, train, valid, device)
        self.triples = to_long_tensor(train.triples(), device) if settings.relation_triples else None

        candidate_count = min(settings.candidates or train.entity_count, train.entity_count)
        block_size = settings.block_size if candidate_count < train.entity_count else None
        self.batches = LinkBatches(train, settings.batch_size, settings.tails_per_row, block_size, device)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.steps = settings.steps or math.ceil(settings.epochs * self.steps_per_epoch)
        self.epoch = -1

        # At least a quarter of `candidates` are sampled from the pool, beside a block's own heads and tails.
        min_sample_count = math.ceil(candidate_count / 4)
        shared_count = min_sample_count if block_size else 0
        width = max(candidate_count - shared_count, self._count_distinct_ends() + min_sample_count)
        self.sampler = CandidateSampler(train, min(width, train.entity_count), shared_count, device)
        # Blocks are scored a tile at a time, without the columns that are padding in all of a tile's blocks.
        bounds = self.batches.entity_bounds
        tile_size = max(1, get_work_sizes(device).tile_elements // (self.sampler.width * model.width))
        spans = (slice(start, start + tile_size) for start in range(0, len(bounds), tile_size))
        self.tiles = [(span, min(self.sampler.width, max(bounds[span]))) for span in spans]

    def _count_distinct_ends(self) -> int:
        """Return the maximum number of distinct heads and tails in a block, over `MEASURED_BATCHES` batches."""
        self.batches.shuffle(np.random.default_rng(0))
        counts = []
        for batch_index in range(min(MEASURED_BATCHES, self.steps_per_epoch)):
            self.batches.select(batch_index)
            batch = self.batches.get_batch()
            ends = torch.cat([batch.heads, batch.tails.flatten(1)], dim=1).sort(dim=1).values
            counts.append(1 + (ends.diff(dim=1) > 0).sum(dim=1))
        return int(torch.cat(counts).max())

    def select_batch(self, step: int) -> None:
        """Make `loss` use the batch of `step`."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        if epoch != self.epoch:
            self.epoch, rng = epoch, np.random.default_rng([self.seed, epoch, 1])
            self.batches.shuffle(rng)
            self.sampler.shuffle(rng)
        self.batches.select(batch_index)

    def _draw_relation_examples(self, batch: LinkBatch, row_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return triples [examples, 3] whose relation is predicted, and their weights, which sum to 1."""
        if self.triples is None:
            # A row's tails are in random order, so the first is a uniform sample of them.
            return torch.stack([batch.heads, batch.relations, batch.tails[..., 0]], dim=2).flatten(0, 1), row_weights
        count = self.settings.relation_triples
        triples = self.triples[torch.randint(len(self.triples), (count,), device=self.device)]
        return triples, row_weights.new_full((count,), 1 / count)

    def loss(self, step: int, rng: np.random.Generator) -> Tensor:
        """Return the mean loss of the selected batch's triples."""
        model, settings, batch = self.model, self.settings, self.batches.get_batch()
        candidates, triple_count = self.sampler.sample(batch), batch.tail_counts.sum()
        relations, row_weights = batch.relations.flatten(), batch.tail_counts.flatten() / triple_count
        examples, example_weights = self._draw_relation_examples(batch, row_weights)

        # One lookup serves heads, tails and candidates, so the table's gradient is built once.
        tile_ids = (candidates.entities[span, :width].flatten() for span, width in self.tiles)
        ids = [batch.heads.flatten(), examples[:, 0], examples[:, 2], candidates.shared_entities, *tile_ids]
        vectors = model.entities(torch.cat(ids)).split(list(map(len, ids)))
        heads, example_heads, example_tails, shared_vectors, *tile_vectors = vectors

        messages = model.to_tail(heads, relations)
        tile_messages = messages.unflatten(0, batch.heads.shape).split(self.tiles[0][0].stop)
        padded_logits = [
            functional.pad(
                model.compare(queries, entities.view(len(queries), width, -1)), (0, self.sampler.width - width)
            )
            for queries, entities, (_, width) in zip(tile_messages, tile_vectors, self.tiles, strict=True)
        ]
        logits = torch.cat(padded_logits).float() + candidates.log_weights[:, None]
        if len(shared_vectors):
            shared_logits = model.compare(messages, shared_vectors).float().unflatten(0, batch.heads.shape)
            logits = torch.cat([logits, shared_logits + candidates.shared_log_weights[:, None]], dim=2)
        is_tail = torch.arange(settings.tails_per_row, device=self.device) < batch.tail_counts[..., None]
        is_scored = is_tail & (candidates.tail_columns < self.sampler.width)
        loss = -(logits.log_softmax(dim=2).gather(2, candidates.tail_columns * is_scored) * is_scored).sum()
        loss = loss / triple_count

        if settings.relation_weight:
            relation_logits = model.score_relations(example_heads, example_tails).float()
            relation_losses = functional.cross_entropy(relation_logits, examples[:, 1], reduction="none")
            loss = loss + settings.relation_weight * (relation_losses * example_weights).sum()
        # Each tail is the head of the inverse triple, so over an epoch twice the heads' penalty is that of both ends.
        penalties = 2 * model.compute_cubed_norms(heads) + model.compute_relation_penalties().index_select(0, relations)
        return loss + settings.n3 * (penalties * row_weights).sum()

    def validate(self) -> float:
        """Return the MRR of the validation triples."""
        return self.validation()
