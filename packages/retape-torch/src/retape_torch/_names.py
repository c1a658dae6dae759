"""The names that libraries take from `Tensor`, and from modules that retape has too."""

from __future__ import annotations

import sys
from typing import Any

import retape
from retape import Tensor, nn
from retape.utils.data import dataloader
from retape_torch import (
    _absent,
    _dtypes,
    _hints,
    _internals,
    _jit,
    _library,
    _processes,
    _storages,
)
from retape_torch._files import saving


def _device_module(device: Any = None) -> Any:
    """`torch.cpu`, `torch.cuda` or their like. The default is the best that there is."""
    best = "cuda" if retape.cuda.is_available() else "cpu"
    return getattr(sys.modules["torch"], best if device is None else retape.device(device).type)


_OLD_INITIALISERS = """
    constant kaiming_normal kaiming_uniform normal orthogonal uniform xavier_normal xavier_uniform
"""
_OF_TORCH = {
    **_dtypes.NAMES,
    **_internals.for_each(),
    **{name: x for name, x in vars(_hints).items() if "deterministic" in name},
    **{x.__name__: x for x in (_storages.UntypedStorage, _storages.asarray, _storages.frombuffer)},
    "save": saving.save,
    "ops": _library.ops,
    "ScriptModule": _jit.ScriptModule,
    "strided": _internals.STRIDED,
    "is_autocast_cpu_enabled": lambda: retape.is_autocast_enabled("cpu"),
    "get_autocast_cpu_dtype": lambda: retape.get_autocast_dtype("cpu"),
    "get_autocast_gpu_dtype": lambda: retape.get_autocast_dtype("cuda"),
    "get_device_module": _device_module,
    "_cast_Long": lambda x, non_blocking=False: x.long(),
    "_assert": _hints.assert_,
    "_assert_async": _hints.assert_soon,
    "_check": _hints.check,
    "_check_with": _hints.check_with,
    "_check_tensor_all_with": _hints.check_all_with,
}
_OF_OTHERS: dict[Any, dict[str, Any]] = {
    Tensor: {
        "untyped_storage": _storages.untyped_storage,
        "itemsize": property(Tensor.element_size),
        "nbytes": property(lambda x: x.numel() * x.element_size()),
        "layout": _internals.STRIDED,
        "is_quantized": False,
        "to_dense": _hints.unchanged,
        "to_sparse": _absent.absent("torch.Tensor.to_sparse"),
    },
    retape.autograd.functional: {
        "_as_tuple": _internals.as_tuple,
        "_construct_standard_basis_for": _internals.standard_basis,
        "_grad_postprocess": _internals.detached,
        "_tuple_postprocess": _internals.unpacked,
    },
    retape.compiler: _hints.FOR_COMPILERS,
    retape.cuda: {"is_current_stream_capturing": _hints.never},
    retape.distributed: {"is_torchelastic_launched": _hints.never},
    nn: {"DataParallel": _processes.DataParallel},
    nn.init: {
        **{name: getattr(nn.init, f"{name}_") for name in _OLD_INITIALISERS.split()},
        "_calculate_fan_in_and_fan_out": _internals.fans,
        "_calculate_correct_fan": lambda x, mode: nn.init._fans(x)[mode.lower()],
    },
    nn.parallel: {"DataParallel": _processes.DataParallel, "__path__": []},  # it has a submodule
    nn.parameter: {"is_lazy": _hints.never},
    dataloader: {"_BaseDataLoaderIter": dataloader._Epoch},
}


def add_names(torch: dict[str, Any]) -> None:
    torch.update(_OF_TORCH)
    for home, names in _OF_OTHERS.items():
        for name, value in names.items():
            setattr(home, name, value)
    if reduce_op := vars(retape.distributed).get("ReduceOp"):  # a plugin's
        reduce_op.RedOpType = reduce_op
    _absent.add_names("torch", torch)
    for path in (name for name in _absent.NAMES if name.startswith("torch.")):
        _absent.add_names(path, vars(sys.modules[path.replace("torch", "retape", 1)]))
