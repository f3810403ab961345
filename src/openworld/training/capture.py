"""Replaces an eager training step by a replay: compiled into fused kernels, and on a GPU captured as a CUDA graph."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
lazy from torch.fx.experimental.proxy_tensor import make_fx

from openworld.nn.compile import can_compile
from openworld.training.step import Gradients, TrainingStep
from openworld.training.tracing import UNREADABLE, ReplayError, check_static

logger = logging.getLogger(__name__)

CHECKED_STEP = 3  # `check_static` takes the steps before it, so the optimiser's moments are not zero
# A GPU's sums have no fixed order, and compiled kernels round differently, so a replay is not compared exactly.
LOSS_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.2  # of the update's norm. The updates of two different batches differ by more than half of it.


def accelerate_step(training_step: TrainingStep, name: str) -> bool:
    """Make `training_step.run` replay its operators if it can, and return whether it does.

    A CPU replays only with the setting `compile_step`.
    The weights and the optimiser's state are left as they were. A checkpoint must be loaded before this call.

    Args:
        training_step: The step, whose model is in training mode.
        name: What the log calls the model.
    """
    device = training_step.device
    compiled = training_step.settings.compile_step and can_compile()
    if device.type != "cuda" and not compiled:
        return False
    try:
        with _run_on_side_stream(device), restore_state_on_exit(training_step):
            check_static(training_step)
            compute_gradients = compile_gradients(trace_gradients(training_step)) if compiled else None

            def update() -> Tensor:
                if compute_gradients:
                    return training_step.apply_gradients(compute_gradients())
                return training_step.update_eagerly(UNREADABLE, UNREADABLE)

            replay = _capture_graph(update, device) if device.type == "cuda" else update
            check_replay(training_step, replay)
    except ReplayError as reason:
        logger.info("%s trains eagerly, because %s.", name, reason)
        return False
    training_step.update = lambda step, rng: replay()
    logger.info("%s: each step is %s.", name, "one CUDA graph" if device.type == "cuda" else "compiled")
    return True


def trace_gradients(training_step: TrainingStep) -> Callable[[], Gradients]:
    """Return the forward and the backward pass of a static step as one graph of operators."""
    # A function that the model compiles itself is traced as plain operators, and is compiled with the rest.
    with torch.compiler.set_stance("force_eager"), torch._dynamo.config.patch(error_on_nested_fx_trace=False):
        graph = make_fx(lambda: training_step.compute_gradients(UNREADABLE, UNREADABLE))()
    return torch.no_grad()(graph.forward)


def compile_gradients(graph: Callable[[], Gradients]) -> Callable[[], Gradients]:
    """Return `graph` with its element-wise operators fused. It draws the same random numbers as an eager step."""
    options: dict[str, Any] = {"fallback_random": True, "pattern_matcher": False}
    compiled = torch.compile(graph, dynamic=False, fullgraph=True, options=options)
    try:
        with warnings.catch_warnings(action="ignore"):  # about operators that the compiler leaves as they are
            compiled()
    except torch._dynamo.exc.TorchDynamoException as error:
        raise ReplayError(f"compiling failed: {str(error).splitlines()[0]}") from error
    return compiled


def check_replay(training_step: TrainingStep, replay: Callable[[], Tensor]) -> None:
    """Raise `ReplayError` unless `replay` and an eager step give the same loss and update from the same state."""
    initial_weights = _flatten_weights(training_step)
    with restore_state_on_exit(training_step), torch.compiler.set_stance("force_eager"):
        expected_loss = float(training_step.update_eagerly(CHECKED_STEP, training_step.prepare(CHECKED_STEP)))
        expected_weights = _flatten_weights(training_step)
    training_step.prepare(CHECKED_STEP)
    loss = float(replay())
    if not abs(loss - expected_loss) <= LOSS_TOLERANCE * abs(expected_loss):
        raise ReplayError(f"a replay gave the loss {loss:.6g} and an eager step gave {expected_loss:.6g}")
    error = float(_flatten_weights(training_step).dist(expected_weights))
    update_norm = float(initial_weights.dist(expected_weights))
    if not error <= UPDATE_TOLERANCE * update_norm:
        raise ReplayError(f"a replay's weights are {error:.3g} from those of an eager update of norm {update_norm:.3g}")


def _flatten_weights(training_step: TrainingStep) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in training_step.parameters])


@contextmanager
def restore_state_on_exit(training_step: TrainingStep) -> Iterator[None]:
    """Restore the weights, the buffers and the optimiser's state on exit, in place. New state is set to zero."""

    def list_tensors() -> list[Tensor]:
        moments = [*state.values() for state in training_step.optimiser.state.values()]
        return [*training_step.parameters, *training_step.objective.model.buffers(), *moments]

    copies = {tensor: tensor.detach().clone() for tensor in list_tensors()}
    try:
        yield
    finally:
        with torch.no_grad():
            for tensor in list_tensors():
                tensor.copy_(copies[tensor]) if tensor in copies else tensor.zero_()


@contextmanager
def _run_on_side_stream(device: torch.device) -> Iterator[None]:
    """On a GPU, a capture and the steps that warm it up must run outside the default stream."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(torch.cuda.Stream(device)):
            yield
    finally:
        torch.cuda.synchronize(device)


def _capture_graph(update: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    update()  # compiles kernels and allocates library workspaces, which a capture does not allow
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(device), capture_error_mode="thread_local"):
            loss = update()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ReplayError(f"the capture failed: {str(error.__context__ or error).splitlines()[0]}") from error

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
