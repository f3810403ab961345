"""`clmpt` passes messages on query graphs, with a transformer at each variable."""

import copy
from typing import ClassVar

import torch
from torch import Tensor, nn

from openworld.methods.base import Context
from openworld.methods.clmpt.settings import CLMPTSettings
from openworld.methods.query_graph_network import QueryGraphNetwork
from openworld.predictors.embeddings.model import EmbeddingPredictor


class EncoderLayer(nn.Module):
    """This transformer layer maps [nodes, tokens, width]. Its heads' total width may be less than `width`."""

    def __init__(self, width: int, settings: CLMPTSettings) -> None:
        super().__init__()
        self.head_count, self.norm_first, attention_width = (
            settings.heads,
            settings.norm == "pre",
            settings.heads * settings.head_width,
        )
        self.maps, self.mix = nn.Linear(width, 3 * attention_width), nn.Linear(attention_width, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, settings.hidden), nn.ReLU(), self.dropout, nn.Linear(settings.hidden, width)
        )
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def apply_attention(self, tokens: Tensor) -> Tensor:
        """Return multi-head self-attention over `tokens` [nodes, tokens, width]."""
        # Each is [nodes, tokens, heads, head width]. With so few tokens, broadcasting is faster than matmul.
        queries, keys, values = self.maps(tokens).float().unflatten(2, (3, self.head_count, -1)).unbind(dim=2)
        scores = (queries[:, :, None] * keys[:, None]).sum(dim=-1, keepdim=True) * keys.shape[-1] ** -0.5
        return self.mix((self.dropout(scores.softmax(dim=2)) * values[:, None]).sum(dim=2).flatten(2))

    def forward(self, tokens: Tensor) -> Tensor:
        for block, norm in zip((self.apply_attention, self.feed_forward.forward), self.norms, strict=True):
            if self.norm_first:
                tokens = tokens + self.dropout(block(norm(tokens)))
            else:
                tokens = norm(tokens + self.dropout(block(tokens)))
        return tokens


class CLMPT(QueryGraphNetwork):
    """CLMPT (Zhang et al., 2024) is LMPNN with fixed anchors, attention at variables and trainable predictor vectors.

    Args:
        settings: The encoder's size, and its training.
        context: Its link predictor gives the initial vectors. A copy is trained, so other methods can share it.
    """

    updates_anchors: ClassVar[bool] = False

    def __init__(self, settings: CLMPTSettings, context: Context) -> None:
        super().__init__(settings, context)
        frozen = self.embedding_predictor
        self.vectors = copy.deepcopy(frozen, {id(frozen.edges): frozen.edges}).requires_grad_()
        layers = (EncoderLayer(frozen.width, settings) for _ in range(settings.layers))
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(frozen.width))

    @property
    def embedding_model(self) -> EmbeddingPredictor:
        return self.vectors

    def collect_messages(self, vectors: Tensor, messages: list[Tensor]) -> Tensor:
        return torch.stack([vectors, *messages], dim=1)

    def update_node(self, collected: Tensor) -> Tensor:
        return self.encoder(collected).mean(dim=1).float()
