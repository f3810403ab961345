"""Define the `ultra` predictor."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.predictors.base import LinkPredictor
from openworld.predictors.ultra.checkpoints import fetch_checkpoint, load_checkpoint
from openworld.predictors.ultra.network import UltraGraphs, UltraNetwork
from openworld.predictors.ultra.settings import UltraSettings


class Ultra(LinkPredictor):
    """ULTRA (Galkin et al., 2024) passes messages with no parameter for any entity or relation.

    The default weights were trained on FB15k-237, WN18RR and CoDEx-M, so they are not zero-shot on those graphs, nor
    on graphs that share facts with them. `initialise` loads them.

    Args:
        settings: The file of weights, if not the default.
        edges: The facts, with their inverses.
    """

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True
    takes_new_relations: ClassVar[bool] = True

    def __init__(self, settings: UltraSettings, edges: Adjacency) -> None:
        super().__init__(settings, edges)
        self.network = UltraNetwork()
        self._graphs: dict[torch.device, UltraGraphs] = {}

    def initialise(self, entities: Sequence[str], relations: Sequence[str]) -> None:
        load_checkpoint(self.network, self.settings.weights or fetch_checkpoint("ultra_3g.pth"))

    def tail_scores(self, heads: Tensor, relations: Tensor) -> Tensor:
        if (device := heads.device) not in self._graphs:
            self._graphs[device] = UltraGraphs.from_edges(self.edges, device)
        head_sets = torch.zeros(len(heads), self.edges.entity_count, device=device).scatter_(
            1, heads[:, None].long(), 1.0
        )
        # As in its training, the relation network is conditioned on the forward relation, also for an inverse.
        return self.network(self._graphs[device], head_sets, relations.long(), relations.long() & ~1)
