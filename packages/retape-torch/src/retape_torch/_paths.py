"""The modules that PyTorch's own layout has and retape's does not, which libraries import from."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import retape
from retape import nn, optim
from retape._api import overrides
from retape.nn import _losses, _normalization, _weighted
from retape_torch import _internals, _jit, _tensorboard

_LAYER_FILES = (
    "activation batchnorm container conv distance dropout flatten instancenorm linear loss module "
    "normalization padding pooling rnn sparse upsampling"
)
_DISTRIBUTION_FILES = (
    "bernoulli beta binomial categorical cauchy chi2 constraint_registry dirichlet distribution "
    "exponential gamma geometric gumbel half_cauchy half_normal independent kl laplace log_normal "
    "mixture_same_family multinomial multivariate_normal normal one_hot_categorical poisson "
    "studentT transformed_distribution uniform weibull"
)
_RANDOM = "manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state"
_ABSENT_DTYPES = (
    "complex32 uint16 uint32 uint64 qint8 quint8 qint32 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
    "float8_e5m2fnuz float8_e8m0fnu"
)
_BASES = {
    "_BatchNorm": _normalization._BatchNorm,
    "_InstanceNorm": _normalization._InstanceNorm,
    "_NormBase": _normalization._ChannelNorm,
    "_ConvNd": _weighted._Conv,
    "_ConvTransposeNd": _weighted._ConvTranspose,
    "_Loss": _losses._Loss,
}


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    """A function that makes a tuple of an iterable, and repeats anything else `n` times."""
    return lambda x: tuple(x if isinstance(x, Iterable) else itertools.repeat(x, n))


def _classes(module: ModuleType) -> dict[str, type]:
    return {name: x for name, x in vars(module).items() if isinstance(x, type)}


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
        "_C": {
            "_disabled_torch_function_impl": overrides.disabled_function,
            "DisableTorchFunctionSubclass": overrides.subclasses_disabled,
            "DisableTorchFunction": overrides.subclasses_disabled,
            "_log_api_usage_once": lambda name: None,
        },
        "_utils": {
            "_flatten_dense_tensors": _internals.flatten_dense_tensors,
            "_unflatten_dense_tensors": _internals.unflatten_dense_tensors,
        },
    }
    contents["optim.optimizer"] |= {"ParamsT": Iterable[Any]}
    contents["optim.lbfgs"] |= {
        "_strong_wolfe": _internals.search_line,
        "_cubic_interpolate": _internals.cubic_interpolate,
    }
    if distributions := getattr(retape, "distributions", None):  # a plugin's
        names = {name: x for name, x in vars(distributions).items() if name[0] != "_"}
        contents |= {f"distributions.{name}": names for name in _DISTRIBUTION_FILES.split()}
    made = {f"torch.{path}": ModuleType(f"torch.{path}") for path in contents}
    for module, names in zip(made.values(), contents.values()):
        vars(module).update(names, __path__=[])
    return made


class _AbsentDtype:
    """No tensor has it, so a program can compare a dtype with it, but not ask for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name} (which retape lacks)"


def add_names(torch: dict[str, Any]) -> None:
    """Those that libraries take from modules that retape has too."""
    torch.update({name: _AbsentDtype(name) for name in _ABSENT_DTYPES.split()})
    torch["chalf"] = torch["complex32"]
    torch["_cast_Long"] = lambda x, non_blocking=False: x.long()
    vars(nn.init)["_calculate_fan_in_and_fan_out"] = _internals.fans
    vars(retape.autograd.functional).update(
        _as_tuple=_internals.as_tuple,
        _construct_standard_basis_for=_internals.standard_basis,
        _grad_postprocess=_internals.detached,
        _tuple_postprocess=_internals.unpacked,
    )
