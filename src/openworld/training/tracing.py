"""Finds out whether a training step is static: whether replaying its operators equals running its Python code."""

import itertools
import traceback
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from openworld.training.step import TrainingStep

aten = torch.ops.aten
MASK_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)


class ReplayError(Exception):
    """A step cannot be replayed. The message gives the reason, as a clause."""


class _Unreadable:
    """Stands for an argument of `Objective.loss` that differs in every step. Any use of it raises an error."""

    def _raise_type_error(self, *arguments: object) -> NoReturn:
        raise TypeError

    __eq__ = __ne__ = __bool__ = __getattr__ = _raise_type_error


UNREADABLE: Any = _Unreadable()


class OperatorRecorder(TorchDispatchMode):
    """Records each operator with its shapes and Python scalars, and raises `ReplayError` if one involves the host.

    Args:
        device: The device on which every tensor must be.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.calls: list[str] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if operator.namespace == "profiler":
            return result
        arguments = tree_leaves((args, kwargs))
        if reason := self._find_host_dependence(operator, args, [*arguments, *tree_leaves(result)]):
            raise ReplayError(f"{operator.overloadpacket.__name__} at {_find_caller_location()} {reason}")
        described = (f"{value.dtype}{list(value.shape)}" if isinstance(value, Tensor) else value for value in arguments)
        self.calls.append(f"{operator}({', '.join(map(str, described))})")
        return result

    def _find_host_dependence(self, operator: Any, args: Any, values: list[Any]) -> str | None:
        if operator is aten.lift_fresh.default:
            return "makes a tensor from data on the host"
        if any(isinstance(value, Tensor) and value.device != self.device for value in values):
            return "moves data between the host and the device"
        if torch.Tag.data_dependent_output in operator.tags:
            return "reads a value on the host"
        if operator in MASK_INDEXING:
            is_dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            is_dynamic = torch.Tag.dynamic_output_shape in operator.tags
        return "has a shape that depends on values" if is_dynamic else None


def _find_caller_location() -> str:
    """Return the innermost file and line on the stack that belong neither to PyTorch nor to this module."""
    excluded = str(Path(torch.__file__).parent), __file__
    frames = (frame for frame in reversed(traceback.extract_stack()) if not frame.filename.startswith(excluded))
    return next((f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames), "the backward pass")


def record_operators(training_step: TrainingStep, step: int) -> list[str]:
    """Take a step eagerly, and return its operators. Raise `ReplayError` if it depends on the host."""
    training_step.prepare(step)
    try:
        with torch.compiler.set_stance("force_eager"), OperatorRecorder(training_step.device) as recorder:
            training_step.update_eagerly(UNREADABLE, UNREADABLE)
    except ReplayError, torch.OutOfMemoryError:
        raise
    except Exception as error:  # its type depends on what the loss does with the argument
        raise ReplayError("its loss reads the step's number or the NumPy generator") from error
    return recorder.calls


def check_static(training_step: TrainingStep) -> None:
    """Raise `ReplayError` unless two steps have equal operators, shapes and scalars. This changes the weights."""
    with torch.compiler.set_stance("force_eager"):
        training_step.update_eagerly(0, training_step.prepare(0))  # creates optimiser state and cached indices
    first_calls, second_calls = (record_operators(training_step, step) for step in (1, 2))
    for first, second in itertools.zip_longest(first_calls, second_calls, fillvalue="nothing"):
        if first != second:
            raise ReplayError(f"one step runs {first} where the next runs {second}")
