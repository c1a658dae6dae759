"""Splits complex scalars into their real and imaginary parts, so that no backend meets one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from retape._codegen import scalar as s
from retape._codegen.scalar import Scalar, topological, where
from retape._runtime.buffer import Buffer

_SATURATED = 20  # from where tanh is 1, and before the square of sinh overflows


class _Parts(NamedTuple):
    real: Scalar
    imag: Scalar


def split(stores: Sequence[tuple[Buffer, Scalar]]) -> Sequence[tuple[Buffer, Scalar]]:
    """The same stores, of real scalars alone."""
    nodes = topological(tuple(value for _, value in stores))
    if not any(node.dtype.is_complex for node in nodes):
        return stores
    made: dict[Scalar, Any] = {}
    for node in nodes:
        made[node] = _rebuilt(node, [made[arg] for arg in node._args])
    found: list[tuple[Buffer, Scalar]] = []
    for buffer, value in stores:
        if value.dtype.is_complex:
            found += zip(buffer.parts, [_varying_as(value, x) for x in made[value]])
        else:
            found.append((buffer, made[value]))
    return found


def _varying_as(whole: Scalar, part: Scalar) -> Scalar:
    """A part that is constant must still be stored everywhere."""
    is_alike = part._varies == whole._varies
    return part if is_alike else Scalar("cast", part.dtype, (part,), varies=True)


def _rebuilt(node: Scalar, args: list[Any]) -> Any:
    name, kind = node._op, node.dtype.to_real()

    def alike(*operands: Scalar, detail: Any = node._detail) -> Scalar:
        return Scalar(name, kind, operands, detail, node._varies)

    if not node.dtype.is_complex and _Parts not in map(type, args):
        return alike(*args)
    if name == "input":
        return _Parts(*(alike(detail=part) for part in node._detail.parts))
    if name == "cast" and not node.dtype.is_complex:
        (z,) = args
        return (z.real != 0) | (z.imag != 0) if kind.name == "bool" else z.real.to(kind)
    if name == "cast" and not isinstance(args[0], _Parts):
        return _Parts(args[0].to(kind), Scalar.of(0, kind))
    if name == "where":
        return _Parts(*(alike(args[0], *pair) for pair in zip(*args[1:])))
    if name in _PART_BY_PART or (name == "reduce" and node._detail[1] is s.add):
        return _Parts(*(alike(*operands) for operands in zip(*args)))
    return _RULES[name](*args)


def _add(z: _Parts, w: _Parts) -> _Parts:
    return _Parts(z.real + w.real, z.imag + w.imag)


def _multiply(z: _Parts, w: _Parts) -> _Parts:
    return _Parts(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _divide(z: _Parts, w: _Parts) -> _Parts:
    """Smith's method, which squares nothing."""
    wide = abs(w.real) >= abs(w.imag)
    large, small = where(wide, w.real, w.imag), where(wide, w.imag, w.real)
    ratio = where(large == 0, 0, small / large)
    size = where(large == 0, 0, large + small * ratio)
    real = where(wide, z.real + z.imag * ratio, z.real * ratio + z.imag)
    imag = where(wide, z.imag - z.real * ratio, z.imag * ratio - z.real)
    return _Parts(real / size, imag / size)


def _scaled_modulus(z: _Parts) -> tuple[Scalar, Scalar]:
    """The larger part's size, and the square of the smaller one's share of it."""
    large, small = s.maximum(abs(z.real), abs(z.imag)), s.minimum(abs(z.real), abs(z.imag))
    share = where(large == small, 1, small / large)
    return large, share * share


def _exp(z: _Parts) -> _Parts:
    size = s.exp(z.real)
    return _Parts(size * s.cos(z.imag), where(z.imag == 0, z.imag, size * s.sin(z.imag)))


def _expm1(z: _Parts) -> _Parts:
    half = s.sin(z.imag * 0.5)
    return _Parts(s.expm1(z.real) * s.cos(z.imag) - 2 * half * half, _exp(z).imag)


def _log(z: _Parts) -> _Parts:
    large, square = _scaled_modulus(z)
    return _Parts(s.log(large) + s.log1p(square) * 0.5, s.atan2(z.imag, z.real))


def _log1p(z: _Parts) -> _Parts:
    far = _log(_Parts(z.real + 1, z.imag))
    near = s.log1p(z.real * (z.real + 2) + z.imag * z.imag) * 0.5
    return _Parts(where(abs(z.real) + abs(z.imag) < 0.5, near, far.real), far.imag)


def _sqrt(z: _Parts) -> _Parts:
    large, square = _scaled_modulus(z)
    share = where(abs(z.real) == large, 1, abs(z.real) / large)
    major = s.sqrt(large) * s.sqrt((share + s.sqrt(1 + square)) * 0.5)
    minor = where(major == 0, 0, abs(z.imag) / major * 0.5)
    minor = where(abs(z.imag) == math.inf, math.inf, minor)
    is_right = z.real >= 0
    return _Parts(where(is_right, major, minor), s.copysign(where(is_right, minor, major), z.imag))


def _power(z: _Parts, w: _Parts) -> _Parts:
    general = _exp(_multiply(w, _log(z)))
    is_one = (w.real == 0) & (w.imag == 0)
    is_plain = is_one | ((z.real == 0) & (z.imag == 0) & (w.real > 0))
    return _Parts(
        where(is_plain, is_one.to(z.real.dtype), general.real), where(is_plain, 0, general.imag)
    )


def _sinh(z: _Parts) -> _Parts:
    return _Parts(s.sinh(z.real) * s.cos(z.imag), s.cosh(z.real) * s.sin(z.imag))


def _cosh(z: _Parts) -> _Parts:
    return _Parts(s.cosh(z.real) * s.cos(z.imag), s.sinh(z.real) * s.sin(z.imag))


def _tanh(z: _Parts) -> _Parts:
    x = s.minimum(s.maximum(z.real, -_SATURATED), _SATURATED)
    sinh, cos = s.sinh(x), s.cos(z.imag)
    size, fading = sinh * sinh + cos * cos, s.exp(2 * (abs(x) - abs(z.real)))
    return _Parts(sinh * s.cosh(x) / size, s.sin(z.imag) * cos / size * fading)


def _asinh(x: Scalar) -> Scalar:
    large, square = _scaled_modulus(_Parts(x, Scalar.of(1, x.dtype)))
    size, root = abs(x), large * s.sqrt(1 + square)
    return s.copysign(s.log1p(size + size * (size / (1 + root))), x)


def _roots(z: _Parts) -> tuple[_Parts, _Parts]:
    """Those of `1 - z` and `1 + z`, from which Kahan's formulas get the branch cuts right."""
    return _sqrt(_Parts(1 - z.real, -z.imag)), _sqrt(_Parts(1 + z.real, z.imag))


def _asin(z: _Parts) -> _Parts:
    u, v = _roots(z)
    real = s.atan2(z.real, _multiply(u, v).real)
    return _Parts(real, _asinh(u.real * v.imag - u.imag * v.real))


def _acos(z: _Parts) -> _Parts:
    u, v = _roots(z)
    return _Parts(2 * s.atan2(u.real, v.real), _asinh(v.real * u.imag - v.imag * u.real))


def _atanh(z: _Parts) -> _Parts:
    up, down = _log1p(z), _log1p(_Parts(-z.real, -z.imag))
    return _Parts((up.real - down.real) * 0.5, (up.imag - down.imag) * 0.5)


def _times_i(z: _Parts) -> _Parts:
    return _Parts(-z.imag, z.real)


def _circular(hyperbolic: Callable[[_Parts], _Parts]) -> Callable[[_Parts], _Parts]:
    def function(z: _Parts) -> _Parts:
        result = hyperbolic(_times_i(z))
        return _Parts(result.imag, -result.real)

    return function


_PART_BY_PART = ("add", "sub", "neg", "cast", "same", "detach")
_RULES: dict[str, Callable[..., Any]] = {
    "complex": _Parts,
    "conj": lambda z: _Parts(z.real, -z.imag),
    "eq": lambda z, w: (z.real == w.real) & (z.imag == w.imag),
    "ne": lambda z, w: (z.real != w.real) | (z.imag != w.imag),
    "mul": _multiply,
    "fma": lambda z, w, v: _add(_multiply(z, w), v),
    "div": _divide,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sqrt": _sqrt,
    "pow": _power,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _circular(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _circular(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _circular(_atanh),
}
