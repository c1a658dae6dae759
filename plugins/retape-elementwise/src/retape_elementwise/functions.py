"""PyTorch's elementwise functions, with their in-place forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, overload

import retape
from retape import Tensor, plugin
from retape.plugin import Op, TensorOrNumber, check_tensors, export, in_place, promote
from retape_elementwise import complexes, elementary_ops, gamma_ops, gaussian_ops, ops
from retape_elementwise.ranges import promote_or_refuse, widened

_SMALL_POWERS = range(-4, 9)
_INTEGERS = retape.uint8, retape.int8, retape.int16, retape.int32, retape.int64
_REFUSED = {
    **dict.fromkeys((ops.sub, ops.neg, ops.remainder, ops.floor_divide), (retape.bool,)),
    elementary_ops.fmod: (retape.bool,),
    elementary_ops.frac: (retape.bool, *_INTEGERS),
    **dict.fromkeys(
        (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not),
        (retape.float16, retape.bfloat16, retape.float32, retape.float64),
    ),
}
_PREDICATES = {
    *(ops.eq, ops.ne, ops.lt, ops.le, ops.gt, ops.ge),
    *(ops.logical_and, ops.logical_or, ops.logical_xor),
}
_UNROUNDED = {ops.mul, ops.sub, plugin.add}
_MODULAR = {ops.mul, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor}


class _BoundOp(NamedTuple):
    """An op with its arguments. If they were widened, its result is cast back to `dtype`."""

    op: Op
    operands: Sequence[Tensor | None]
    attributes: Mapping[str, Any] = MappingProxyType({})
    dtype: retape.dtype | None = None


def _run(call: _BoundOp) -> Tensor:
    result: Tensor = call.op(*call.operands, **call.attributes)
    return result if call.dtype in (None, result.dtype) else result.to(call.dtype)


def _write(target: Tensor, call: _BoundOp) -> Tensor:
    in_place(call.op, target, *call.operands, **call.attributes)
    return target


def _named(function: Any, name: str, doc: str, *places: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return export(*places)(function)


def _operands(op: Op, values: Sequence[Any], floating: bool) -> Sequence[Tensor]:
    operands = promote(op.name, *values, floating=floating, unrounded=op in _UNROUNDED)
    if op in _REFUSED and operands[0].dtype in _REFUSED[op]:
        raise RuntimeError(
            f"{op.name}: not supported for {operands[0].dtype.name} tensors; use .to(dtype)"
        )
    return operands


def _unary(op: Op, *aliases: str, floating: bool = False) -> tuple[Any, Any]:
    formula, takes_floats = complexes.FORMULAS.get(op), retape.float32 not in _REFUSED.get(op, ())

    def function(input: Tensor) -> Tensor:
        if takes_floats and isinstance(input, Tensor) and input.is_floating_point():
            return op(input)
        (x,) = _operands(op, (_tensor(op.name, input),), floating)
        return formula(x) if formula and x.dtype.is_complex else op(x)

    def method(input: Tensor) -> Tensor:
        if formula and op is not ops.absolute and _tensor(op.name, input).is_complex():
            return input.copy_(formula(input.clone()))
        return _write(input, _BoundOp(op, _operands(op, (_tensor(op.name, input),), floating)))

    homes = ["Tensor"] if op in (ops.bitwise_not, ops.logical_not) else ["Tensor", "retape"]
    return (
        _named(function, op.name, f"`{op.name}` of each element.", "retape", "Tensor", *aliases),
        _named(method, f"{op.name}_", f"`{op.name}`, in place.", *homes),
    )


def _pairwise(op: Op, values: Sequence[Any], operands: Sequence[Tensor]) -> _BoundOp:
    dtype = None if op in _PREDICATES else operands[0].dtype
    return _BoundOp(op, widened(op.name, values, operands), dtype=dtype)


def _binary(op: Op, *, floating: bool = False) -> tuple[Any, Any]:
    def function(input: TensorOrNumber, other: TensorOrNumber) -> Tensor:
        operands = _operands(op, (input, other), floating)
        return op(*operands) if op in _MODULAR else _run(_pairwise(op, (input, other), operands))

    def method(self: Tensor, other: TensorOrNumber) -> Tensor:
        operands = _operands(op, (self, other), floating)
        call = _BoundOp(op, operands) if op in _MODULAR else _pairwise(op, (self, other), operands)
        return _write(self, call)

    return (
        _named(function, op.name, f"`{op.name}` of each pair of elements.", "retape", "Tensor"),
        _named(method, f"{op.name}_", f"`{op.name}`, in place.", "Tensor"),
    )


def _tensor(name: str, x: Tensor) -> Tensor:
    check_tensors(name, x)
    return x


abs, abs_ = _unary(ops.absolute, "Tensor.__abs__")
neg, neg_ = _unary(ops.neg, "Tensor.__neg__")
bitwise_not, bitwise_not_ = _unary(ops.bitwise_not, "Tensor.__invert__")
logical_not, logical_not_ = _unary(ops.logical_not)
sign, sign_ = _unary(ops.sign)
floor, floor_ = _unary(ops.floor)
ceil, ceil_ = _unary(ops.ceil)
trunc, trunc_ = _unary(ops.trunc)
relu, relu_ = _unary(ops.relu)
isnan, isinf, isfinite = (_unary(op)[0] for op in (ops.isnan, ops.isinf, ops.isfinite))
reciprocal, reciprocal_ = _unary(ops.reciprocal, floating=True)
sqrt, sqrt_ = _unary(ops.sqrt, floating=True)
rsqrt, rsqrt_ = _unary(ops.rsqrt, floating=True)
exp, exp_ = _unary(ops.exp, floating=True)
expm1, expm1_ = _unary(ops.expm1, floating=True)
log, log_ = _unary(ops.log, floating=True)
log2, log2_ = _unary(ops.log2, floating=True)
log10, log10_ = _unary(ops.log10, floating=True)
log1p, log1p_ = _unary(ops.log1p, floating=True)
erf, erf_ = _unary(ops.erf, floating=True)
sin, sin_ = _unary(ops.sin, floating=True)
cos, cos_ = _unary(ops.cos, floating=True)
tan, tan_ = _unary(ops.tan, floating=True)
asin, asin_ = _unary(ops.asin, floating=True)
acos, acos_ = _unary(ops.acos, floating=True)
atan, atan_ = _unary(ops.atan, floating=True)
sinh, sinh_ = _unary(ops.sinh, floating=True)
cosh, cosh_ = _unary(ops.cosh, floating=True)
tanh, tanh_ = _unary(ops.tanh, "F", floating=True)
sigmoid, sigmoid_ = _unary(ops.sigmoid, "F", floating=True)
asinh, asinh_ = _unary(elementary_ops.asinh, "retape.arcsinh", "Tensor.arcsinh", floating=True)
acosh, acosh_ = _unary(elementary_ops.acosh, "retape.arccosh", "Tensor.arccosh", floating=True)
atanh, atanh_ = _unary(elementary_ops.atanh, "retape.arctanh", "Tensor.arctanh", floating=True)
exp2, exp2_ = _unary(elementary_ops.exp2, floating=True)
frac, frac_ = _unary(elementary_ops.frac)
erfc, erfc_ = _unary(gaussian_ops.erfc, floating=True)
erfinv, erfinv_ = _unary(gaussian_ops.erfinv, floating=True)
lgamma, lgamma_ = _unary(gamma_ops.lgamma, floating=True)
digamma, digamma_ = _unary(gamma_ops.digamma, floating=True)

mul, mul_ = _binary(ops.mul)
remainder, remainder_ = _binary(ops.remainder)
floor_divide, floor_divide_ = _binary(ops.floor_divide)
atan2, atan2_ = _binary(ops.atan2, floating=True)
fmod, fmod_ = _binary(elementary_ops.fmod)
copysign, copysign_ = _binary(elementary_ops.copysign, floating=True)
hypot, hypot_ = _binary(elementary_ops.hypot, floating=True)
nextafter, nextafter_ = _binary(elementary_ops.nextafter)
xlogy, xlogy_ = _binary(elementary_ops.xlogy, floating=True)
export("retape")(xlogy_)
logaddexp = _binary(elementary_ops.logaddexp, floating=True)[0]
maximum, minimum = (_binary(op)[0] for op in (ops.maximum, ops.minimum))
eq, eq_ = _binary(ops.eq)
ne, ne_ = _binary(ops.ne)
lt, lt_ = _binary(ops.lt)
le, le_ = _binary(ops.le)
gt, gt_ = _binary(ops.gt)
ge, ge_ = _binary(ops.ge)
logical_and, logical_and_ = _binary(ops.logical_and)
logical_or, logical_or_ = _binary(ops.logical_or)
logical_xor, logical_xor_ = _binary(ops.logical_xor)
bitwise_and, bitwise_and_ = _binary(ops.bitwise_and)
bitwise_or, bitwise_or_ = _binary(ops.bitwise_or)
bitwise_xor, bitwise_xor_ = _binary(ops.bitwise_xor)


def _scaled_sum(op: Op, x: Any, y: Any, alpha: Any) -> _BoundOp:
    operands = _operands(op, (x, y), False)
    if not isinstance(alpha, Tensor) and plugin.number(op.name, alpha) == 1:
        return _BoundOp(op, operands)
    if operands[0].dtype is retape.bool and isinstance(alpha, int):
        alpha = bool(alpha)  # alpha does not widen the result
    factor = -alpha if op is ops.sub else alpha
    if operands[0].is_floating_point():
        scaled = promote(op.name, x, y, factor, unrounded=True)
    else:
        scaled = promote_or_refuse(op.name, *operands, factor)
    if scaled[0].is_complex() and not operands[0].is_complex():
        raise RuntimeError(f"{op.name}: alpha={alpha} must be real, unless an operand is complex")
    if not operands[0].is_floating_point() and scaled[0].is_floating_point():
        raise RuntimeError(f"{op.name}: alpha={alpha} must be an integer for integer tensors")
    return _BoundOp(ops.multiply_add, scaled)


@export("retape", "Tensor")
def add(input: TensorOrNumber, other: TensorOrNumber, *, alpha: TensorOrNumber = 1) -> Tensor:
    """`input + alpha * other`"""
    return _run(_scaled_sum(plugin.add, input, other, alpha))


@export("Tensor")
def add_(self: Tensor, other: TensorOrNumber, *, alpha: TensorOrNumber = 1) -> Tensor:
    """`add`, in place."""
    return _write(self, _scaled_sum(plugin.add, self, other, alpha))


@export("retape", "Tensor")
def sub(input: TensorOrNumber, other: TensorOrNumber, *, alpha: TensorOrNumber = 1) -> Tensor:
    """`input - alpha * other`"""
    return _run(_scaled_sum(ops.sub, input, other, alpha))


@export("Tensor")
def sub_(self: Tensor, other: TensorOrNumber, *, alpha: TensorOrNumber = 1) -> Tensor:
    """`sub`, in place."""
    return _write(self, _scaled_sum(ops.sub, self, other, alpha))


def _division(x: Any, y: Any, rounding_mode: str | None) -> _BoundOp:
    modes = {None: ops.div, "trunc": ops.trunc_divide, "floor": ops.floor_divide}
    if rounding_mode not in modes:
        raise RuntimeError(f"div: rounding_mode={rounding_mode!r} is not one of {list(modes)}")
    if rounding_mode is None:
        return _BoundOp(ops.div, promote("div", x, y, floating=True, unrounded=True))
    return _pairwise(modes[rounding_mode], (x, y), promote("div", x, y))


@export("retape", "Tensor")
def div(
    input: TensorOrNumber, other: TensorOrNumber, *, rounding_mode: str | None = None
) -> Tensor:
    """`input / other`, exactly or rounded by "trunc" or "floor"."""
    return _run(_division(input, other, rounding_mode))


@export("Tensor")
def div_(self: Tensor, other: TensorOrNumber, *, rounding_mode: str | None = None) -> Tensor:
    """`div`, in place."""
    return _write(self, _division(self, other, rounding_mode))


def _power(x: Any, exponent: Any) -> _BoundOp:
    base, power = promote_or_refuse("pow", x, exponent)
    if isinstance(exponent, int | float):
        if exponent < 0 and not (base.is_floating_point() or base.is_complex()):
            raise RuntimeError(
                f"pow: integers cannot take the power {exponent}; use .float() first"
            )
        if special := {2: ops.square, 0.5: ops.sqrt, -0.5: ops.rsqrt}.get(exponent):
            return _BoundOp(special, [base])
        if exponent in _SMALL_POWERS:
            return _BoundOp(ops.whole_power, [base], {"exponent": int(exponent)})
    return _pairwise(ops.pow, (x, exponent), [base, power])


@export("retape", "Tensor")
def pow(input: TensorOrNumber, exponent: TensorOrNumber) -> Tensor:
    """`input ** exponent`"""
    return _run(_power(input, exponent))


@export("Tensor")
def pow_(self: Tensor, exponent: TensorOrNumber) -> Tensor:
    """`pow`, in place."""
    return _write(self, _power(self, exponent))


@export("retape", "Tensor")
def square(input: Tensor) -> Tensor:
    """`input ** 2`"""
    return ops.square(promote("square", _tensor("square", input), 2)[0])


@export("retape", "Tensor")
def square_(input: Tensor) -> Tensor:
    """`square`, in place."""
    return pow_(_tensor("square_", input), 2)


@export("retape", "Tensor")
def lerp(input: Tensor, end: Tensor, weight: TensorOrNumber) -> Tensor:
    """`input + weight * (end - input)`"""
    start, end, share = promote("lerp", input, end, weight, floating=True, unrounded=True)
    return start + share * (end - start) if start.is_complex() else ops.lerp(start, end, share)


@export("Tensor")
def lerp_(self: Tensor, end: Tensor, weight: TensorOrNumber) -> Tensor:
    """`lerp`, in place."""
    operands = promote("lerp", self, end, weight, floating=True, unrounded=True)
    return _write(self, _BoundOp(ops.lerp, operands))


def _scaled_term(op: Op, x: Tensor, y: Tensor, z: Tensor, value: TensorOrNumber) -> _BoundOp:
    operands = promote(op.name, *(_tensor(op.name, operand) for operand in (x, y, z)))
    if op is ops.addcdiv and not any(t.is_floating_point() or t.is_complex() for t in (y, z)):
        raise RuntimeError("addcdiv: cannot divide two integer tensors; convert one with .float()")
    like = plugin.spec_of(operands[0]).like((), dtype=plugin.compute_dtype(operands[0].dtype))
    if isinstance(value, Tensor):
        return _BoundOp(op, [*operands, value.reshape(()).to(like.device, like.dtype)])
    factor = plugin.number(op.name, value, stored_as=like.dtype)
    return _BoundOp(op, [*operands, plugin.filled(like, factor)])


@export("retape", "Tensor")
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: TensorOrNumber = 1
) -> Tensor:
    """`input + value * tensor1 * tensor2`"""
    return _run(_scaled_term(ops.addcmul, input, tensor1, tensor2, value))


@export("Tensor")
def addcmul_(
    self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: TensorOrNumber = 1
) -> Tensor:
    """`addcmul`, in place."""
    return _write(self, _scaled_term(ops.addcmul, self, tensor1, tensor2, value))


@export("retape", "Tensor")
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: TensorOrNumber = 1
) -> Tensor:
    """`input + value * tensor1 / tensor2`"""
    return _run(_scaled_term(ops.addcdiv, input, tensor1, tensor2, value))


@export("Tensor")
def addcdiv_(
    self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: TensorOrNumber = 1
) -> Tensor:
    """`addcdiv`, in place."""
    return _write(self, _scaled_term(ops.addcdiv, self, tensor1, tensor2, value))


def _rounding(x: Tensor, decimals: int) -> _BoundOp:
    if not plugin.integer("round", decimals):
        return _BoundOp(ops.round, [_tensor("round", x)])
    plugin.check_floating("round", x)
    if not -(most := 308 if x.dtype is retape.float64 else 38) <= int(decimals) <= most:
        raise RuntimeError(
            f"round: {x.dtype.name} takes -{most} to {most} decimals, not {decimals}"
        )
    return _BoundOp(ops.round_decimals, [x], {"decimals": int(decimals)})


@export("retape", "Tensor")
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many `decimals`; a tie goes to the even one."""
    return _run(_rounding(input, decimals))


@export("retape", "Tensor")
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    """`round`, in place."""
    return _write(input, _rounding(input, decimals))


def _replacing(
    x: Tensor, nan: float | None, posinf: float | None, neginf: float | None
) -> _BoundOp:
    given = {"nan": 0 if nan is None else nan, "posinf": posinf, "neginf": neginf}
    numbers = {k: v if v is None else plugin.number("nan_to_num", v) for k, v in given.items()}
    return _BoundOp(ops.nan_to_num, promote("nan_to_num", _tensor("nan_to_num", x)), numbers)


@export("retape", "Tensor")
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Numbers in place of NaN and the infinities, by default 0 and the largest finite ones."""
    return _run(_replacing(input, nan, posinf, neginf))


@export("retape", "Tensor")
def nan_to_num_(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`nan_to_num`, in place."""
    return _write(input, _replacing(input, nan, posinf, neginf))


def _clamping(x: Tensor, low: Any, high: Any) -> _BoundOp:
    if low is None and high is None:
        raise RuntimeError("clamp: at least one of 'min' or 'max' must not be None")
    values = [value for value in (x, low, high) if value is not None]
    promoted = promote_or_refuse("clamp", *values)
    given = iter(widened("clamp", values, promoted))
    operands = [None if value is None else next(given) for value in (x, low, high)]
    return _BoundOp(ops.clamp, operands, dtype=promoted[0].dtype)


@export("retape", "Tensor", "retape.clip", "Tensor.clip")
def clamp(
    input: Tensor, min: TensorOrNumber | None = None, max: TensorOrNumber | None = None
) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
    return _run(_clamping(input, min, max))


@export("retape", "Tensor", "retape.clip_", "Tensor.clip_")
def clamp_(
    input: Tensor, min: TensorOrNumber | None = None, max: TensorOrNumber | None = None
) -> Tensor:
    """`clamp`, in place."""
    return _write(input, _clamping(input, min, max))


@export("retape", "Tensor")
def clamp_min(input: Tensor, min: TensorOrNumber) -> Tensor:
    """`clamp` with only a `min`."""
    return clamp(input, min=min)


@export("retape", "Tensor")
def clamp_min_(input: Tensor, min: TensorOrNumber) -> Tensor:
    """`clamp` with only a `min`, in place."""
    return clamp_(input, min=min)


@export("retape", "Tensor")
def clamp_max(input: Tensor, max: TensorOrNumber) -> Tensor:
    """`clamp` with only a `max`."""
    return clamp(input, max=max)


@export("retape", "Tensor")
def clamp_max_(input: Tensor, max: TensorOrNumber) -> Tensor:
    """`clamp` with only a `max`, in place."""
    return clamp_(input, max=max)


def _choice(name: str, condition: Tensor, x: Any, y: Any) -> _BoundOp:
    if _tensor(name, condition).dtype is not retape.bool:
        raise RuntimeError(f"{name}: expected a bool mask, got {condition.dtype.name}; use .bool()")
    branches = promote_or_refuse(name, x, y)
    if branches[0].ndim == 0 and branches[0].device.type == "cpu":
        branches = [branch.to(condition.device) for branch in branches]
    return _BoundOp(ops.where, [condition, *branches])


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: TensorOrNumber, other: TensorOrNumber) -> Tensor: ...
@export("retape")
def where(
    condition: Tensor, input: TensorOrNumber | None = None, other: TensorOrNumber | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` holds, and `other` elsewhere. Alone, it is `nonzero` as a tuple."""
    if input is None and other is None:
        return _tensor("where", condition).nonzero(as_tuple=True)
    return _run(_choice("where", condition, input, other))


@export("Tensor.where")
def _where_method(self: Tensor, condition: Tensor, other: TensorOrNumber) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


def _filling(x: Tensor, mask: Tensor, value: TensorOrNumber) -> _BoundOp:
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(
                f"masked_fill: the value must be 0-d, got shape {list(value.shape)}; use where"
            )
        return _choice("masked_fill", mask, value.to(x.dtype), x)
    filling = plugin.number("masked_fill", value, stored_as=x.dtype)
    single = plugin.filled(plugin.spec_of(x).like(()), filling)
    return _choice("masked_fill", mask, single, x)


@export("retape", "Tensor")
def masked_fill(input: Tensor, mask: Tensor, value: TensorOrNumber) -> Tensor:
    """`input`, with `value` where `mask` holds."""
    return _run(_filling(input, mask, value))


@export("Tensor")
def masked_fill_(self: Tensor, mask: Tensor, value: TensorOrNumber) -> Tensor:
    """`masked_fill`, in place."""
    return _write(self, _filling(self, mask, value))
