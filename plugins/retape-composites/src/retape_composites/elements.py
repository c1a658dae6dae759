"""Functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Scalar, TensorOrNumber, check_tensors, elementwise, export, promote
from retape.plugin import scalar as s

public = export("retape", "Tensor")


def in_place(function: Callable[..., Tensor], *places: str) -> Any:
    """The method that writes the result of `function` to its first argument."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        check_tensors(name, self)
        result = function(self.clone() if self.requires_grad else self, *args, **kwargs)
        if result.shape != self.shape or not retape.can_cast(result.dtype, self.dtype):
            raise RuntimeError(
                f"{name}: a result of {result.dtype.name} {list(result.shape)} cannot be written "
                f"to {self.dtype.name} {list(self.shape)}; use {function.__name__}"
            )
        return self.copy_(result)

    name = method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return export(*places or ["Tensor"])(method)


def _real(name: str, x: Tensor) -> Tensor:
    check_tensors(name, x)
    if x.is_complex():
        raise RuntimeError(f"{name}: not supported for {x.dtype.name}; use .real or .imag")
    return x


@export("retape")
def can_cast(from_: retape.dtype, to: retape.dtype) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""

    def rank(kind: retape.dtype) -> tuple[bool, ...]:
        return kind.is_complex, kind.is_floating_point, kind is not retape.bool

    return rank(from_) <= rank(to)


@export("retape")
def result_type(tensor: TensorOrNumber, other: TensorOrNumber) -> retape.dtype:
    """The dtype of their sum."""
    given = (x.new_empty([0] * x.ndim) if isinstance(x, Tensor) else x for x in (tensor, other))
    return promote("result_type", *given)[0].dtype


@public
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return _real("deg2rad", input) * (math.pi / 180)


@public
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return _real("rad2deg", input) * (180 / math.pi)


@public
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, where a NaN loses to any number."""
    x, y = promote("fmax", _real("fmax", input), _real("fmax", other))
    return retape.where((x >= y) | y.isnan(), x, y)


@public
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, where a NaN loses to any number."""
    x, y = promote("fmin", _real("fmin", input), _real("fmin", other))
    return retape.where((x <= y) | y.isnan(), x, y)


@public
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at zero."""
    if _real("heaviside", input).dtype is not _real("heaviside", values).dtype:
        raise RuntimeError(
            f"heaviside: got {input.dtype.name} and {values.dtype.name}; convert with .to(dtype)"
        )
    return retape.where(input == 0, values, (input > 0).to(input.dtype)).detach()


@public
def isposinf(input: Tensor) -> Tensor:
    """Where the element is +inf."""
    return _real("isposinf", input) == math.inf


@public
def isneginf(input: Tensor) -> Tensor:
    """Where the element is -inf."""
    return _real("isneginf", input) == -math.inf


@public
def signbit(input: Tensor) -> Tensor:
    """Where the sign is negative, as that of -0.0 is."""
    x = _real("signbit", input).detach()
    return (retape.ones_like(x).copysign(x) if x.is_floating_point() else x) < 0


@export("retape")
def rsub(input: Tensor, other: TensorOrNumber, *, alpha: TensorOrNumber = 1) -> Tensor:
    """`other - alpha * input`"""
    return retape.sub(other, input, alpha=alpha)


@elementwise()
def shift(x: Scalar, count: Scalar, *, left: bool) -> Scalar:
    """A count that is negative or too large shifts every bit out."""
    bits = 8 * x.dtype.itemsize
    fits = (count >= 0) & (count < bits)
    moved = x << s.where(fits, count, 0) if left else x >> s.where(fits, count, bits - 1)
    return moved if x.dtype.is_signed and not left else s.where(fits, moved, 0)


def _shifted(name: str, x: TensorOrNumber, count: TensorOrNumber, *, left: bool) -> Tensor:
    operands = promote(name, x, count)
    if (kind := operands[0].dtype).is_floating_point or kind.is_complex or kind is retape.bool:
        raise RuntimeError(f"{name}: expected integers, got {kind.name}; convert with .long()")
    return shift(*operands, left=left)


@export("retape", "Tensor", "Tensor.__lshift__")
def bitwise_left_shift(input: TensorOrNumber, other: TensorOrNumber) -> Tensor:
    """`input << other`"""
    return _shifted("bitwise_left_shift", input, other, left=True)


@export("retape", "Tensor", "Tensor.__rshift__")
def bitwise_right_shift(input: TensorOrNumber, other: TensorOrNumber) -> Tensor:
    """`input >> other`"""
    return _shifted("bitwise_right_shift", input, other, left=False)


@export("Tensor.__rlshift__")
def _shifted_left_by(self: Tensor, other: TensorOrNumber) -> Tensor:
    return bitwise_left_shift(other, self)


@export("Tensor.__rrshift__")
def _shifted_right_by(self: Tensor, other: TensorOrNumber) -> Tensor:
    return bitwise_right_shift(other, self)


deg2rad_, rad2deg_ = in_place(deg2rad, "retape", "Tensor"), in_place(rad2deg, "retape", "Tensor")
heaviside_ = in_place(heaviside)
bitwise_left_shift_ = in_place(bitwise_left_shift, "Tensor", "Tensor.__ilshift__")
bitwise_right_shift_ = in_place(bitwise_right_shift, "Tensor", "Tensor.__irshift__")


@export("Tensor.__contains__")
def _contains(self: Tensor, element: TensorOrNumber) -> bool:
    """Whether any element equals this one."""
    return bool(self.eq(element).any())
