"""A trained graph model as a plugin, after GNN-QE (Zhu et al., 2022): a set is each entity's membership."""

import torch
from torch import Tensor
from torch.nn import functional

from openworld.methods.base import Context
from openworld.methods.settings import TrainingSettings
from openworld.methods.tree_executor import FuzzySetMethod
from openworld.predictors.layers import perceptron, table
from openworld.queries.batch import QueryBatch


class FuzzyGNNSettings(TrainingSettings):
    dim: int = 8
    steps: int = 100
    batch_size: int = 32
    network_learning_rate: float = 0.02


class FuzzyGNN(FuzzySetMethod):
    name = "fuzzy-gnn"
    settings_type = FuzzyGNNSettings
    # No weight belongs to an entity, and the edges are read anew whenever it is bound to a graph.
    takes_new_facts = takes_new_entities = True

    def __init__(self, settings: FuzzyGNNSettings, context: Context) -> None:
        super().__init__(settings, context)
        triples = torch.from_numpy(context.edges.triples()).long().to(context.device)
        self.heads, self.kinds, self.tails = triples.T
        # [entities, relations]: how many edges of each relation end at an entity.
        pairs = self.tails * context.relation_count + self.kinds
        degrees = pairs.bincount(minlength=context.entity_count * context.relation_count)
        self.log_degrees = degrees.view(context.entity_count, -1).log1p()
        self.queries = table(context.relation_count, settings.dim, 1.0)
        self.messages = table(context.relation_count, settings.dim, 1.0)
        self.read_out = perceptron(settings.dim + 2, 4 * settings.dim, 1)

    def project(self, sets: Tensor, relations: Tensor) -> Tensor:
        """One round of messages from the members, along every edge, weighed by its relation and the query's."""
        arrivals = torch.zeros(self.log_degrees.numel(), len(sets), device=sets.device)
        arrivals = arrivals.index_add(
            0, self.tails * self.context.relation_count + self.kinds, sets.float().T[self.heads]
        )
        arrivals = arrivals.T.unflatten(1, self.log_degrees.shape).log1p()  # [batch, entities, relations]
        hidden = (arrivals @ self.messages.weight) * self.queries(relations)[:, None]
        along = arrivals.gather(2, relations[:, None, None].expand(-1, arrivals.shape[1], 1))
        features = torch.cat([hidden, along, self.log_degrees.T[relations, :, None]], dim=2)
        return self.read_out(features)[..., 0].sigmoid()

    def loss(self, batch: QueryBatch, answers: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(self.score(batch).float().logit(1e-6), answers.float())
