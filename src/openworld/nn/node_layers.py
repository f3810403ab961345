"""Define the per-node layers of NBFNet (Zhu et al., 2021) and ULTRA, on states [nodes, queries, width]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.nn.matmul import compute_inner_products


class NodeUpdate(nn.Module):
    """Compute state + ReLU(LayerNorm(Linear([state; messages]))).

    Args:
        width: The size of a node's state.
        aggregates: The number of aggregated message tensors that `forward` takes.
    """

    def __init__(self, width: int, aggregates: int = 1) -> None:
        super().__init__()
        self.linear = nn.Linear((1 + aggregates) * width, width)
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, states: Tensor, *messages: Tensor) -> Tensor:
        """Return `states` updated with the aggregated `messages`, each of the same shape."""
        weight, bias, norm = self.linear.weight, self.linear.bias, self.layer_norm
        # PyTorch's layer norm is slow on short rows. With centred weights, it reduces to a scaling.
        centred = compute_inner_products(
            torch.cat([states, *messages], dim=-1).flatten(0, 1), weight - weight.mean(dim=0)
        )
        centred = centred.float() + (bias - bias.mean())
        scales = (torch.linalg.vector_norm(centred, dim=1, keepdim=True).square() / len(bias) + norm.eps).rsqrt()
        return states + torch.addcmul(norm.bias, centred * scales, norm.weight).relu_().view_as(states)


def apply_readout(network: nn.Sequential, states: Tensor, queries: Tensor) -> Tensor:
    """Return logits [queries, nodes] by applying the two-layer `network` to [state; query].

    The term of `queries` [queries, width] is computed once and added to that of `states` for all nodes.
    """
    first, _, last = network
    state_weight, query_weight = first.get_parameter("weight").split([states.shape[-1], queries.shape[-1]], dim=1)
    hidden = compute_inner_products(states.flatten(0, 1), state_weight).unflatten(0, states.shape[:2])
    hidden = hidden + functional.linear(queries, query_weight, first.get_parameter("bias"))
    return last(hidden.relu_())[..., 0].T.float()
