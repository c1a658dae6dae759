"""The rarer activations of `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import check_floating, check_tensors, compute_dtype, dimension, export, number
from retape_composites.elements import in_place


def _applied(name: str, x: Tensor, inplace: bool, formula: Callable[[Tensor], Tensor]) -> Tensor:
    check_tensors(name, x)
    check_floating(name, x)
    return x.copy_(_rounded_once(formula, x.clone())) if inplace else _rounded_once(formula, x)


def _rounded_once(formula: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    wide = compute_dtype(x.dtype)
    return formula(x) if wide is x.dtype else formula(x.to(wide)).to(x.dtype)


def _linear_piece(x: Tensor) -> Tensor:
    """`x`, such that a second derivative by it is zero, as `relu`'s is, and not "unused"."""
    return F.leaky_relu(x, 1.0) if x.requires_grad else x


@export("F", "retape")
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element `x` if it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if not number("celu", alpha):
        raise RuntimeError("celu: alpha cannot be 0, as it divides; use relu")

    def formula(x: Tensor) -> Tensor:
        return x.where(x > 0, alpha * (x.masked_fill(x > 0, 0) / alpha).expm1())

    return _applied("celu", input, inplace, formula)


@export("F")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    check_tensors("glu", input)
    if not input.ndim or input.shape[dim := dimension("glu", dim, input.ndim)] % 2:
        raise RuntimeError(f"glu: dimension {dim} of shape {list(input.shape)} must be even")
    values, gates = input.unflatten(dim, (2, input.shape[dim] // 2)).unbind(dim)
    return values * gates.sigmoid()


@export("F", "retape", "Tensor")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element, or zero if it is within `lambd` of zero."""
    lambd = number("hardshrink", lambd)
    return _applied("hardshrink", input, False, _linear_piece).masked_fill(input.abs() <= lambd, 0)


@export("F")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element, moved towards zero by up to `lambd`."""
    if not 0 <= number("softshrink", lambd) <= retape.finfo(retape.float64).max:
        raise RuntimeError(f"softshrink: lambd must be finite and at least 0, not {lambd}")

    def formula(x: Tensor) -> Tensor:
        return (x - lambd).relu() - (-x - lambd).relu()

    return _applied("softshrink", input, False, formula)


@export("F")
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`"""
    return input - retape.tanh(input)


@export("F")
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`"""
    return input / (retape.abs(input) + 1)


@export("F")
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A line from 0 at -3 to 1 at 3, and flat outside."""
    return _applied("hardsigmoid", input, inplace, lambda x: F.relu6(x + 3) / 6)


@export("F")
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
    return _applied("hardswish", input, inplace, lambda x: x * F.relu6(x + 3) / 6)


@export("F")
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`"""
    return _applied("mish", input, inplace, lambda x: x * F.softplus(x).tanh())


@export("F", "retape", "Tensor")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope, or one for each channel."""
    check_tensors("prelu", input, weight)
    check_floating("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: got slopes of shape {list(weight.shape)}; pass 1, or one for each of the "
            f"{channels} channels"
        )
    slopes = weight.view([-1 if dim == 1 else 1 for dim in range(input.ndim)])
    return _linear_piece(input).where(input > 0, input * _linear_piece(slopes))


@export("F")
def softmin(input: Tensor, dim: int | None = None, dtype: retape.dtype | None = None) -> Tensor:
    """`softmax` of the negated elements."""
    return F.softmax(retape.neg(input), dim, dtype=dtype)


@export("F", "retape")
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element, or `value` if it is at most `threshold`."""
    check_tensors("threshold", input)
    is_low = input <= input.new_full((), threshold)
    result = _linear_piece(input.clone() if inplace else input).masked_fill(is_low, value)
    return input.copy_(result) if inplace else result


celu_, threshold_ = in_place(celu, "F", "retape"), in_place(threshold, "F", "retape")
