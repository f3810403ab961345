"""Define the embedding predictors. Each scores a triple by comparing a message from one entity with the other."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from openworld.graph.adjacency import Adjacency
from openworld.nn.matmul import compute_inner_products
from openworld.predictors.base import LinkPredictor
from openworld.predictors.embeddings.settings import EmbeddingPredictorSettings
from openworld.predictors.layers import disable_autocast, multiply_by_relation_matrices, table
from openworld.training.step import Objective
lazy from openworld.predictors.embeddings.objective import LinkObjective
lazy from openworld.predictors.embeddings.pretrained import read_pretrained


def multiply_complex(left: Tensor, right: Tensor, *, conjugate_right: bool = False) -> Tensor:
    """Return the element-wise product of `left` and `right`, whose real and imaginary parts are interleaved.

    With `conjugate_right`, `right` is conjugated first.
    """
    first, second = (torch.view_as_complex(part.float().unflatten(-1, (-1, 2))) for part in (left, right))
    return torch.view_as_real(first * (second.conj() if conjugate_right else second)).flatten(-2)


def compute_euclidean_distances(left: Tensor, right: Tensor) -> Tensor:
    """Return the Euclidean distances [..., m, n] of [..., m, d] and [..., n, d], by one matrix product."""
    with disable_autocast(left):
        squares = left.square().sum(-1, keepdim=True) + right.square().sum(-1)[..., None, :]
        return squares.sub(compute_inner_products(left, right), alpha=2).clamp_min(1e-6).sqrt()


class EmbeddingPredictor(LinkPredictor):
    """This predictor learns a vector for each entity, and separate parameters for each relation and each inverse."""

    reals_per_coordinate: ClassVar[int] = 1

    def __init__(self, settings: EmbeddingPredictorSettings, edges: Adjacency) -> None:
        super().__init__(settings, edges)
        self._make_tables()

    def _make_tables(self) -> None:
        self.width = self.settings.rank * self.reals_per_coordinate
        self.entities = table(self.edges.entity_count, self.width, 1e-3)
        self.relations = self.build_relation_table(self.edges.relation_count)

    def initialise(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        if files := self.settings.pretrained:
            vectors, parameters = read_pretrained(files, self.settings.model, entities, relations)
            self.settings = self.settings.model_copy(update={"rank": vectors.shape[1] // self.reals_per_coordinate})
            self._make_tables()
            self.load_state_dict({"entities.weight": vectors, "relations.weight": parameters})

    def objective(self, valid: Adjacency, seed: int, extra_graphs: Sequence[Adjacency] = ()) -> Objective | None:
        return None if self.settings.pretrained else LinkObjective(self, self.edges, valid, seed)

    def bind(self, edges: Adjacency) -> Self:
        """Return a copy bound to `edges`. It shares the embedding tables, which do not depend on the edges."""
        self.check_graph(self.edges, edges)
        bound_predictor = copy.copy(self)
        bound_predictor.edges = edges
        return bound_predictor

    def build_relation_table(self, count: int) -> nn.Embedding:
        """Return newly initialised parameters for `count` relation ids."""
        return table(count, self.width, 1e-3)

    @abstractmethod
    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the messages [..., width] that tails are compared with, from vectors `heads` and ids `relations`."""

    @abstractmethod
    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        """Return the messages that heads are compared with, from vectors `tails` and ids `relations`.

        They give the same scores as `to_tail` does, which `to_tail` of the inverse relation would not.
        """

    @abstractmethod
    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Return the score [pairs, relations] of every relation between the vectors `heads` and `tails`."""

    def compare(self, messages: Tensor, entities: Tensor) -> Tensor:
        """Return scores [..., messages, entities] from [..., messages, width] and [..., entities, width]."""
        return compute_inner_products(messages, entities)

    def compare_pairs(self, messages: Tensor, entities: Tensor) -> Tensor:
        """Return the score [...] of each of `messages` with the corresponding vector of `entities`."""
        return (messages * entities).sum(-1)

    def score_from_products(self, products: Tensor, message_norms: Tensor, entity_norms: Tensor) -> Tensor:
        """Return the scores of pairs from their inner `products`, `message_norms` and `entity_norms`."""
        return products

    def compute_cubed_norms(self, vectors: Tensor) -> Tensor:
        """Return the N3 penalty [...], Σ |z|³, of `vectors` [..., width]."""
        squares = vectors.square()
        if self.reals_per_coordinate == 2:
            squares = squares[..., 0::2] + squares[..., 1::2]
        # The root's infinite slope at 0 is kept out of the graph; the factors restore the value and gradient.
        cubes = squares * squares.detach().sqrt()
        return 1.5 * cubes.sum(-1) - 0.5 * cubes.detach().sum(-1)

    def compute_relation_penalties(self) -> Tensor:
        """Return the N3 penalty [relations] of each relation id's parameters."""
        return self.compute_cubed_norms(self.relations.weight)

    def tail_scores(self, heads: Tensor, relations: Tensor) -> Tensor:
        return self.compare(self.to_tail(self.entities(heads), relations), self.entities.weight)

    def score_self_loops(self, relations: Tensor) -> Tensor:
        """Return the score [relations, entities] of each entity's edge to itself under each of `relations`."""
        entities = self.entities.weight
        unique_relations, inverse_indices = relations.unique(return_inverse=True)
        messages = (self.to_tail(entities, relation.expand(len(entities))) for relation in unique_relations)
        return torch.stack([self.compare_pairs(message, entities) for message in messages])[inverse_indices]

    def head_scores(self, tails: Tensor, relations: Tensor) -> Tensor:
        return self.compare(self.to_head(self.entities(tails), relations), self.entities.weight)


class ComplEx(EmbeddingPredictor):
    """ComplEx scores a triple as Re⟨h ∘ r, conj t⟩ (Trouillon et al., 2016)."""

    reals_per_coordinate = 2

    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return multiply_complex(heads, self.relations(relations))

    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        return multiply_complex(tails, self.relations(relations), conjugate_right=True)

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        return multiply_complex(tails, heads, conjugate_right=True) @ self.relations.weight.T


class DistMult(EmbeddingPredictor):
    """DistMult scores a triple as ⟨h ∘ r, t⟩ (Yang et al., 2015)."""

    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads * self.relations(relations)

    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        return self.to_tail(tails, relations)

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        return (heads * tails) @ self.relations.weight.T


class Rescal(EmbeddingPredictor):
    """RESCAL scores a triple as hᵀ W t (Nickel et al., 2011)."""

    def build_relation_table(self, count: int) -> nn.Embedding:
        return table(count, self.width**2, 1e-3)

    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return multiply_by_relation_matrices(heads, relations, self._get_relation_matrices())

    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        return multiply_by_relation_matrices(tails, relations, self._get_relation_matrices().mT)

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        return (heads[:, :, None] * tails[:, None, :]).flatten(1) @ self.relations.weight.T

    def compute_relation_penalties(self) -> Tensor:
        return super().compute_relation_penalties() / self.width

    def _get_relation_matrices(self) -> Tensor:
        return self.relations.weight.unflatten(1, (self.width, self.width))


class DistancePredictor(EmbeddingPredictor):
    """This predictor scores a triple by the negated distance between a message and an entity vector."""

    def compare(self, messages: Tensor, entities: Tensor) -> Tensor:
        return -(
            torch.cdist(messages, entities, p=1)
            if self.settings.norm == 1
            else compute_euclidean_distances(messages, entities)
        )

    def compare_pairs(self, messages: Tensor, entities: Tensor) -> Tensor:
        if self.settings.norm == 1:
            return -(messages - entities).abs().sum(-1)
        return -(messages - entities).square().sum(-1).clamp_min(1e-6).sqrt()

    def score_from_products(self, products: Tensor, message_norms: Tensor, entity_norms: Tensor) -> Tensor:
        return -(message_norms.square() + entity_norms.square() - 2 * products).clamp_min(1e-6).sqrt()


class TransE(DistancePredictor):
    """TransE scores a triple as −‖h + r − t‖ (Bordes et al., 2013)."""

    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads + self.relations(relations)

    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        return tails - self.relations(relations)

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        return -compute_euclidean_distances(tails - heads, self.relations.weight)


class RotatE(DistancePredictor):
    """RotatE scores a triple as −‖h ∘ e^{iθ} − t‖ (Sun et al., 2019)."""

    reals_per_coordinate = 2

    def build_relation_table(self, count: int) -> nn.Embedding:
        return table(count, self.settings.rank, 1.0)

    def to_tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return multiply_complex(heads, _to_rotations(self.relations(relations)))

    def to_head(self, tails: Tensor, relations: Tensor) -> Tensor:
        return multiply_complex(tails, _to_rotations(-self.relations(relations)))

    def score_relations(self, heads: Tensor, tails: Tensor) -> Tensor:
        alignment = multiply_complex(tails, heads, conjugate_right=True) @ _to_rotations(self.relations.weight).T
        squares = (heads.square() + tails.square()).sum(-1, keepdim=True)
        return -(squares - 2 * alignment).clamp_min(1e-6).sqrt()

    def compute_relation_penalties(self) -> Tensor:
        return torch.zeros_like(self.relations.weight[:, 0])


def _to_rotations(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(-2)
