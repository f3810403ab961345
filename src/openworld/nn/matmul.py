"""Compute all-pairs inner products, which dominate the cost of most scoring functions."""

from typing import Any

import torch
from torch import Tensor

MIN_ONEDNN_MULTIPLICATIONS = 2**26  # below this, oneDNN's code generation for each new shape costs more than it saves


# A custom operator, because torch.compile expects the right operand of oneDNN's to be a frozen weight.
_LIBRARY = torch.library.Library("openworld", "FRAGMENT")
_LIBRARY.define("onednn_product(Tensor left, Tensor right) -> Tensor")
_LIBRARY.impl("onednn_product", lambda *pair: torch.ops.mkldnn._linear_pointwise(*pair, None, "none", [], ""), "CPU")
_LIBRARY.impl("onednn_product", lambda left, right: left.new_empty(len(left), len(right)), "Meta")
_multiply_with_onednn = torch.ops.openworld.onednn_product


class _OneDNNMatmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return _multiply_with_onednn(left, right)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), needs_gradient = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _multiply_with_onednn(gradient, right.T) if needs_gradient[0] else None,
            _multiply_with_onednn(left.T, gradient.T).T if needs_gradient[1] else None,
        )


def compute_inner_products(left: Tensor, right: Tensor) -> Tensor:
    """Return the inner products [..., m, n] of `left` [..., m, d] and `right` [..., n, d].

    PyTorch sends float32 products to MKL, which runs at under half of oneDNN's speed on AMD processors.
    """
    (row_count, width), column_count = left.shape[-2:], right.shape[-2]
    if (
        left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and left.numel() == row_count * width
        and row_count * width * column_count >= MIN_ONEDNN_MULTIPLICATIONS
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    ):
        products = _OneDNNMatmul.apply(
            left.reshape(row_count, width).contiguous(), right.reshape(column_count, width).contiguous()
        )
        return products if left.dim() == 2 else products.view(*left.shape[:-1], column_count)
    return left @ right.mT
