"""A second device for machines without a GPU. Its tensors compute on the CPU, but refuse to mix with CPU tensors.

They report the device `meta`. Unlike real meta tensors they hold data, so code whose shapes depend on values runs too.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        torch._C._set_conj(tensor, held.is_conj())
        tensor.held = held.conj() if held.is_conj() else held
        return tensor

    def __repr__(self):
        return f"FakeDeviceTensor({self.held})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


def _dispatch(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there = any(isinstance(tensor, FakeDeviceTensor) for tensor in tensors)
    # As on CUDA, a CPU scalar may join in, and a copy may cross.
    if there and function is not aten.copy_.default and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
        raise RuntimeError(f"{function} got tensors on two devices")
    if kwargs.get("device") is not None:
        there = kwargs["device"] == DEVICE
        kwargs = {**kwargs, "device": torch.device("cpu")}

    def unwrap(value):
        if isinstance(value, FakeDeviceTensor):
            return value.held.conj() if value.is_conj() else value.held
        # torch.tensor(..., device=...) and assigned numbers arrive as true meta tensors, without their data.
        assert not (isinstance(value, torch.Tensor) and value.is_meta), f"{function}: make it on the CPU and move it"
        return value

    result = function(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    if function._schema.is_mutable and args and isinstance(args[0], torch.Tensor) and result is not None:
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, FakeDeviceTensor, result) if there else result


class FakeDeviceMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})
