"""The modules that PyTorch's own layout has and retape's does not, which libraries import from."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import retape
from retape import nn, optim
from retape.nn import _losses, _normalization, _weighted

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
    }
    contents["optim.optimizer"] |= {"ParamsT": Iterable[Any]}
    if distributions := getattr(retape, "distributions", None):  # a plugin's
        names = {name: x for name, x in vars(distributions).items() if name[0] != "_"}
        contents |= {f"distributions.{name}": names for name in _DISTRIBUTION_FILES.split()}
    made = {f"torch.{path}": ModuleType(f"torch.{path}") for path in contents}
    for module, names in zip(made.values(), contents.values()):
        vars(module).update(names, __path__=[])
    return made
