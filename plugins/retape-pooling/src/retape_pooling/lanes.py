"""SIMD vectors for the CPU kernels. Numba cannot vectorise loops as short as a window's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _lane_type(element: Any) -> Any:
    """Integers are positions within a channel, and 32 bits hold those."""
    return types.int32 if isinstance(element, types.Integer) else element


def _emitting(emit: Callable[..., ir.Value]) -> Any:
    """Numba's code generator for `emit(builder, *values)`."""
    return lambda context, builder, signature, values: emit(builder, *values)


def _constant(values: Iterable[int]) -> ir.Value:
    listed = list(values)
    return ir.VectorType(_I32, len(listed))(listed)


def _splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    one = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(one, one, _constant([0] * lanes))


def _as_vectors(builder: ir.IRBuilder, address: ir.Value, lanes: int) -> ir.Value:
    return builder.bitcast(address, ir.VectorType(address.type.pointee, lanes).as_pointer())


@functools.cache
def splatter(lanes: int) -> Any:
    """`splat(value)`, a vector of one value."""

    @intrinsic
    def splat(typing: Any, value: Any) -> Any:
        lane = _lane_type(value)
        return _Vector(lane, lanes)(lane), _emitting(functools.partial(_splat, lanes=lanes))

    return splat


@functools.cache
def counter(lanes: int, step: int) -> Any:
    """`count(first)`, int32 lanes that rise by `step`."""

    def emit(builder: ir.IRBuilder, first: Any) -> ir.Value:
        return builder.add(_splat(builder, first, lanes), _constant(step * i for i in range(lanes)))

    @intrinsic
    def count(typing: Any, first: Any) -> Any:
        return _Vector(types.int32, lanes)(types.int32), _emitting(emit)

    return count


@functools.cache
def loader(lanes: int) -> Any:
    """`load(address)`, of consecutive elements."""

    def emit(builder: ir.IRBuilder, address: Any) -> ir.Value:
        vector = builder.load(_as_vectors(builder, address, lanes), align=1)
        wide = vector.type.element == _I64
        return builder.trunc(vector, ir.VectorType(_I32, lanes)) if wide else vector

    @intrinsic
    def load(typing: Any, address: Any) -> Any:
        return _Vector(_lane_type(address.dtype), lanes)(address), _emitting(emit)

    return load


@functools.cache
def row_loader(lanes: int, step: int) -> Any:
    """`load(row, first, length, outside)`: lane i is `row[first + i * step]`, if the row has it."""
    span = lanes * step

    def emit(builder: ir.IRBuilder, row: Any, first: Any, length: Any, outside: Any) -> ir.Value:
        address, others = builder.gep(row, [first]), _splat(builder, outside, span)
        loaded = cgutils.alloca_once(builder, others.type)
        ends_inside = builder.icmp_signed("<=", builder.add(first, _I32(span)), length)
        all_inside = builder.and_(builder.icmp_signed(">=", first, _I32(0)), ends_inside)
        with builder.if_else(all_inside) as (whole, partial):
            with whole:
                builder.store(builder.load(_as_vectors(builder, address, span), align=1), loaded)
            with partial:
                columns = builder.add(_splat(builder, first, span), _constant(range(span)))
                inside = builder.icmp_unsigned("<", columns, _splat(builder, length, span))
                arguments = address, _I32(1), inside, others
                masked_load = cgutils.get_or_insert_function(
                    builder.module,
                    ir.FunctionType(others.type, [argument.type for argument in arguments]),
                    f"llvm.masked.load.v{span}{outside.type.intrinsic_name}.p0",
                )
                builder.store(builder.call(masked_load, arguments), loaded)
        vector = builder.load(loaded)
        return builder.shuffle_vector(vector, vector, _constant(range(0, span, step)))

    @intrinsic
    def load(typing: Any, row: Any, first: Any, length: Any, outside: Any) -> Any:
        return _Vector(row.dtype, lanes)(row, types.int32, types.int32, row.dtype), _emitting(emit)

    return load


@intrinsic
def store(typing: Any, address: Any, vector: Any) -> Any:
    """Indices widen to the type in memory."""

    def emit(builder: ir.IRBuilder, address: Any, vector: Any) -> None:
        target = _as_vectors(builder, address, vector.type.count)
        if vector.type != target.type.pointee:
            vector = builder.sext(vector, target.type.pointee)
        builder.store(vector, target, align=1)

    return types.void(address, vector), _emitting(emit)


@intrinsic
def store_first(typing: Any, address: Any, vector: Any) -> Any:
    """`store` for the first lane alone."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        lane = builder.extract_element(values[1], _I32(0))
        builder.store(context.cast(builder, lane, vector.dtype, address.dtype), values[0])

    return types.void(address, vector), emit


def _arithmetic(on_floats: str, on_integers: str) -> Any:
    @intrinsic
    def apply(typing: Any, x: Any, y: Any) -> Any:
        name = on_floats if isinstance(x.dtype, types.Float) else on_integers
        return x(x, x), _emitting(lambda builder, a, b: getattr(builder, name)(a, b))

    return apply


add, multiply = _arithmetic("fadd", "add"), _arithmetic("fmul", "mul")
divide = _arithmetic("fdiv", "sdiv")


def _choice(holds: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Any:
    """`choose(x, y, chosen, otherwise)`, lane by lane."""

    def emit(builder: ir.IRBuilder, x: Any, y: Any, *choices: Any) -> ir.Value:
        return builder.select(holds(builder, x, y), *choices)

    @intrinsic
    def choose(typing: Any, x: Any, y: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen(x, x, chosen, chosen), _emitting(emit)

    return choose


if_equal = _choice(lambda builder, x, y: builder.icmp_signed("==", x, y))
if_less = _choice(lambda builder, x, y: builder.icmp_signed("<", x, y))
if_larger_or_nan = _choice(
    lambda builder, x, y: builder.or_(
        builder.fcmp_ordered(">", x, y), builder.fcmp_unordered("!=", x, x)
    )
)
