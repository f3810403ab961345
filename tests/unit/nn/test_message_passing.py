"""Compare message passing with a dense reference that stores every message."""

import numpy as np
import pytest
import torch
from helpers.builders import CPU, set_work_sizes
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from openworld.nn.message_passing import MessageGraph
from openworld.nn.node_layers import NodeUpdate


def make_random_case(seed, nodes, relations, density, queries=2, width=3):
    """Return a graph as a mask [receiver, relation, sender] and as a MessageGraph, and random inputs for it."""
    torch.manual_seed(seed)
    adjacency = torch.rand(nodes, relations, nodes) < density
    graph = MessageGraph.from_triples(
        np.random.default_rng(seed).permutation(adjacency.nonzero().numpy()), nodes, relations, CPU
    )
    inputs = [torch.randn(rows, queries, width, requires_grad=True) for rows in (nodes, relations, nodes)]
    return adjacency, graph, inputs


def compute_dense_aggregates(adjacency, states, vectors, boundary):
    messages = (vectors[:, None] * states).flatten(0, 1).expand(len(adjacency), -1, -1, -1)
    messages = torch.cat([messages, boundary[:, None]], dim=1)
    present = functional.pad(adjacency.flatten(1), (0, 1), value=True)[..., None, None]
    return (
        messages.where(present, 0).sum(dim=1),
        messages.where(present, -torch.inf).amax(dim=1),
        messages.where(present, torch.inf).amin(dim=1),
    )


@examples(max_examples=60)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 5), st.sampled_from([0, 0.03, 0.3, 1]), st.booleans())
def test_aggregates_and_gradients_match_dense_reference(seed, nodes, relations, density, small_tiles):
    adjacency, graph, inputs = make_random_case(seed, nodes, relations, density)
    edge_mask = torch.rand(len(graph.senders)) < 0.8
    adjacency[*graph.edges[:, ~edge_mask]] = False
    graph = graph.mask_edges(edge_mask)
    with pytest.MonkeyPatch.context() as patch:
        set_work_sizes(patch, tile_elements=1 if small_tiles else 2**18)
        assert graph.in_degrees.tolist() == adjacency.sum(dim=(1, 2)).tolist()
        aggregates = graph.sum_messages(*inputs), *graph.compute_message_extremes(*inputs)
        for actual, expected in zip(aggregates, compute_dense_aggregates(adjacency, *inputs), strict=True):
            upstream = torch.randn_like(expected)
            gradients = (
                torch.autograd.grad(tensor, inputs, upstream, retain_graph=True) for tensor in (actual, expected)
            )
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


class MaxTensorSizeRecorder(TorchDispatchMode):
    max_size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.max_size = max(
            [self.max_size, *(tensor.numel() for tensor in tree_leaves(result) if torch.is_tensor(tensor))]
        )
        return result


def test_message_passing_memory_is_bounded_by_state_size(monkeypatch):
    set_work_sizes(monkeypatch, tile_elements=1)
    _, graph, inputs = make_random_case(0, nodes=40, relations=20, density=0.1, width=128)
    state_size, saved = inputs[0].numel(), []
    assert len(graph.senders) > 70 * graph.node_count
    with MaxTensorSizeRecorder() as recorder:
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor
        ):
            total = graph.sum_messages(*inputs) + sum(graph.compute_message_extremes(*inputs))
        total.sum().backward()
    assert recorder.max_size <= 4 * state_size
    assert sum(tensor.numel() for tensor in saved) <= 20 * state_size


def test_node_update_matches_residual_layer_norm():
    torch.manual_seed(0)
    update, parts = NodeUpdate(6, aggregates=2), torch.randn(3, 5, 2, 6).unbind()
    for parameter in update.parameters():
        torch.nn.init.normal_(parameter)
    torch.testing.assert_close(update(*parts), parts[0] + update.layer_norm(update.linear(torch.cat(parts, 2))).relu())
