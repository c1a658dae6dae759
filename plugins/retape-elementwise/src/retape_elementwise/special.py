"""The namespace `special`, and those of its functions that take more than tensors."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import (
    Op,
    TensorOrNumber,
    broadcast_shapes,
    check_tensors,
    compute_dtype,
    export,
    integer,
    namespace,
    number,
    promote,
)
from retape_elementwise import bessel_ops, elementary_ops, functions, gamma_ops, gaussian_ops

namespace("special", "Special functions.")

_HIGHEST_POLYGAMMA = 170  # whose factorial is the last that float64 holds

for _name in ("digamma", "erf", "erfc", "erfinv", "exp2", "expm1", "log1p", "round", "xlogy"):
    export("special")(getattr(functions, _name))
export("special.expit")(functions.sigmoid)
export("special.gammaln")(functions.lgamma)
export("special.psi")(functions.digamma)


def _floating(name: str, x: Tensor) -> Tensor:
    check_tensors(name, x)
    return promote(name, x, floating=True)[0]


def _overwrite(name: str, target: Tensor, result: Tensor) -> Tensor:
    if not target.is_floating_point():
        raise RuntimeError(
            f"{name}: the result can't be cast to {target.dtype.name}; convert with .float() first"
        )
    return target.copy_(result)


def _in_full_precision(op: Op, x: Tensor, **attributes: object) -> Tensor:
    """For an op whose gradient rule would lose too much by rounding each step to half."""
    result: Tensor = op(x.to(compute_dtype(x.dtype)), **attributes)
    return result.to(x.dtype)


@export("special")
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, which does not underflow."""
    return gaussian_ops.erfcx(_floating("erfcx", input))


@export("special")
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    return _in_full_precision(gaussian_ops.ndtr, _floating("ndtr", input))


@export("special")
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, which does not underflow."""
    return gaussian_ops.log_ndtr(_floating("log_ndtr", input))


@export("special")
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return gaussian_ops.ndtri(_floating("ndtri", input))


@export("retape", "Tensor", "special")
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
    return bessel_ops.bessel_i(_floating("i0", input), order=0, scaled=False)


@export("retape", "Tensor")
def i0_(input: Tensor) -> Tensor:
    """`i0`, in place."""
    return _overwrite("i0_", input, i0(input.clone()))


@export("special")
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, which does not overflow."""
    return _in_full_precision(bessel_ops.bessel_i, _floating("i0e", input), order=0, scaled=True)


@export("special")
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 1."""
    return bessel_ops.bessel_i(_floating("i1", input), order=1, scaled=False)


@export("special")
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, which does not overflow."""
    return _in_full_precision(bessel_ops.bessel_i, _floating("i1e", input), order=1, scaled=True)


@export("retape", "Tensor", "special")
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return bessel_ops.sinc(_floating("sinc", input), order=0)


@export("retape", "Tensor")
def sinc_(input: Tensor) -> Tensor:
    """`sinc`, in place."""
    return _overwrite("sinc_", input, sinc(input.clone()))


@export("retape", "Tensor", "special")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    x = _floating("logit", input)
    if eps is not None and (margin := number("logit", eps)) >= 0:
        x = retape.where(x < margin, margin, x.clamp(max=1 - margin))
    return elementary_ops.logit(x)


@export("retape", "Tensor")
def logit_(input: Tensor, eps: float | None = None) -> Tensor:
    """`logit`, in place."""
    return _overwrite("logit_", input, logit(input.clone(), eps))


@export("special")
def xlog1py(input: TensorOrNumber, other: TensorOrNumber) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is."""
    return elementary_ops.xlog1py(*promote("xlog1py", input, other, floating=True))


@export("retape", "special")
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
    order, x = integer("polygamma", n), _floating("polygamma", input)
    if not 0 <= order <= _HIGHEST_POLYGAMMA:
        raise RuntimeError(f"polygamma: n must be from 0 to {_HIGHEST_POLYGAMMA}, not {order}")
    return gamma_ops.polygamma(x, order=order) if order else gamma_ops.digamma(x)


@export("Tensor.polygamma")
def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return polygamma(n, self)


@export("Tensor")
def polygamma_(self: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return _overwrite("polygamma_", self, polygamma(n, self.clone()))


@export("special")
def hermite_polynomial_h(x: TensorOrNumber, n: TensorOrNumber) -> Tensor:
    """The physicists' Hermite polynomial of degree `n`. It is NaN for degrees that overflow."""
    points, degrees = promote("hermite_polynomial_h", x, n, floating=True)
    shape = broadcast_shapes("hermite_polynomial_h", [points.shape, degrees.shape])
    limit, degrees = 512 if points.dtype is retape.float64 else 128, degrees.detach().trunc()
    listed = degrees.flatten().tolist() if isinstance(n, Tensor) else [n]
    earlier, latest = points.new_zeros(shape), points.new_ones(shape)
    for k in range(int(max((d for d in listed if 0 <= d < limit + 1), default=0))):
        following = (points * latest - earlier * k) * 2
        earlier, latest = latest, following.where(degrees > k, latest)
    return latest.where(degrees >= 0, 0).masked_fill(degrees > limit, math.nan)
