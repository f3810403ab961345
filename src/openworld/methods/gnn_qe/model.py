"""`gnn-qe` applies fuzzy logic to the projections of a graph neural network."""

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from openworld.methods.base import Context
from openworld.methods.gnn_qe.network import NBFNet
from openworld.methods.gnn_qe.settings import GNNQESettings
from openworld.methods.gnn_qe.training import DropoutObjective
from openworld.methods.projection_network import ProjectionNetwork
from openworld.nn.message_passing import MessageGraph
from openworld.queries.query_set import EvaluationQueries, TrainingQueries


class GNNQE(ProjectionNetwork):
    """GNN-QE (Zhu et al., 2022) represents a set by entity memberships, and projects it with NBFNet.

    Args:
        settings: The network's size and aggregation, and its training.
        context: The facts that messages pass along.
    """

    def __init__(self, settings: GNNQESettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network = NBFNet(settings, context.relation_count)

    @cached_property
    def graph(self) -> MessageGraph:
        """Return the message graph, in which each tail receives messages from its head."""
        context = self.context
        return MessageGraph.from_triples(
            context.edges.triples()[:, ::-1], context.entity_count, context.relation_count, context.device
        )

    def compute_logits(self, sets: Tensor, relations: Tensor) -> Tensor:
        return self.network(self.graph, sets, relations)

    def objective(
        self, name: str, train: Sequence[TrainingQueries], valid: Sequence[EvaluationQueries]
    ) -> DropoutObjective:
        return DropoutObjective(self, name, train, valid)
