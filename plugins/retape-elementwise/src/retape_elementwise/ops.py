"""Scalar functions and their gradients.

An op with no rule here is differentiated from its scalar function, which keeps its inputs. A rule
is written where it saves less, where a derivative is known to be zero, or where ordinary ops give
graph passes more to share.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import retape
from retape.plugin import Op, Scalar, elementwise, takes_half
from retape.plugin import scalar as s


def _zero() -> None:
    return None


def _unary(name: str, function: Callable[[Scalar], Scalar]) -> Op:
    def body(x: Scalar) -> Scalar:
        return function(x)

    body.__name__ = name
    return elementwise()(body)


def _binary(name: str, function: Callable[[Scalar, Scalar], Scalar]) -> Op:
    def body(x: Scalar, y: Scalar) -> Scalar:
        return function(x, y)

    body.__name__ = name
    return elementwise()(body)


# Arithmetic

neg = _unary("neg", lambda x: -x)
neg.gradients(x=lambda grad: neg(grad))

sub = _binary("sub", lambda x, y: x - y)
sub.gradients(x=lambda grad: grad, y=lambda grad: neg(grad))

mul = _binary("mul", lambda x, y: x * y)
mul.gradients(x=lambda grad, y: mul(grad, y), y=lambda grad, x: mul(grad, x))

div = _binary("div", lambda x, y: x / y)
div.gradients(x=lambda grad, y: grad / y, y=lambda grad, x, y: -grad * (x / y / y))

twice = _unary("twice", lambda x: x * 2)  # a square's slope, whose higher derivatives are zero
twice.gradient("x", depends_on=["x"])(lambda grad: twice(grad))

square = _unary("square", lambda x: x * x)
square.gradients(x=lambda grad, x: grad * twice(x))

reciprocal = _unary("reciprocal", lambda x: 1 / x)
reciprocal.gradients(x=lambda grad, out: -grad * square(out))


def _plus_product(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    return s.fma(y, z, x) if x.dtype.is_floating_point else x + y * z


@elementwise()
def multiply_add(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    return _plus_product(x, y, z)


multiply_add.gradients(x=lambda grad: grad, y=lambda grad, z: grad * z, z=lambda grad, y: grad * y)


@elementwise()
def addcmul(x: Scalar, y: Scalar, z: Scalar, scale: Scalar) -> Scalar:
    return _plus_product(x, scale * y, z)


@elementwise()
def addcdiv(x: Scalar, y: Scalar, z: Scalar, scale: Scalar) -> Scalar:
    return x + scale * y / z


addcmul.gradients(
    x=lambda grad: grad,
    y=lambda grad, z, scale: grad * (z * scale),
    z=lambda grad, y, scale: grad * (y * scale),
)
addcdiv.gradients(
    x=lambda grad: grad,
    y=lambda grad, z, scale: grad * (scale / z),
    z=lambda grad, y, z, scale: grad * (y * -scale / z / z),
)


@elementwise()
def lerp(start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
    """Measured from the nearer end, so that both are exact, unless the gap is not finite."""
    gap, early = end - start, abs(weight) < 0.5
    measured = s.fma(s.where(early, weight, weight - 1), gap, s.where(early, start, end))
    return s.where(abs(gap) < math.inf, measured, s.fma(weight, end, (1 - weight) * start))


lerp.gradients(
    start=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, start, end: grad * (end - start),
)


def _divisor(y: Scalar) -> Scalar:
    message = "ZeroDivisionError: integer division by zero; convert to float, or mask the zeros"
    return s.checked(y, y != 0, error=RuntimeError, message=message)


def _wraps(rest: Scalar, y: Scalar) -> Scalar:
    return (rest != 0) & ((rest < 0) != (y < 0))


def truncated_remainder(x: Scalar, y: Scalar) -> Scalar:
    return s.fmod(x, y) if x.dtype.is_floating_point else x - x / _divisor(y) * y


@elementwise()
def remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = truncated_remainder(x, y)
    return s.where(_wraps(rest, y), rest + y, rest)


@elementwise()
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    rest = truncated_remainder(x, y)
    quotient = (x - rest) / y - _wraps(rest, y).to(x.dtype)
    if not x.dtype.is_floating_point:
        return quotient
    return s.where(y == 0, x / y, s.copysign(s.rint(quotient), x / y))


@elementwise()
def trunc_divide(x: Scalar, y: Scalar) -> Scalar:
    return s.trunc(x / y) if x.dtype.is_floating_point else x / _divisor(y)


floor_divide.gradients(x=_zero, y=_zero)
trunc_divide.gradients(x=_zero, y=_zero)


@elementwise()
def pow(x: Scalar, y: Scalar) -> Scalar:
    if x.dtype.is_floating_point or x.dtype.is_complex:
        return s.pow(x, y)
    result, factor = Scalar.of(1, x.dtype), x
    for bit in range(8 * x.dtype.itemsize - x.dtype.is_signed):
        result, factor = s.where((y >> bit) & 1, result * factor, result), factor * factor
    return s.where((y < 0) & (abs(x) != 1), 0, result)


@elementwise()
def whole_power(x: Scalar, *, exponent: int) -> Scalar:
    """A small power, by multiplication."""
    result = math.prod([x] * abs(exponent), start=Scalar.of(1, x.dtype))
    return 1 / result if exponent < 0 else result


@whole_power.gradient("x")
def _(grad: retape.Tensor, x: retape.Tensor, exponent: int) -> retape.Tensor | None:
    return grad * (whole_power(x, exponent=exponent - 1) * exponent) if exponent else None


# Signs, steps and choices


def _rounding(name: str, function: Callable[[Scalar], Scalar]) -> Op:
    rounding = _unary(name, lambda x: function(x) if x.dtype.is_floating_point else x)
    rounding.gradients(x=_zero)
    return rounding


floor, ceil = _rounding("floor", s.floor), _rounding("ceil", s.ceil)
trunc, round = _rounding("trunc", s.trunc), _rounding("round", s.rint)


@elementwise()
def round_decimals(x: Scalar, *, decimals: int) -> Scalar:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return s.rint(x / scale) * scale
    scaled = x * scale
    return s.where(abs(scaled) < math.inf, s.rint(scaled) / scale, x)


round_decimals.gradients(x=_zero)

sign = _unary("sign", lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype))
sign.gradients(x=_zero)

absolute = _unary("abs", abs)
absolute.gradients(x=lambda grad, x: grad * sign(x))

maximum, minimum = _binary("maximum", s.maximum), _binary("minimum", s.minimum)


@elementwise()
def maximum_backward(g: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """What `x` gets from `maximum(x, y)`, and `y` from `minimum(x, y)`: half of `g` on a tie."""
    return s.where(x < y, 0, s.where(x == y, g * 0.5, g))


maximum.gradients(
    x=lambda grad, x, y: maximum_backward(grad, x, y),
    y=lambda grad, x, y: maximum_backward(grad, y, x),
)
minimum.gradients(
    x=lambda grad, x, y: maximum_backward(grad, y, x),
    y=lambda grad, x, y: maximum_backward(grad, x, y),
)
maximum_backward.gradients(g=lambda grad, x, y: maximum_backward(grad, x, y), x=_zero, y=_zero)


@elementwise()
def clamp(x: Scalar, low: Scalar | None, high: Scalar | None) -> Scalar:
    x = s.where(s.isnan(x), s.detach(x), x)  # NaN lies in no range, so it gets no gradient
    x = x if low is None else s.where((x < low) | s.isnan(low), low, x)
    return x if high is None else s.where((x > high) | s.isnan(high), high, x)


@elementwise()
def nan_to_num(x: Scalar, *, nan: float, posinf: float | None, neginf: float | None) -> Scalar:
    if not x.dtype.is_floating_point:
        return x
    largest = retape.finfo(x.dtype).max
    bounded = s.where(x == math.inf, largest if posinf is None else posinf, x)
    bounded = s.where(x == -math.inf, -largest if neginf is None else neginf, bounded)
    return s.where(s.isnan(x), nan, bounded)


@elementwise()
def where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    return s.where(condition, x, y)


takes_half(nan_to_num, where)
where.gradients(
    x=lambda grad, condition: retape.where(condition, grad, 0),
    y=lambda grad, condition: retape.where(condition, 0, grad),
)

# Comparisons and logic

eq, ne = _binary("eq", lambda x, y: x == y), _binary("ne", lambda x, y: x != y)
lt, le = _binary("lt", lambda x, y: x < y), _binary("le", lambda x, y: x <= y)
gt, ge = _binary("gt", lambda x, y: x > y), _binary("ge", lambda x, y: x >= y)
logical_and = _binary("logical_and", lambda x, y: (x != 0) & (y != 0))
logical_or = _binary("logical_or", lambda x, y: (x != 0) | (y != 0))
logical_xor = _binary("logical_xor", lambda x, y: (x != 0) ^ (y != 0))
logical_not = _unary("logical_not", lambda x: x == 0)
bitwise_and = _binary("bitwise_and", lambda x, y: x & y)
bitwise_or = _binary("bitwise_or", lambda x, y: x | y)
bitwise_xor = _binary("bitwise_xor", lambda x, y: x ^ y)
bitwise_not = _unary("bitwise_not", lambda x: ~x)
isnan = _unary("isnan", s.isnan)
isinf = _unary("isinf", lambda x: abs(x) == math.inf if x.dtype.is_floating_point else x != x)
isfinite = _unary("isfinite", lambda x: abs(x) < math.inf if x.dtype.is_floating_point else x == x)

# Elementary functions

sqrt = _unary("sqrt", s.sqrt)
sqrt.gradients(x=lambda grad, out: grad / (out * 2))

rsqrt = _unary("rsqrt", lambda x: 1 / s.sqrt(x))
rsqrt.gradients(x=lambda grad, out: grad * (whole_power(out, exponent=3) * -0.5))

exp = _unary("exp", s.exp)
exp.gradients(x=lambda grad, out: grad * out)

expm1 = _unary("expm1", s.expm1)
expm1.gradients(x=lambda grad, x: grad * exp(x))

log = _unary("log", s.log)
log.gradients(x=lambda grad, x: grad / x)


@elementwise()
def log2(x: Scalar) -> Scalar:
    """Exact for a power of two, which has no bit of its fraction set."""
    rough = s.log(x) / math.log(2)
    bits = x.view(retape.int64 if x.dtype is retape.float64 else retape.int32)
    fraction = s.literal(int(1 / retape.finfo(x.dtype).eps) - 1, bits.dtype)
    return s.where((bits & fraction) == 0, s.rint(rough), rough)


@elementwise()
def log10(x: Scalar) -> Scalar:
    """Exact for a power of ten, because a result within rounding of a whole number becomes it."""
    rough = s.log(x) / math.log(10)
    whole = s.rint(rough)
    return s.where(abs(rough - whole) <= abs(whole) * retape.finfo(x.dtype).eps, whole, rough)


log2.gradients(x=lambda grad, x: grad / (x * math.log(2)))
log10.gradients(x=lambda grad, x: grad / (x * math.log(10)))

sin, cos = _unary("sin", s.sin), _unary("cos", s.cos)
sin.gradients(x=lambda grad, x: grad * cos(x))
cos.gradients(x=lambda grad, x: grad * -sin(x))

log1p, erf, atan2 = _unary("log1p", s.log1p), _unary("erf", s.erf), _binary("atan2", s.atan2)
tan, sinh, cosh = _unary("tan", s.tan), _unary("sinh", s.sinh), _unary("cosh", s.cosh)
asin, acos, atan = _unary("asin", s.asin), _unary("acos", s.acos), _unary("atan", s.atan)

# Activations

tanh = _unary("tanh", s.tanh)


@elementwise()
def tanh_backward(g: Scalar, y: Scalar) -> Scalar:
    return g * s.fma(-y, y, 1)


@elementwise()
def tanh_double_grad(h: Scalar, g: Scalar, y: Scalar) -> Scalar:
    """It is linear in each input, so it serves every higher derivative too."""
    return h * g * (y * -2)


tanh.gradients(x=lambda grad, out: tanh_backward(grad, out))
tanh_backward.gradients(
    g=lambda grad, y: tanh_backward(grad, y), y=lambda grad, g, y: tanh_double_grad(grad, g, y)
)
tanh_double_grad.gradients(
    h=lambda grad, g, y: tanh_double_grad(grad, g, y),
    g=lambda grad, h, y: tanh_double_grad(grad, h, y),
    y=lambda grad, h, g: tanh_double_grad(h, g, grad),
)

minus_twice = _unary("minus_twice", lambda x: x * -2)
minus_twice.gradients(x=lambda grad: minus_twice(grad))


@tanh_double_grad.rewrite
def _(graph: Any, h: Any, g: Any, y: Any) -> Any:
    """Other calls have the same factors, and a graph can share those."""
    if y.spec.dtype.itemsize < 4:  # in which a factor alone may overflow
        return None
    return graph.call(mul, graph.call(mul, h, g), graph.call(minus_twice, y))


sigmoid = _unary("sigmoid", lambda x: 1 / (1 + s.exp(-x)))


@elementwise()
def sigmoid_backward(g: Scalar, y: Scalar) -> Scalar:
    return g * (y * (1 - y))


sigmoid.gradients(x=lambda grad, out: sigmoid_backward(grad, out))
sigmoid_backward.gradients(
    g=lambda grad, y: sigmoid_backward(grad, y), y=lambda grad, g, y: grad * g * (1 - y * 2)
)

relu = _unary("relu", lambda x: s.where(x < 0, 0, x))


@elementwise()
def relu_backward(g: Scalar, y: Scalar) -> Scalar:
    return s.where(y <= 0, 0, g)


relu.gradients(x=lambda grad, out: relu_backward(grad, out))
relu_backward.gradients(g=lambda grad, y: relu_backward(grad, y), y=_zero)


@elementwise()
def leaky_relu(x: Scalar, *, slope: float) -> Scalar:
    return s.where(x > 0, x, x * slope)


@elementwise()
def leaky_relu_backward(g: Scalar, x: Scalar, *, slope: float) -> Scalar:
    return s.where(x > 0, g, g * slope)


leaky_relu.gradients(x=lambda grad, x, slope: leaky_relu_backward(grad, x, slope=slope))
leaky_relu_backward.gradients(
    g=lambda grad, x, slope: leaky_relu_backward(grad, x, slope=slope), x=_zero
)
