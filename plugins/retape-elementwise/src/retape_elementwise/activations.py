"""The activations of `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Op, check_floating, check_tensors, export, in_place, number
from retape_elementwise import activation_ops, ops


def _applied(op: Op, x: Tensor, inplace: bool, **attributes: Any) -> Tensor:
    if not inplace:
        return op(x, **attributes)
    in_place(op, x, x, **attributes)
    return x


def _floating(op: Op, x: Tensor, inplace: bool = False, **options: float) -> Tensor:
    check_tensors(op.name, x)
    check_floating(op.name, x)
    return _applied(op, x, inplace, **{k: float(number(op.name, v)) for k, v in options.items()})


@export("F")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero if it is negative."""
    return input.relu_() if inplace else input.relu()


@export("F")
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element, times `negative_slope` if it is negative."""
    return _floating(ops.leaky_relu, input, inplace, slope=negative_slope)


@export("F")
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element `x` if it is positive, else `alpha * (exp(x) - 1)`."""
    return _floating(activation_ops.elu, input, inplace, alpha=alpha)


@export("F", "retape")
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the `alpha` and the scale that keep a network's activations standardised."""
    check_tensors("selu", input)
    unscaled = elu(input.clone() if inplace else input, alpha=1.6732632423543772)
    scaled = unscaled * 1.0507009873554805
    return input.copy_(scaled) if inplace else scaled


@export("F")
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """Each element times the normal distribution function of it, exact or by "tanh"."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate={approximate!r} must be 'none' or 'tanh'")
    return _floating(
        activation_ops.tanh_gelu if approximate == "tanh" else activation_ops.gelu, input
    )


@export("F")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`"""
    return _floating(activation_ops.silu, input, inplace)


@export("F")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    return _floating(activation_ops.softplus, input, beta=beta, threshold=threshold)


@export("F")
def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, without underflow."""
    return _floating(activation_ops.logsigmoid, input)


def _limited(name: str, x: Tensor, low: float, high: float, inplace: bool) -> Tensor:
    check_tensors(name, x)
    low, high = (number(name, bound, stored_as=x.dtype) for bound in (low, high))
    if low > high:
        raise ValueError(f"{name}: min_val={low} cannot be greater than max_val={high}")
    if not low <= high:
        raise ValueError(f"{name}: min_val={low} and max_val={high} must not be NaN")
    if x.dtype is retape.bool or (x.dtype is retape.uint8 and not -1 < low <= high < 256):
        raise RuntimeError(f"{name}: {x.dtype.name} cannot hold {low} and {high}; use .float()")
    return _applied(activation_ops.hardtanh, x, inplace, low=low, high=high)


@export("F")
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Each element, but at least `min_val` and at most `max_val`."""
    return _limited("hardtanh", input, min_val, max_val, inplace)


@export("F")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, but at least 0 and at most 6."""
    return _limited("relu6", input, 0, 6, inplace)


def _in_place_form(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def form(input: Tensor, *args: float, **kwargs: float) -> Tensor:
        return function(input, *args, **kwargs, inplace=True)

    form.__name__, form.__doc__ = f"{function.__name__}_", f"`{function.__name__}`, in place."
    return export("F")(form)


relu_, leaky_relu_ = _in_place_form(relu), _in_place_form(leaky_relu)
elu_, hardtanh_ = _in_place_form(elu), _in_place_form(hardtanh)
