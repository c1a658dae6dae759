"""Features that retape lacks. Their names can be imported and subclassed, and raise when used."""

from __future__ import annotations

import dataclasses
from types import ModuleType
from typing import Any, NoReturn

_PACKAGES = """
    _dynamo _tensor_str ao autograd.graph autograd.profiler distributed._composable
    distributed._functional_collectives distributed.algorithms distributed.checkpoint
    distributed.device_mesh distributed.elastic distributed.fsdp distributed.optim
    distributed.tensor distributions.relaxed_bernoulli distributions.wishart export futures fx
    nn.attention.flex_attention nn.utils.fusion nn.utils.prune onnx profiler quantization sparse
    utils._python_dispatch
"""
PACKAGES = [f"torch.{path}" for path in _PACKAGES.split()]
PACKAGES += "torchvision.io", "torchvision.transforms.v2"
"""Every name and every module below these is absent."""

NAMES = {
    "torch": "PyTorchFileReader layout sparse_coo sparse_csc sparse_csr sparse_coo_tensor "
    "sparse_csr_tensor svd_lowrank Event Stream SymBool SymFloat SymInt",
    "torch.cuda": "CUDAGraph Event Stream StreamContext graph get_device_properties "
    "max_memory_allocated",
    "torch.distributed": "ProcessGroup TCPStore all_to_all_single get_process_group_ranks "
    "new_group DeviceMesh",
    "torch.nn.parameter": "UninitializedBuffer UninitializedParameter",
    "torch.optim": "SparseAdam",
    "torch.overrides": "TorchFunctionMode",
    "torch.utils.data.dataloader": "_MultiProcessingDataLoaderIter",
    "torchvision.datasets": "KMNIST",
    "torchvision.models": "VGG16_Weights vgg16",
}
"""By module."""


class _Absent(type):
    """A class that has no instances. Its attributes, such as an enum's members, are absent too."""

    _path: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"retape does not have {cls._path}; docs/pytorch.md lists what it has"
        )

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or "_path" not in vars(cls):  # a subclass has what it defines
            raise AttributeError(f"{cls.__name__} has no attribute {name!r}")
        setattr(cls, name, member := absent(f"{cls._path}.{name}"))
        return member


def absent(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return _Absent(name, (), {"_path": path, "__module__": module})


class Package(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return vars(self).setdefault(name, absent(f"{self.__name__}.{name}"))


def is_absent(module: str) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in PACKAGES)


def add_names(module: str, names: dict[str, Any]) -> None:
    for name in NAMES.get(module, "").split():
        names.setdefault(name, absent(f"{module}.{name}"))
    for parent, _, name in (path.rpartition(".") for path in PACKAGES):
        if parent == module:
            names.setdefault(name, Package(f"{module}.{name}"))


@dataclasses.dataclass(frozen=True)
class Replicate:
    """This and the next two only describe a sharded tensor, and libraries make them at import."""


@dataclasses.dataclass(frozen=True)
class Shard:
    dim: int


@dataclasses.dataclass(frozen=True)
class Partial:
    reduce_op: str = "sum"


PLACEMENTS = {kind.__name__: kind for kind in (Replicate, Shard, Partial)}
