"""Initialisers. Each overwrites a tensor, off the tape, and returns it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from retape._api.diagnosis import explained
from retape._core.state import no_grad
from retape._core.tensor import Tensor
from retape._runtime.dtypes import float64

if TYPE_CHECKING:
    from retape._exported.nn_init import *

_NEGLIGIBLE = 30  # minus the logarithm of a density, relative to the highest
_GAINS = {
    **dict.fromkeys(("linear", "sigmoid"), 1.0),
    **{f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


@explained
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


@explained
@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


@explained
def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


@explained
def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


@explained
@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values from `a` up to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@explained
@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values."""
    return tensor.normal_(mean, std, generator=generator)


@explained
@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Normal values, given that they lie from `a` to `b`."""
    if not tensor.is_floating_point():
        raise RuntimeError(f"trunc_normal_: expected a floating-point tensor, got {tensor.dtype}")
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, got a={a}, b={b} and std={std}")
    # Uniform proposals, over the part of the range in which the density is not negligible.
    low, high = (a - mean) / std, (b - mean) / std
    peak = min(max(low, 0), high)
    reach = math.sqrt(peak**2 + 2 * _NEGLIGIBLE)
    values = tensor.new_full(tensor.shape, math.nan, dtype=float64)
    while (missing := values.isnan()).any():
        proposed = values.new_empty(values.shape).uniform_(
            max(low, -reach), min(high, reach), generator=generator
        )
        bar = values.new_empty(values.shape).exponential_(generator=generator)
        values = proposed.where(missing & (proposed.square() - peak**2 < 2 * bar), values)
    mode = min(max(mean, a), b)  # counting from a far mean would cancel every digit
    return tensor.copy_(((values - peak) * std + mode).clamp(a, b))


@explained
@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Ones on a matrix's diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got shape {list(tensor.shape)}")
    tensor.zero_().diagonal().fill_(1)
    return tensor


@explained
@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes on as many of its input channels as it can."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ValueError(
            f"dirac_: expected 3 to 5 dimensions, the first divisible by groups={groups}; "
            f"got shape {list(tensor.shape)}"
        )
    centre = tensor.zero_()[..., *(size // 2 for size in tensor.shape[2:])]
    centre.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


@explained
@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Orthonormal rows or, if there are too many, columns. Trailing dimensions count as one."""
    _fans(tensor)
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    basis = tensor.new_zeros(sorted((rows, columns)), dtype=float64)
    for row, vector in zip(basis, normal_(basis.clone(), generator=generator)):
        for _ in range(2):  # Gram-Schmidt leaves rounding errors, which a second pass removes
            vector = vector - (basis @ vector) @ basis
        row.copy_(vector / vector.norm())
    return tensor.copy_((basis if rows <= columns else basis.T).reshape(tensor.shape) * gain)


@explained
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values whose variance is gain² over the mean of fan-in and fan-out."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


@explained
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values whose variance is gain² over the mean of fan-in and fan-out."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


@explained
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


@explained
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
            f"a tensor of shape {list(weight.shape)} has no fan-in and fan-out; "
            "it needs at least 2 dimensions"
        )
    outputs, inputs, *window = (max(size, 1) for size in weight.shape)
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(weight: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(weight).values()))


def _kaiming_std(weight: Tensor, mode: str, gain: float) -> float:
    if mode not in (fans := _fans(weight)):
        raise ValueError(f"mode={mode!r} is not one of {list(fans)}")
    return gain / math.sqrt(fans[mode])
