"""`ultraquery` applies fuzzy logic to ULTRA's projections, with published weights."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from torch import Tensor

from openworld.methods.base import Context
from openworld.methods.projection_network import ProjectionNetwork
from openworld.methods.ultraquery.settings import UltraQuerySettings
from openworld.predictors.ultra.checkpoints import fetch_checkpoint, load_checkpoint
from openworld.predictors.ultra.network import UltraGraphs, UltraNetwork


class UltraQuery(ProjectionNetwork):
    """UltraQuery (Galkin et al., 2024) uses GNN-QE's logic, with no parameter for any entity or relation.

    Nothing is trained here. `initialise` loads the weights.

    Args:
        settings: The file of weights, if not the default, and the threshold on memberships.
        context: The facts that messages pass along.
    """

    takes_new_relations: ClassVar[bool] = True

    def __init__(self, settings: UltraQuerySettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network = UltraNetwork()

    def initialise(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        load_checkpoint(self.network, self.settings.weights or fetch_checkpoint("ultraquery.pth"))

    @cached_property
    def graphs(self) -> UltraGraphs:
        """Return the entity graph and the relation graph of the visible edges."""
        return UltraGraphs.from_edges(self.context.edges, self.context.device)

    def compute_logits(self, sets: Tensor, relations: Tensor) -> Tensor:
        return self.network(self.graphs, sets.where(sets > self.settings.threshold, 0), relations, relations)
