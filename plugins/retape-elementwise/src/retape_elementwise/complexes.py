"""The ops that take complex numbers, and the functions that make them or take them apart."""

from __future__ import annotations

import math
from collections.abc import Callable

import retape
from retape import Tensor
from retape.plugin import (
    Op,
    Scalar,
    check_floating,
    check_tensors,
    elementwise,
    export,
    takes_complex,
)
from retape.plugin import scalar as s
from retape_elementwise import elementary_ops, ops

takes_complex(
    *(ops.neg, ops.sub, ops.mul, ops.div, ops.twice, ops.square, ops.reciprocal, ops.where),
    *(ops.multiply_add, ops.addcmul, ops.addcdiv, ops.pow, ops.whole_power, ops.sqrt, ops.rsqrt),
    *(ops.eq, ops.ne, ops.logical_and, ops.logical_or, ops.logical_xor, ops.logical_not),
    *(ops.isnan, ops.exp, ops.expm1, ops.log, ops.log1p, elementary_ops.exp2),
    *(ops.sin, ops.cos, ops.tan, ops.sinh, ops.cosh, ops.asin, ops.acos, ops.atan),
    *(ops.tanh, ops.tanh_backward, ops.tanh_double_grad, ops.minus_twice),
    *(ops.sigmoid, ops.sigmoid_backward),
)


@elementwise()
def from_parts(real: Scalar, imag: Scalar) -> Scalar:
    return s.complex(real, imag)


from_parts.gradients(real=lambda grad: grad.real, imag=lambda grad: grad.imag)


@export("retape")
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`"""
    check_tensors("complex", real, imag)
    check_floating("complex", real, imag)
    return from_parts(real, imag)


@export("retape")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`"""
    check_tensors("polar", abs, angle)
    check_floating("polar", abs, angle)
    return from_parts(abs * angle.cos(), abs * angle.sin())


def modulus(z: Tensor) -> Tensor:
    """Its derivatives at zero are zero."""
    is_zero, (real, imag) = z == 0, retape.view_as_real(z).unbind(-1)
    return elementary_ops.hypot(real.masked_fill(is_zero, 1), imag).masked_fill(is_zero, 0)


@export("retape", "Tensor")
def angle(input: Tensor) -> Tensor:
    """The argument of each element, from -pi to pi. That of a real number is 0 or pi."""
    check_tensors("angle", input)
    if input.is_complex():
        return retape.atan2(input.imag, input.real)
    x = input if input.is_floating_point() else input.to(retape.get_default_dtype())
    return retape.where(x.isnan(), x.detach(), (-x.sign()).clamp(min=0) * math.pi + 0)


@export("retape", "Tensor")
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0."""
    check_tensors("sgn", input)
    if not input.is_complex():
        return input.sign()
    is_zero = input == 0
    return (input / modulus(input).masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


@export("Tensor")
def sgn_(self: Tensor) -> Tensor:
    """`sgn`, in place."""
    return self.copy_(sgn(self.clone()))


@export("retape", "Tensor")
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    check_tensors("isreal", input)
    return input.imag == 0 if input.is_complex() else retape.ones_like(input, dtype=retape.bool)


def _turned(z: Tensor, sign: int) -> Tensor:
    """`z` times 1j or -1j, with the signs of its zeros, which choose the side of a branch cut."""
    return from_parts(-sign * z.imag, sign * z.real)


FORMULAS: dict[Op, Callable[[Tensor], Tensor]] = {
    ops.absolute: modulus,
    ops.isinf: lambda z: z.real.isinf() | z.imag.isinf(),
    ops.isfinite: lambda z: z.real.isfinite() & z.imag.isfinite(),
    ops.log2: lambda z: z.log() / math.log(2),
    ops.log10: lambda z: z.log() / math.log(10),
    elementary_ops.asinh: lambda z: _turned(_turned(z, 1).asin(), -1),
    elementary_ops.atanh: lambda z: _turned(_turned(z, 1).atan(), -1),
    elementary_ops.acosh: lambda z: 2 * (((z + 1) / 2).sqrt() + ((z - 1) / 2).sqrt()).log(),
}
"""What stands for a unary op whose scalar function is for real numbers alone."""
