"""SIMD vectors for the CPU kernels. Numba cannot vectorise loops as short as a window's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from retape.plugin.cpu import VECTOR_BYTES

LANES = VECTOR_BYTES // 4
_I32 = ir.IntType(32)
_SPOT = types.UniTuple(types.int64, 3)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


_Emit = Callable[..., ir.Value]


def _emitting(emit: _Emit) -> Any:
    """Numba's code generator for `emit(builder, *values)`."""
    return lambda context, builder, signature, values: emit(builder, *values)


def _constant(values: Any) -> ir.Value:
    listed = list(values)
    return ir.VectorType(_I32, len(listed))(listed)


def _splat(builder: ir.IRBuilder, value: ir.Value, width: int = LANES) -> ir.Value:
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, _I32(0))
    return builder.shuffle_vector(one, one, _constant([0] * width))


def _call(builder: ir.IRBuilder, name: str, vector: ir.Type, result: ir.Type, *args: Any) -> Any:
    name = f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _located(builder: ir.IRBuilder, memory: Any, spot: Any, width: int) -> tuple[Any, Any]:
    """The address of a spot, and which of `width` elements from there lie inside its row."""
    row, first, length = cgutils.unpack_tuple(builder, spot)
    firsts, lengths = (_splat(builder, builder.trunc(n, _I32), width) for n in (first, length))
    inside = builder.icmp_unsigned("<", builder.add(firsts, _constant(range(width))), lengths)
    return builder.gep(memory, [builder.add(row, first)]), inside


def loader(step: int) -> Any:
    """`load(memory, (row, first, length), outside)`, for lanes that are `step` elements apart.

    Lane i is `memory[row + first + i * step]` if that is in the row, and otherwise `outside`.
    Indices of either width arrive as int32.
    """

    def emit(builder: ir.IRBuilder, memory: Any, spot: Any, outside: Any) -> ir.Value:
        address, inside = _located(builder, memory, spot, LANES * step)
        others = _splat(builder, outside, LANES * step)
        loaded = _call(builder, "load", others.type, others.type, address, _I32(1), inside, others)
        lanes = builder.shuffle_vector(loaded, loaded, _constant(range(0, LANES * step, step)))
        narrows = outside.type == ir.IntType(64)
        return builder.trunc(lanes, ir.VectorType(_I32, LANES)) if narrows else lanes

    @intrinsic
    def load(typing: Any, memory: Any, spot: Any, outside: Any) -> Any:
        lane = types.int32 if memory.dtype == types.int64 else memory.dtype
        return _Vector(lane)(memory, _SPOT, memory.dtype), _emitting(emit)

    return load


def storer(step: int) -> Any:
    """`store(memory, (row, first, length), vector)`, which writes where `load` would read."""

    def emit(builder: ir.IRBuilder, memory: Any, spot: Any, vector: Any) -> None:
        if vector.type.element != memory.type.pointee:
            vector = builder.sext(vector, ir.VectorType(memory.type.pointee, LANES))
        elements = range(LANES * step)
        address, inside = _located(builder, memory, spot, len(elements))
        wanted = builder.and_(inside, inside.type([int(i % step == 0) for i in elements]))
        spread = builder.shuffle_vector(vector, vector, _constant(i // step for i in elements))
        _call(builder, "store", spread.type, ir.VoidType(), spread, address, _I32(1), wanted)

    @intrinsic
    def store(typing: Any, memory: Any, spot: Any, vector: Any) -> Any:
        return types.void(memory, _SPOT, vector), _emitting(emit)

    return store


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _Vector(value)(value), _emitting(_splat)


@intrinsic
def ramp(typing: Any, first: Any, step: Any) -> Any:
    """int32 lanes that count from `first`."""

    def emit(builder: ir.IRBuilder, first: Any, step: Any) -> ir.Value:
        steps = builder.mul(_splat(builder, step), _constant(range(LANES)))
        return builder.add(_splat(builder, first), steps)

    return _Vector(types.int32)(types.int32, types.int32), _emitting(emit)


def _arithmetic(on_floats: str, on_integers: str) -> Any:
    @intrinsic
    def apply(typing: Any, x: Any, y: Any) -> Any:
        name = on_floats if isinstance(x.dtype, types.Float) else on_integers
        return x(x, x), _emitting(lambda builder, a, b: getattr(builder, name)(a, b))

    return apply


add, multiply = _arithmetic("fadd", "add"), _arithmetic("fmul", "mul")
divide = _arithmetic("fdiv", "sdiv")


@intrinsic
def if_beats(typing: Any, value: Any, best: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `value` is larger than `best` or is NaN."""

    def emit(builder: ir.IRBuilder, value: Any, best: Any, *choices: Any) -> ir.Value:
        larger, nan = (
            builder.fcmp_ordered(">", value, best),
            builder.fcmp_unordered("!=", value, value),
        )
        return builder.select(builder.or_(larger, nan), *choices)

    return chosen(value, value, chosen, chosen), _emitting(emit)


@intrinsic
def if_equal(typing: Any, x: Any, y: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where the integers `x` and `y` are equal."""

    def emit(builder: ir.IRBuilder, x: Any, y: Any, *choices: Any) -> ir.Value:
        return builder.select(builder.icmp_signed("==", x, y), *choices)

    return chosen(x, x, chosen, chosen), _emitting(emit)
