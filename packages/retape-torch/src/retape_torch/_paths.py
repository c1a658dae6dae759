"""The modules that PyTorch's own layout has and retape's does not, which libraries import from."""

from __future__ import annotations

import datetime
import functools
import itertools
import typing
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import retape
from retape import nn, optim
from retape._api import overrides
from retape._core.hooks import RemovableHandle
from retape._core.state import state
from retape.nn import _losses, _normalization, _weighted
from retape.nn._state_dict import IncompatibleKeys
from retape_torch import (
    _absent,
    _flops,
    _hints,
    _hub,
    _internals,
    _jit,
    _library,
    _processes,
    _pytree,
    _tensorboard,
)
from retape_torch._identity import VERSION

_LAYER_FILES = (
    "activation batchnorm container conv distance dropout flatten instancenorm linear loss module "
    "normalization padding pixelshuffle pooling rnn sparse transformer upsampling"
)
_DISTRIBUTION_FILES = (
    "bernoulli beta binomial categorical cauchy chi2 constraint_registry dirichlet distribution "
    "exponential gamma geometric gumbel half_cauchy half_normal independent kl laplace log_normal "
    "mixture_same_family multinomial multivariate_normal normal one_hot_categorical poisson "
    "studentT transformed_distribution uniform weibull"
)
_BROADCASTING_LISTS = [f"BroadcastingList{count}" for count in (1, 2, 3)]
_RANDOM = "manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state"
_BASES = {
    "_BatchNorm": _normalization._BatchNorm,
    "_InstanceNorm": _normalization._InstanceNorm,
    "_NormBase": _normalization._ChannelNorm,
    "_ConvNd": _weighted._Conv,
    "_ConvTransposeNd": _weighted._ConvTranspose,
    "_Loss": _losses._Loss,
    "NonDynamicallyQuantizableLinear": nn.Linear,
}


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    """A function that makes a tuple of an iterable, and repeats anything else `n` times."""
    return lambda x: tuple(x if isinstance(x, Iterable) else itertools.repeat(x, n))


def _synchronize(device: object = None) -> None:
    state.tracer.settle(None)


def _classes(module: ModuleType) -> dict[str, type]:
    return {name: x for name, x in vars(module).items() if isinstance(x, type)}


def _names(module: ModuleType) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if not name.startswith("__")}


_Contents = dict[str, dict[str, Any]]


def _files() -> _Contents:
    """PyTorch's files for what retape has. Each file of layers has them all."""
    layers = _classes(nn)
    counts = enumerate(("_single", "_pair", "_triple", "_quadruple"), 1)
    sizes = [f"_size_{count}_t" for count in ("any", *range(1, 7))]
    contents: _Contents = {
        "nn.modules": layers,
        **{f"nn.modules.{name}": layers | _BASES for name in _LAYER_FILES.split()},
        "nn.modules.utils": {"_ntuple": _ntuple} | {name: _ntuple(n) for n, name in counts},
        "nn.common_types": dict.fromkeys(sizes, int | tuple[int, ...]),
        "nn.attention": {},
        "nn.parallel.distributed": {"DistributedDataParallel": nn.parallel.DistributedDataParallel},
        **{f"optim.{name.lower()}": {name: kind} for name, kind in _classes(optim).items()},
        "distributed.constants": {"default_pg_timeout": datetime.timedelta(minutes=30)},
        "types": {"Number": int | float | bool, "Device": retape.device | str | int | None},
        "random": {name: getattr(retape, name) for name in _RANDOM if hasattr(retape, name)},
        "utils.hooks": {"RemovableHandle": RemovableHandle},
    }
    if distributions := getattr(retape, "distributions", None):  # a plugin's
        names = {name: x for name, x in vars(distributions).items() if name[0] != "_"}
        contents |= {f"distributions.{name}": names for name in _DISTRIBUTION_FILES.split()}
    return contents


_STAND_INS: _Contents = {
    "hub": _names(_hub),
    "jit": _jit.NAMES,
    "jit.annotations": _names(typing) | dict.fromkeys(_BROADCASTING_LISTS, list),
    "library": _names(_library),
    "multiprocessing": _processes.NAMES,
    "utils._pytree": _names(_pytree),
    "utils.flop_counter": {"FlopCounterMode": _flops.FlopCounterMode},
    "utils.model_zoo": {"load_url": _hub.load_state_dict_from_url},
    "utils.tensorboard": {"SummaryWriter": _tensorboard.SummaryWriter},
    "utils.tensorboard.writer": {"SummaryWriter": _tensorboard.SummaryWriter},
    "utils.tensorboard.summary": {"hparams": _tensorboard.hparams},
}
_BUILD: _Contents = {
    "version": {"__version__": VERSION, "cuda": None, "hip": None, "xpu": None},
    "__config__": {"show": lambda: f"retape {retape.__version__}, with USE_MKL=OFF"},
    "cpu": {"is_available": lambda: True, "device_count": lambda: 1, "synchronize": _synchronize},
    "xpu": {"is_available": _hints.never, "device_count": lambda: 0},
    "mps": {"is_available": _hints.never, "device_count": lambda: 0},
    "backends.mkl": {"is_available": _hints.never},
    "backends.mkldnn": {"is_available": _hints.never, "enabled": False},
    "distributed.rpc": {"is_available": _hints.never},
}
_PRIVATE: _Contents = {
    "_C": {
        "_TensorMeta": type,
        "_are_functorch_transforms_active": lambda: state.transform is not None,
        "_disabled_torch_function_impl": overrides.disabled_function,
        "DisableTorchFunctionSubclass": overrides.subclasses_disabled,
        "DisableTorchFunction": overrides.subclasses_disabled,
        "_log_api_usage_once": _hints.nothing,
        "_get_tracing_state": _hints.nothing,
    },
    "_C._nn": {"_parse_to": _internals.parse_to},
    "_utils": {
        "_flatten_dense_tensors": _internals.flatten_dense_tensors,
        "_unflatten_dense_tensors": _internals.unflatten_dense_tensors,
    },
    "_vmap_internals": {"_vmap": retape.vmap, "vmap": retape.vmap},
    "nn.modules.module": {
        "_IncompatibleKeys": IncompatibleKeys,
        "_EXTRA_STATE_KEY_SUFFIX": "_extra_state",
    },
    "nn.modules.transformer": {"_get_activation_fn": vars(nn.functional).__getitem__},
    "nn.modules.utils": {"consume_prefix_in_state_dict_if_present": _internals.drop_prefix},
    "optim.optimizer": {"ParamsT": Iterable[Any], "required": _internals.REQUIRED},
    "optim.lbfgs": {
        "_strong_wolfe": _internals.search_line,
        "_cubic_interpolate": _internals.cubic_interpolate,
    },
}
_IN_ABSENT_PACKAGES: _Contents = {
    "_dynamo": {
        **_hints.FOR_COMPILERS,
        **dict.fromkeys(("graph_break", "mark_dynamic", "mark_static_address"), _hints.nothing),
        "disable": retape.compiler.disable,
        "is_compiling": retape.compiler.is_compiling,
    },
    "autograd.profiler": {"record_function": _hints.record_function},
    "distributed.tensor": _absent.PLACEMENTS,
    "distributed.tensor.placement_types": _absent.PLACEMENTS,
    "fx": {"wrap": _hints.unchanged},
    "onnx": {"is_in_onnx_export": _hints.never, "register_custom_op_symbolic": _hints.nothing},
    "onnx.symbolic_helper": {"parse_args": lambda *kinds: _hints.unchanged},
    "profiler": {"record_function": _hints.record_function, "kineto_available": _hints.never},
    "utils._python_dispatch": {"is_traceable_wrapper_subclass": _hints.never},
}


@functools.cache
def modules() -> dict[str, ModuleType]:
    """By path, parents first."""
    made: dict[str, ModuleType] = {
        x: _absent.Package(x) for x in _absent.PACKAGES if x.startswith("torch.")
    }
    for contents in _files(), _STAND_INS, _BUILD, _PRIVATE, _IN_ABSENT_PACKAGES:
        for inner, names in contents.items():
            kind = _absent.Package if _absent.is_absent(path := f"torch.{inner}") else ModuleType
            vars(made.setdefault(path, kind(path))).update(names, __path__=[])
    return dict(sorted(made.items()))
