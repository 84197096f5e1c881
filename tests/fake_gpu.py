"""A GPU for machines that have none: tensors stay on the CPU, but are tagged and held to CUDA's rules."""

from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rlrecsys.core import devices

GPU = torch.device("cuda")
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
"""A tensor on the GPU may be indexed from the CPU, but not the other way round."""
ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "__set__", "backward"}
ALLOWED_ON_THE_CPU_ONLY = {"numpy", "__array__"}


class MixedDevices(AssertionError):
    pass


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = is_gpu(device)


def is_gpu(device):
    return device is not None and torch.device(device).type == GPU.type


def storage(tensor):
    """Views, parameters and `.data` share it, and so the tag."""
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def placed(result, gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            storage(tensor).on_gpu = gpu
    return result


class FakeGpu(TorchFunctionMode):
    operations = 0
    """How many have run on the GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function.__self__.__name__, function(*args), args[0])
        if name in ("to", "cpu"):
            return self._moved(name, args, kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        gpu = any(map(on_gpu, tensors))
        if name in INDEXING:
            if gpu and not on_gpu(args[0]):
                raise MixedDevices(f"{name}: a tensor on the CPU is indexed from the GPU")
            tensors = [
                each for each in (args[0], *args[2:]) if isinstance(each, Tensor) and name != "__setitem__"
            ]
        if name in ACROSS_DEVICES:
            return function(*args, **kwargs)
        scalars_pass = name not in ("stack", "cat")
        if gpu and not all(on_gpu(each) or (scalars_pass and not each.dim()) for each in tensors):
            raise MixedDevices(f"{name} has tensors on both devices")
        if gpu and (name in ALLOWED_ON_THE_CPU_ONLY or kwargs.get("driver") == "gelsd"):
            raise MixedDevices(f"{name} does not run on the GPU")
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = is_gpu(kwargs["device"]), "cpu"
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "on_gpu", False) != gpu:
            raise MixedDevices(f"{name} has a generator of the other device")
        self.operations += gpu
        result = function(*args, **kwargs)
        return placed(result, True) if gpu else result

    def _attribute(self, name, value, tensor):
        if not on_gpu(tensor):
            return value
        return (
            {"device": GPU, "is_cpu": False}.get(name)
            if name in ("device", "is_cpu")
            else placed(value, True)
        )

    def _moved(self, name, args, kwargs):
        tensor, *others = args
        gpu = on_gpu(tensor) and name == "to"
        for each in (*others, kwargs.get("device")):
            if isinstance(each, Tensor | str | torch.device):
                gpu = on_gpu(each) if isinstance(each, Tensor) else is_gpu(each)
        others, kwargs = tree_map(
            lambda each: "cpu" if isinstance(each, str | torch.device) else each, (others, kwargs)
        )
        converted = tensor.to(*others, **kwargs) if name == "to" else tensor
        return placed(converted if gpu == on_gpu(tensor) else converted.clone(), gpu)


@contextmanager
def fake_gpu():
    with pytest.MonkeyPatch.context() as patch, FakeGpu() as mode:
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(devices, "fitting_device", lambda: GPU)
        yield mode
