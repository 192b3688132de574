"""A CUDA device for machines that have none. Importing this module installs it, so only a process of its own may.

The arithmetic runs on the CPU. What is modelled is where each tensor lives, what CUDA would refuse, and which reads
would make the host wait for the device.
"""

import contextlib
import weakref
from unittest import mock

import lightning  # noqa: F401 (torch's compiler, which this imports, must not find a GPU)
import torch
from torch.nn.utils import clip_grad
from torch.utils import _pytree as pytree

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
READS = {"item", "tolist", "nonzero", "unique", "bincount", "__bool__", "__int__", "__float__", "__index__"}
# These take tensors from anywhere, and leave each where it is.
NEUTRAL = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "view_as", "expand_as"}


def tensors_in(*values):
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def is_cuda(device):
    return type(device) is int or torch.device(device).type == "cuda"


class DeviceGenerator(torch.Generator):
    device = CPU

    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self.device = CUDA if is_cuda(device) else CPU


class StandIn(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.memory, self.waits, self.called = weakref.WeakSet(), 0, set()

    def holds(self, tensor):
        return tensor.untyped_storage() in self.memory

    def keep(self, result):
        self.memory.update(tensor.untyped_storage() for tensor in tensors_in(result))
        return result

    def send(self, tensor, to_device):
        if self.holds(tensor) == to_device:
            return tensor
        self.waits += not to_device
        return self.keep(tensor.clone()) if to_device else tensor.clone()

    def convert(self, tensor, *args, copy=False, **kwargs):
        """`Tensor.to`."""
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        like = tensors_in(args, kwargs) or [tensor] * (device is None)
        to_device = self.holds(like[0]) if like else is_cuda(device)
        result = self.send(tensor, to_device).to(dtype=dtype, copy=copy)
        return self.keep(result) if to_device else result

    def check(self, name, args, kwargs, given):
        """Of an operation on the device."""
        self.called.add(name)
        self.waits += name in READS
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on the device")
        if name in ("__getitem__", "__setitem__"):
            assert self.holds(args[0]), "a host tensor cannot take indices or values from the device"
            self.waits += any(index.dtype == torch.bool and self.holds(index) for index in tensors_in(args[1]))
        else:
            assert all(self.holds(each) or each.ndim == 0 for each in given), f"{name} mixes the host and the device"

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in NEUTRAL:
            return function(*args, **kwargs)
        if name in ("to", "type_as"):
            return self.convert(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self.send(args[0], name == "cuda")
        given = tensors_in(args[0]) if name == "__deepcopy__" else tensors_in(args, kwargs)
        there = any(self.holds(each) for each in given)
        if there and name == "__get__":
            facts = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in facts:
                return facts[function.__self__.__name__]
        if kwargs.get("device") is not None:
            there, kwargs["device"] = is_cuda(kwargs["device"]), CPU
            if name == "as_tensor":  # it may share the memory of what it was given
                return self.send(function(*args, **kwargs), there)
        elif there:
            self.check(name, args, kwargs, given)
        if (generator := kwargs.get("generator")) is not None:
            assert is_cuda(generator.device) == there, f"{name} has another device's generator"
        result = function(*args, **kwargs)
        return self.keep(result) if there else result


def returning(value):
    return lambda *_, **__: value


def grouped_on_device(lists, group=clip_grad._group_tensors_by_device_and_dtype):
    """torch groups gradients by their true device, and would send the norm there."""
    place = CUDA if gpu.holds(lists[0][0]) else CPU
    return {(place, dtype): found for (_, dtype), found in group(lists).items()}


ANSWERS = {
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": "stand-in",
    "get_device_capability": (7, 5),
    "is_bf16_supported": False,
    "is_current_stream_capturing": False,
    "get_rng_state": torch.get_rng_state(),
    "get_rng_state_all": [],
    **dict.fromkeys(["set_device", "empty_cache", "synchronize", "manual_seed", "manual_seed_all"]),
    **dict.fromkeys(["set_rng_state", "set_rng_state_all"]),
}
mock.patch.multiple(torch.cuda, **{name: returning(answer) for name, answer in ANSWERS.items()}).start()
torch.accelerator.device_index = returning(contextlib.nullcontext())
clip_grad._group_tensors_by_device_and_dtype = grouped_on_device
torch.Generator = DeviceGenerator
gpu = StandIn().__enter__()
