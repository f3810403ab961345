"""`lmpnn` passes logical messages on query graphs, over a frozen link predictor."""

import torch
from torch import Tensor

from openworld.methods.base import Context
from openworld.methods.lmpnn.settings import LMPNNSettings
from openworld.methods.query_graph_network import QueryGraphNetwork
from openworld.predictors.layers import perceptron


class LMPNN(QueryGraphNetwork):
    """LMPNN (Wang et al., 2023) sums each node's messages, and computes its next vector with one perceptron.

    Args:
        settings: The perceptron's size, and its training.
        context: Its link predictor gives the entities' vectors and the messages.
    """

    def __init__(self, settings: LMPNNSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.network = perceptron(self.embedding_model.width, settings.hidden, self.embedding_model.width)

    def collect_messages(self, vectors: Tensor, messages: list[Tensor]) -> Tensor:
        return self.settings.self_weight * vectors + torch.stack(messages).sum(dim=0)

    def update_node(self, collected: Tensor) -> Tensor:
        return self.network(collected).float()
