"""The modules that PyTorch's own layout has and retape's does not, which libraries import from."""

from __future__ import annotations

import datetime
import functools
import itertools
import sys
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
from retape.utils.data import dataloader
from retape_torch import (
    _absent,
    _dtypes,
    _hints,
    _hub,
    _internals,
    _jit,
    _library,
    _processes,
    _pytree,
    _saving,
    _storages,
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


def _classes(module: ModuleType) -> dict[str, type]:
    return {name: x for name, x in vars(module).items() if isinstance(x, type)}


def _names(module: ModuleType) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if not name.startswith("__")}


@functools.cache
def modules() -> dict[str, ModuleType]:
    """By path, parents first. Each file of layers has them all, as it costs nothing."""
    layers, optimizers = _classes(nn), _classes(optim)
    counts = enumerate(("_single", "_pair", "_triple", "_quadruple"), 1)
    sizes = [f"_size_{count}_t" for count in ("any", *range(1, 7))]
    contents: dict[str, dict[str, Any]] = {
        "nn.modules": layers,
        **{f"nn.modules.{name}": layers | _BASES for name in _LAYER_FILES.split()},
        "nn.modules.utils": {"_ntuple": _ntuple} | {name: _ntuple(n) for n, name in counts},
        "nn.common_types": dict.fromkeys(sizes, int | tuple[int, ...]),
        **{f"optim.{name.lower()}": {name: kind} for name, kind in optimizers.items()},
        "types": {"Number": int | float | bool, "Device": retape.device | str | int | None},
        "jit": _jit.NAMES,
        "random": {name: getattr(retape, name) for name in _RANDOM if hasattr(retape, name)},
        "utils.tensorboard": {"SummaryWriter": _tensorboard.SummaryWriter},
        "_vmap_internals": {"_vmap": retape.vmap, "vmap": retape.vmap},
        "jit.annotations": _names(typing),
        "library": _names(_library),
        **{
            name: {"is_available": _hints.never, "device_count": lambda: 0}
            for name in ("xpu", "mps")
        },
        "backends.mkldnn": {"is_available": _hints.never, "enabled": False},
        "distributed.rpc": {"is_available": _hints.never},
        "backends.mkl": {"is_available": _hints.never},
        "__config__": {"show": lambda: f"retape {retape.__version__}, with USE_MKL=OFF"},
        "hub": _names(_hub),
        "multiprocessing": _processes.NAMES,
        "utils._pytree": _names(_pytree),
        "utils.hooks": {"RemovableHandle": RemovableHandle},
        "utils.model_zoo": {"load_url": _hub.load_state_dict_from_url},
        "nn.attention": {},
        "nn.parallel.distributed": {"DistributedDataParallel": nn.parallel.DistributedDataParallel},
        "distributed.constants": {"default_pg_timeout": datetime.timedelta(minutes=30)},
        "version": {"__version__": VERSION, "cuda": None, "hip": None, "xpu": None},
        **{
            path.removeprefix("torch."): {}
            for path in _absent.PACKAGES
            if path.startswith("torch.")
        },
        "_C": {
            "_TensorMeta": type,
            "_are_functorch_transforms_active": lambda: state.transform is not None,
            "_disabled_torch_function_impl": overrides.disabled_function,
            "DisableTorchFunctionSubclass": overrides.subclasses_disabled,
            "DisableTorchFunction": overrides.subclasses_disabled,
            "_log_api_usage_once": lambda name: None,
        },
        "_C._nn": {"_parse_to": _internals.parse_to},
        "_utils": {
            "_flatten_dense_tensors": _internals.flatten_dense_tensors,
            "_unflatten_dense_tensors": _internals.unflatten_dense_tensors,
        },
    }
    contents["optim.optimizer"] |= {"ParamsT": Iterable[Any], "required": _internals.REQUIRED}
    contents["nn.modules.module"] |= {
        "_IncompatibleKeys": IncompatibleKeys,
        "_EXTRA_STATE_KEY_SUFFIX": "_extra_state",
    }
    contents["nn.modules.transformer"] |= {"_get_activation_fn": vars(nn.functional).__getitem__}
    contents["distributed.tensor"] |= _absent.PLACEMENTS
    contents["distributed.tensor.placement_types"] = _absent.PLACEMENTS
    contents["utils.flop_counter"] |= {"FlopCounterMode": _absent.FlopCounterMode}
    contents["nn.modules.utils"]["consume_prefix_in_state_dict_if_present"] = _internals.drop_prefix
    contents["fx"] |= {"wrap": _hints.unchanged}
    contents["onnx"] |= {"is_in_onnx_export": _hints.never}
    contents["profiler"] |= {
        "record_function": _hints.record_function,
        "kineto_available": _hints.never,
    }
    contents["autograd.profiler"] |= {"record_function": _hints.record_function}
    contents["_dynamo"] |= {
        **_hints.FOR_COMPILERS,
        **dict.fromkeys(("graph_break", "mark_dynamic", "mark_static_address"), _hints.nothing),
        "disable": retape.compiler.disable,
        "is_compiling": retape.compiler.is_compiling,
    }
    contents["optim.lbfgs"] |= {
        "_strong_wolfe": _internals.search_line,
        "_cubic_interpolate": _internals.cubic_interpolate,
    }
    if distributions := getattr(retape, "distributions", None):  # a plugin's
        names = {name: x for name, x in vars(distributions).items() if name[0] != "_"}
        contents |= {f"distributions.{name}": names for name in _DISTRIBUTION_FILES.split()}
    paths = [f"torch.{path}" for path in contents]
    made = {x: _absent.Package(x) if _absent.is_absent(x) else ModuleType(x) for x in paths}
    for module, names in zip(made.values(), contents.values()):
        vars(module).update(names, __path__=[])
    return made


def add_names(torch: dict[str, Any]) -> None:
    """Those that libraries take from modules that retape has too."""
    torch.update(_dtypes.NAMES)
    torch["_cast_Long"] = lambda x, non_blocking=False: x.long()
    torch.update(
        save=_saving.save,
        ops=_library.ops,
        UntypedStorage=_storages.UntypedStorage,
        asarray=_storages.asarray,
        frombuffer=_storages.frombuffer,
        ScriptModule=_jit.ScriptModule,
        strided=_internals.STRIDED,
        _assert=_hints.assert_,
        _assert_async=_hints.assert_soon,
        _check=_hints.check,
        _check_with=_hints.check_with,
        _check_tensor_all_with=_hints.check_all_with,
        is_autocast_enabled=_hints.never,
    )
    torch.update({name: x for name, x in vars(_hints).items() if "deterministic" in name})
    torch.update(_internals.for_each())
    tensor: Any = retape.Tensor
    tensor.untyped_storage, tensor.layout = _storages.untyped_storage, _internals.STRIDED
    tensor.to_dense, tensor.is_quantized = _hints.unchanged, False
    tensor.itemsize = property(tensor.element_size)
    tensor.nbytes = property(lambda x: x.numel() * x.element_size())
    vars(retape.cuda)["is_current_stream_capturing"] = _hints.never
    vars(retape.distributed)["is_torchelastic_launched"] = _hints.never
    vars(nn)["DataParallel"] = vars(nn.parallel)["DataParallel"] = _processes.DataParallel
    if reduce_op := vars(retape.distributed).get("ReduceOp"):  # a plugin's
        reduce_op.RedOpType = reduce_op
    vars(retape.compiler).update(_hints.FOR_COMPILERS)
    tensor.to_sparse = _absent.absent("torch.Tensor.to_sparse")
    _absent.add_names("torch", torch)
    for path in (name for name in _absent.NAMES if name.startswith("torch.")):
        _absent.add_names(path, vars(sys.modules[path.replace("torch", "retape", 1)]))
    vars(dataloader).update(
        _BaseDataLoaderIter=dataloader._Epoch,
        _MultiProcessingDataLoaderIter=_absent.absent(
            "torch.utils.data.dataloader._MultiProcessingDataLoaderIter"
        ),
    )
    vars(nn.init)["_calculate_fan_in_and_fan_out"] = _internals.fans
    vars(nn.init)["_calculate_correct_fan"] = lambda x, mode: nn.init._fans(x)[mode.lower()]
    vars(nn.parameter)["is_lazy"] = _hints.never
    vars(retape.autograd.functional).update(
        _as_tuple=_internals.as_tuple,
        _construct_standard_basis_for=_internals.standard_basis,
        _grad_postprocess=_internals.detached,
        _tuple_postprocess=_internals.unpacked,
    )
