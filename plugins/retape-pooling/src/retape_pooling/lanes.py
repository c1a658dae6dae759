"""`Simd`'s vectors as values in kernels. Numba cannot vectorise loops as short as a window's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from retape.plugin.cpu import Simd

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


def _emitting(emit: Callable[..., ir.Value], lanes: int) -> Any:
    """Numba's code generator for `emit(simd, *values)`."""
    return lambda context, builder, signature, values: emit(Simd(builder, lanes), *values)


@functools.cache
def splatter(lanes: int) -> Any:
    """`splat(value)`, a vector of one value."""

    @intrinsic
    def splat(typing: Any, value: Any) -> Any:
        lane = _lane_type(value)
        return _Vector(lane, lanes)(lane), _emitting(Simd.splat, lanes)

    return splat


@functools.cache
def counter(lanes: int, step: int) -> Any:
    """`count(first)`, int32 lanes that rise by `step`."""

    def emit(simd: Simd, first: Any) -> ir.Value:
        return simd.add(simd.splat(first), simd.iota(step))

    @intrinsic
    def count(typing: Any, first: Any) -> Any:
        return _Vector(types.int32, lanes)(types.int32), _emitting(emit, lanes)

    return count


@functools.cache
def loader(lanes: int) -> Any:
    """`load(address)`, of consecutive elements."""

    def emit(simd: Simd, address: Any) -> ir.Value:
        vector = simd.load(address)
        wide = vector.type.element == _I64
        return simd.builder.trunc(vector, simd.type(_I32)) if wide else vector

    @intrinsic
    def load(typing: Any, address: Any) -> Any:
        return _Vector(_lane_type(address.dtype), lanes)(address), _emitting(emit, lanes)

    return load


@functools.cache
def row_loader(lanes: int, step: int) -> Any:
    """`load(row, first, length, outside)`: lane i is `row[first + i * step]`, if the row has it."""
    span = lanes * step

    def emit(simd: Simd, row: Any, first: Any, length: Any, outside: Any) -> ir.Value:
        builder, address, others = simd.builder, simd.at(row, first), simd.splat(outside)
        loaded = cgutils.alloca_once(builder, others.type)
        ends_inside = builder.icmp_signed("<=", builder.add(first, _I32(span)), length)
        all_inside = builder.and_(builder.icmp_signed(">=", first, _I32(0)), ends_inside)
        with builder.if_else(all_inside) as (whole, partial):
            with whole:
                builder.store(simd.load(address), loaded)
            with partial:
                columns = simd.add(simd.splat(first), simd.iota())
                inside = builder.icmp_unsigned("<", columns, simd.splat(length))
                builder.store(simd.load(address, inside, others), loaded)
        vector = builder.load(loaded)
        return simd.shuffle(vector, vector, range(0, span, step))

    @intrinsic
    def load(typing: Any, row: Any, first: Any, length: Any, outside: Any) -> Any:
        signature = _Vector(row.dtype, lanes)(row, types.int32, types.int32, row.dtype)
        return signature, _emitting(emit, span)

    return load


@intrinsic
def store(typing: Any, address: Any, vector: Any) -> Any:
    """Indices widen to the type in memory."""

    def emit(simd: Simd, address: Any, vector: Any) -> None:
        stored = simd.type(address.type.pointee)
        simd.store(vector if vector.type == stored else simd.builder.sext(vector, stored), address)

    return types.void(address, vector), _emitting(emit, vector.lanes)


@intrinsic
def store_first(typing: Any, address: Any, vector: Any) -> Any:
    """`store` for the first lane alone."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        lane = builder.extract_element(values[1], _I32(0))
        builder.store(context.cast(builder, lane, vector.dtype, address.dtype), values[0])

    return types.void(address, vector), emit


def _arithmetic(emit: Callable[[Simd, ir.Value, ir.Value], ir.Value]) -> Any:
    @intrinsic
    def apply(typing: Any, x: Any, y: Any) -> Any:
        return x(x, x), _emitting(emit, x.lanes)

    return apply


add, multiply, divide = map(_arithmetic, (Simd.add, Simd.multiply, Simd.divide))


def _choice(holds: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> Any:
    """`choose(x, y, chosen, otherwise)`, lane by lane."""

    def emit(simd: Simd, x: Any, y: Any, *choices: Any) -> ir.Value:
        return simd.builder.select(holds(simd.builder, x, y), *choices)

    @intrinsic
    def choose(typing: Any, x: Any, y: Any, chosen: Any, otherwise: Any) -> Any:
        return chosen(x, x, chosen, chosen), _emitting(emit, x.lanes)

    return choose


if_equal = _choice(lambda builder, x, y: builder.icmp_signed("==", x, y))
if_less = _choice(lambda builder, x, y: builder.icmp_signed("<", x, y))
if_larger_or_nan = _choice(
    lambda builder, x, y: builder.or_(
        builder.fcmp_ordered(">", x, y), builder.fcmp_unordered("!=", x, x)
    )
)
