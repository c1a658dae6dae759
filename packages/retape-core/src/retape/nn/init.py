"""Initialisers. Each overwrites a tensor, off the tape, and returns it."""

from __future__ import annotations

import math
from typing import Any

from retape._core.state import no_grad
from retape._core.tensor import Tensor

_GAINS = {
    **dict.fromkeys(("linear", "sigmoid"), 1.0),
    **{f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale that makes up for a nonlinearity; `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: unsupported nonlinearity {nonlinearity!r}; "
            f"choose from {[*_GAINS, 'leaky_relu']}"
        )
    return _GAINS[nonlinearity]


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values from `a` up to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values."""
    return tensor.normal_(mean, std, generator=generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values whose variance is gain² over the mean of fan-in and fan-out."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values whose variance is gain² over the mean of fan-in and fan-out."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Uniform values whose variance is the nonlinearity's gain² over "fan_in" or "fan_out"."""
    bound = math.sqrt(3) * _kaiming_std(tensor, mode, calculate_gain(nonlinearity, a))
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Normal values whose variance is the nonlinearity's gain² over "fan_in" or "fan_out"."""
    std = _kaiming_std(tensor, mode, calculate_gain(nonlinearity, a))
    return normal_(tensor, 0, std, generator)


def _fans(weight: Tensor) -> dict[str, int]:
    """How many inputs each output sees, and how many outputs see each input."""
    if weight.ndim < 2:
        raise ValueError(
            f"init: a tensor of shape {list(weight.shape)} has no fan-in and fan-out; "
            "it needs at least 2 dimensions"
        )
    outputs, inputs, *window = (max(size, 1) for size in weight.shape)
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(weight: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(weight).values()))


def _kaiming_std(weight: Tensor, mode: str, gain: float) -> float:
    if mode not in (fans := _fans(weight)):
        raise ValueError(f"init: mode={mode!r} is not one of {list(fans)}")
    return gain / math.sqrt(fans[mode])
