"""Symbolic scalars.

A scalar function is ordinary Python that is called once with these, which yields its expression.
So one function serves every device, composes with others by a plain call, and keeps its dtype:
a Python number takes the dtype of the scalar that it meets. Choices are made with `where`.

Every operation is rounded as it is written, so a value has the same bits in whichever kernel it is
computed. A product and a sum become one instruction only through `fma`. Half precision is computed
in float32 and then rounded, and may meet float32 operands, which count as its numbers do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from retape._runtime import dtypes
from retape._runtime.dtypes import Number, dtype
from retape._runtime.faults import fault_code

_COMPARISONS = ("lt", "le", "eq", "ne")
_ONLY_REAL = {
    *("lt", "le", "and", "or", "xor", "shl", "shr", "floor", "ceil", "trunc", "rint"),
    *("erf", "atan2", "fmod", "copysign"),
}
# Other numbers are run-time arguments, so that a new value never needs a new kernel.
_COMPILED_IN = (0, 1, -1, 2, 0.5, math.inf, -math.inf)


def _operator(name: str, *, swapped: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    return lambda x, y: apply(name, y, x) if swapped else apply(name, x, y)


class Scalar:
    """One element, as a node of an expression. `_varies` tells if it does along reduced axes."""

    __slots__ = ("_args", "_detail", "_op", "_varies", "dtype")

    def __init__(
        self,
        op: str,
        dtype: dtype,
        args: tuple[Scalar, ...] = (),
        detail: Any = None,
        varies: bool | None = None,
    ) -> None:
        self._op, self.dtype, self._args, self._detail = op, dtype, args, detail
        self._varies: bool = any(arg._varies for arg in args) if varies is None else varies

    @staticmethod
    def of(value: Operand, dtype: dtype) -> Scalar:
        """A number as a scalar of `dtype`."""
        if isinstance(value, Scalar):
            return value
        if isinstance(value, Count):
            return value.total.to(dtype)
        if dtype.is_complex:
            return complex(*(Scalar.of(x, dtype.to_real()) for x in (value.real, value.imag)))
        if dtype in dtypes.HALF_PRECISION:
            return Scalar.of(value, dtypes.float32).to(dtype)
        if dtype is dtypes.bool:
            value = value != 0
        value = float(value) if dtype.is_floating_point else int(value)
        return Scalar("literal" if value in _COMPILED_IN else "number", dtype, detail=value)

    def to(self, dtype: dtype) -> Scalar:
        if dtype is self.dtype:
            return self
        is_widened = self._op == "cast" and self.dtype is dtypes.compute_dtype(dtype)
        if is_widened and self._args[0].dtype is dtype:
            return self._args[0]
        return Scalar("cast", dtype, (self,))

    def view(self, dtype: dtype) -> Scalar:
        """The same bits as another dtype of the same size."""
        return Scalar("bitcast", dtype, (self,))

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    # On integers `/` rounds toward zero, and gives 0 for a zero divisor.
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __invert__(self) -> Scalar:
        return self ^ (1 if self.dtype is dtypes.bool else -1)

    def __abs__(self) -> Scalar:
        return apply("fabs", self) if self.dtype.is_floating_point else where(self < 0, -self, self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a scalar function cannot branch on a value; use where(condition, a, b)")


class Count:
    """An integer that only the kernel knows. Like a number, it takes the dtype of what it meets."""

    def __init__(self, total: Scalar) -> None:
        self.total = total

    def __bool__(self, *other: object) -> NoReturn:
        raise TypeError("a scalar function cannot branch on a size that changes")

    __eq__ = __bool__


Operand = Scalar | Number | Count


def widened(x: Scalar) -> Scalar:
    """`x`, in float32 if it has half precision."""
    return x.to(dtypes.compute_dtype(x.dtype))


def _alike(name: str, operands: tuple[Operand, ...]) -> tuple[tuple[Scalar, ...], dtype]:
    """The operands as scalars of the dtype to compute in, and the dtype to round the result to."""
    found = {x.dtype for x in operands if isinstance(x, Scalar)}
    if not found.isdisjoint(dtypes.HALF_PRECISION):
        found.discard(dtypes.float32)
    if len(found) != 1:
        names = sorted(d.name for d in found)
        raise TypeError(f"{name}: needs scalars of one dtype, got {names}; cast with .to(dtype)")
    common = found.pop()
    if common.is_complex and name in _ONLY_REAL:
        raise NotImplementedError(f"{name}: not supported for {common.name}; use its parts")
    return tuple(widened(Scalar.of(x, dtypes.compute_dtype(common))) for x in operands), common


def apply(name: str, *operands: Operand) -> Scalar:
    args, common = _alike(name, operands)
    if name in _COMPARISONS:
        return Scalar(name, dtypes.bool, args)
    return Scalar(name, args[0].dtype, args).to(common)


def where(condition: Scalar, chosen: Operand, otherwise: Operand) -> Scalar:
    """`chosen` where `condition` holds; at least one of the two is a Scalar."""
    branches, common = _alike("where", (chosen, otherwise))
    return Scalar("where", common, (condition.to(dtypes.bool), *(x.to(common) for x in branches)))


def complex(real: Scalar, imag: Scalar) -> Scalar:
    """A complex scalar from its parts. It has no automatic derivative."""
    return Scalar("complex", real.dtype.to_complex(), _alike("complex", (real, imag))[0])


def literal(value: Number, dtype: dtype) -> Scalar:
    """A number that never changes, such as a bit mask, and so is worth compiling in."""
    return Scalar("literal", dtype, detail=value)


def isnan(x: Scalar) -> Scalar:
    return x != x


def maximum(x: Scalar, y: Operand) -> Scalar:
    """The larger one, or NaN if either is."""
    return where((x > y) | isnan(x), x, y)


def minimum(x: Scalar, y: Operand) -> Scalar:
    """The smaller one, or NaN if either is."""
    return where((x < y) | isnan(x), x, y)


def detach(x: Scalar) -> Scalar:
    """`x`, treated as a constant when the function is differentiated."""
    return Scalar("detach", x.dtype, (x,))


def checked(
    x: Scalar, ok: Scalar, *, error: type[Exception], message: str, limit: Operand = 0
) -> Scalar:
    """The integer `x`, reporting `error` unless `ok`. `message` may use {value} and {limit}."""
    words = (fault_code(error, message), x, limit)
    report = (Scalar.of(word, dtypes.int64).to(dtypes.int64) for word in words)
    return Scalar("check", x.dtype, (x, ok, *report))


def _library(name: str) -> Callable[..., Scalar]:
    def function(*operands: Operand) -> Scalar:
        result = apply(name, *operands)
        if not result.dtype._differentiable:
            raise TypeError(f"{name}: needs floating-point scalars, got {result.dtype.name}")
        return result

    function.__name__ = name
    return function


# Named as in C's math library, which every device has a version of.
sqrt, floor, ceil, trunc, rint = map(_library, ("sqrt", "floor", "ceil", "trunc", "rint"))
exp, expm1, log, log1p, erf = map(_library, ("exp", "expm1", "log", "log1p", "erf"))
sin, cos, tan, sinh, cosh, tanh = map(_library, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
asin, acos, atan, atan2 = map(_library, ("asin", "acos", "atan", "atan2"))
pow, fmod, copysign, fma = map(_library, ("pow", "fmod", "copysign", "fma"))


def add(x: Scalar, y: Scalar) -> Scalar:
    return x + y


def _multiply(x: Scalar, y: Scalar) -> Scalar:
    return x * y


def _limits(d: dtype) -> tuple[Number, Number]:
    if d.is_floating_point:
        return -math.inf, math.inf
    bits = 1 if d is dtypes.bool else 8 * d.itemsize
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if d.is_signed else (0, 2**bits - 1)


class Over:
    """The axes that a reducing scalar function runs along.

    `size` is how many elements they hold, and `position` numbers those in row-major order.
    """

    def __init__(self, size: int, position: Scalar, first_of: Callable[[Scalar], Scalar]) -> None:
        self.size, self.position, self._first_of = size, position, first_of
        self._deviations: dict[Scalar, tuple[Scalar, Scalar]] = {}

    def first(self, x: Scalar) -> Scalar:
        """`x` at position 0, or 0 if there is none. It takes no sweep, and counts as a constant."""
        if not self.size:
            return Scalar.of(0, x.dtype)
        made: dict[Scalar, Scalar] = {}
        for node in topological((x,), {n for n in topological((x,)) if not n._varies}):
            if not node._varies:
                made[node] = node
            elif node._op == "input":
                made[node] = self._first_of(node)
            else:
                args = tuple(made[arg] for arg in node._args)
                made[node] = Scalar(node._op, node.dtype, args, node._detail)
        return detach(made[x])

    def deviations(self, x: Scalar) -> tuple[Scalar, Scalar]:
        """The sums of `x - first(x)` and of its square, in float64.

        On a GPU, the product or convolution that makes `x` may have taken them already.
        """
        if x not in self._deviations:
            gap = x.to(dtypes.float64) - self.first(x).to(dtypes.float64)
            self._deviations[x] = self.sum(gap), self.sum(gap * gap)
        return self._deviations[x]

    def reduce(
        self, x: Scalar, *, start: Number, combine: Callable[[Scalar, Scalar], Scalar]
    ) -> Scalar:
        """`combine` is associative and commutative, and `start` is its identity."""
        terms = widened(x)
        return Scalar("reduce", terms.dtype, (terms,), (start, combine), varies=False).to(x.dtype)

    def sum(self, x: Scalar) -> Scalar:
        return self.reduce(x, start=0, combine=add)

    def mean(self, x: Scalar) -> Scalar:
        return (self.sum(widened(x)) / self.size).to(x.dtype)

    def prod(self, x: Scalar) -> Scalar:
        return self.reduce(x, start=1, combine=_multiply)

    def max(self, x: Scalar) -> Scalar:
        return self.reduce(x, start=_limits(x.dtype)[0], combine=maximum)

    def min(self, x: Scalar) -> Scalar:
        return self.reduce(x, start=_limits(x.dtype)[1], combine=minimum)


def topological(roots: tuple[Scalar, ...], leaves: Any = ()) -> list[Scalar]:
    """Every node that `roots` need, arguments first, without looking behind `leaves`."""
    done: dict[Scalar, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, ready = pending.pop()
        if ready or node in leaves:
            done[node] = None
        elif node not in done:
            pending.append((node, True))
            pending += [(arg, False) for arg in reversed(node._args)]
    return list(done)


def substitute(roots: tuple[Scalar, ...], changes: dict[Scalar, Scalar], kept: Any) -> list[Scalar]:
    """`roots` with some nodes replaced, and those in `kept` left as they are."""
    made = dict(changes)
    for node in topological(roots, {*changes, *kept}):
        if node not in made:
            args = tuple(made.get(arg, arg) for arg in node._args)
            copy = Scalar(node._op, node.dtype, args, node._detail, node._varies)
            made[node] = node if node in kept else copy
    return [made[root] for root in roots]


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)
