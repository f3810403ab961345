"""Define the layers that link predictors and query methods share."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of `tensor`, for sums in which large terms cancel."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)


def table(rows: int, width: int, deviation: float) -> nn.Embedding:
    """Return a trainable embedding [`rows`, `width`], drawn from a normal with standard deviation `deviation`."""
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * deviation, freeze=False)


def uniform_table(rows: int, width: int, low: float, high: float) -> nn.Embedding:
    """Return a trainable embedding [`rows`, `width`], drawn uniformly between `low` and `high`."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width).uniform_(low, high), freeze=False)


def perceptron(*widths: int) -> nn.Sequential:
    """Return linear layers of the sizes `widths`, with Xavier-uniform weights and a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.xavier_uniform_(linear.weight)
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class OperandAttention(nn.Module):
    """Compute attention weights that sum to 1 over the operands, in each dimension.

    `inputs`, `hidden` and `outputs` are the layer widths of its perceptron.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.network = perceptron(inputs, hidden, outputs)
        # A softmax over the operands cancels a bias that they share.
        self.network[-1].register_parameter("bias", None)

    def forward(self, operands: Tensor) -> Tensor:
        """Return weights [operands, batch, outputs] for `operands` [operands, batch, inputs]."""
        return self.network(operands).softmax(dim=0)


def multiply_by_relation_matrices(vectors: Tensor, relations: Tensor, matrices: Tensor) -> Tensor:
    """Return each of `vectors` [rows, d] times its relation's matrix in `matrices` [relations, d, d]."""
    products: Tensor = _RelationProducts.apply(vectors.to(matrices.dtype), relations, matrices.contiguous())
    return products


class _RelationProducts(torch.autograd.Function):
    """Compute each product as a weighted sum of table rows, because copying a matrix per row is too slow.

    Rows are sorted by relation, so a matrix is read once. No shape depends on the ids, so a GPU never synchronises.
    """

    @staticmethod
    def forward(context: Any, vectors: Tensor, relations: Tensor, matrices: Tensor) -> Tensor:
        relations, order = relations.sort(stable=True)
        vectors, width = vectors.detach().index_select(0, order), vectors.shape[1]
        matrix_rows = relations[:, None] * width + torch.arange(width, device=vectors.device)
        context.save_for_backward(vectors, relations, matrices, order, matrix_rows)
        table = matrices.detach().flatten(0, 1)
        products = functional.embedding_bag(matrix_rows, table, mode="sum", per_sample_weights=vectors)
        return torch.empty_like(products).index_copy_(0, order, products)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        vectors, relations, matrices, order, matrix_rows = context.saved_tensors
        (row_count, width), device = vectors.shape, vectors.device
        gradient = gradient.index_select(0, order)
        rows, columns = torch.arange(row_count, device=device), torch.arange(width, device=device)
        row_of_entry = rows.repeat_interleave(width)
        vector_gradient = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            gradient, matrices.detach().flatten(0, 1), matrix_rows.flatten(), rows * width, row_of_entry, 0
        ).view_as(vectors)
        vector_gradient = torch.empty_like(vectors).index_copy_(0, order, vector_gradient)
        if not context.needs_input_grad[2]:
            return vector_gradient, None, None
        # Row i of a matrix's gradient sums the gradients of its relation's rows, weighted by their coordinate i.
        bounds = torch.searchsorted(relations, torch.arange(len(matrices) + 1, device=device))
        offsets = bounds[:-1, None] * width + bounds.diff()[:, None] * columns  # [relations, d]
        positions = (offsets.index_select(0, relations) + (rows - bounds[relations])[:, None]).flatten()
        members = torch.empty_like(positions).scatter_(0, positions, row_of_entry)
        weights = vectors.new_empty(len(positions)).scatter_(0, positions, vectors.flatten())
        sums = functional.embedding_bag(members, gradient, offsets.flatten(), mode="sum", per_sample_weights=weights)
        return vector_gradient, None, sums.view_as(matrices)
