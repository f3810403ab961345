"""Defines the base class of link predictors and query methods, whose weights are separate from the graph's edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from torch import nn

from openworld.errors import NotApplicableError, OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.settings import Settings
from openworld.utils.serialization import Record


@dataclass
class TrainingOutcome:
    """The validation score, duration and history of a model's training or tuning."""

    validation: float = 0.0
    seconds: float = 0.0  # wall time
    history: list[Record] = field(default_factory=list)  # step, loss, validation, seconds, cpu_seconds
    notes: Record = field(default_factory=dict)
    cpu_seconds: float = 0.0  # of the work that `seconds` measures, summed over threads


class GraphModel(nn.Module):
    """A model that is bound to the facts of a graph, and says which other graphs it can be bound to."""

    # A plugin sets these two; built-in models have them in their registry.
    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]]

    # Whether it reads the edges as facts when it answers, so that showing it more needs no training.
    takes_new_facts: ClassVar[bool] = False
    # Whether it has no parameter for an entity, or for a relation.
    takes_new_entities: ClassVar[bool] = False
    takes_new_relations: ClassVar[bool] = False

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.outcome = TrainingOutcome()

    def initialise(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        """Initialise the weights before training, from the keys of `entities` and `relations` in id order.

        Relation k has the id 2k. Override this to copy an input file into the weights, so that the stored model does
        not need the file.
        """

    @classmethod
    def check_graph(cls, old: Adjacency, new: Adjacency) -> None:
        """Raise `OpenWorldError` if `new` has entities or relations beyond `old` that this model cannot take."""
        if new.entity_count != old.entity_count and not cls.takes_new_entities:
            raise OpenWorldError(f"{cls.__name__} cannot take new entities without being trained again.")
        if new.relation_count != old.relation_count and not cls.takes_new_relations:
            raise OpenWorldError(f"{cls.__name__} cannot take new relations without being trained again.")

    @classmethod
    def check_inductive(cls, name: str, graph: KnowledgeGraph) -> None:
        """Raise `NotApplicableError` if the model `name` cannot transfer from `graph.training` to `graph`."""
        if graph.training and not cls.takes_new_entities:
            raise NotApplicableError(f"{name} cannot take new entities.")
        if graph.relation_count > graph.training_graph.relation_count and not cls.takes_new_relations:
            raise NotApplicableError(f"{name} cannot take new relations.")

    def _copy_weights_to(self, other: Self) -> Self:
        """Return `other` with this model's weights, device and mode."""
        other.load_state_dict(weights := self.state_dict())
        for source, target in zip(self.parameters(), other.parameters(), strict=True):
            target.requires_grad_(source.requires_grad)
        if weights:
            other.to(next(iter(weights.values())).device)
        other.outcome = self.outcome
        return other.train(self.training)
