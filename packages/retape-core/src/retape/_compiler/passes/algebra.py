"""Algebraic simplification. It knows the core's views and scalar arithmetic, and no plugin's op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import Scalar, as_tuple
from retape._compiler.ir import Builder, Graph, Value
from retape._compiler.passes.cse import CseBuilder
from retape._core import host, primitives
from retape._core.fusable import Fusable, is_elementwise
from retape._core.op import Attributes, Op, View
from retape._core.primitives import expand, permute, reshape
from retape._runtime import dtypes, layout
from retape._runtime.device import CPU
from retape._runtime.spec import Spec

# For each scalar operation, its neutral element and the sides that it may be on. Adding 0.0 is
# not neutral: it turns -0.0 into 0.0.
_NEUTRAL = {"add": (-0.0, (0, 1)), "mul": (1.0, (0, 1)), "sub": (0.0, (1,)), "div": (1.0, (1,))}


def simplify(graph: Graph) -> Graph:
    return _Simplifying().rebuild(graph)


def number(value: Any, like: Spec) -> Value:
    constant = host.constant(value, like.dtype, like.device)
    return Value(constant._spec, constant=constant, number=constant._storage.value)  # type: ignore[attr-defined]


def rewritten(
    builder: Builder, op: Op, inputs: Sequence[Any], attributes: Attributes
) -> tuple[Value, ...] | None:
    """A call's outputs by the first of its op's `rewrite` rules that applies."""
    for rewrite in op._rewrites:
        if (better := rewrite(builder, *inputs, **attributes)) is not None:
            return as_tuple(better)
    return None


class _Simplifying(CseBuilder):
    """Shares as it goes, since rules look for equal operands."""

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        if better := rewritten(self, op, inputs, attributes):
            return better
        if isinstance(op, View) and not op.retyped:
            return (self._view(op, inputs[0], attributes),)
        if is_elementwise(op):
            return self._elementwise(op, inputs, attributes, specs)
        return super().emit(op, inputs, attributes, specs)

    def _view(self, op: View, x: Value, attributes: Attributes) -> Value:
        shape = attributes.get("shape") or tuple(op._shape_rule(x.spec.like(), **attributes)[0])
        order = attributes.get("order", ())
        if shape == x.spec.shape and list(order) == sorted(order):
            return x
        source = _unexpanded(x)
        if source.spec.ndim == 0 and (op is not expand or source is not x):
            return self._expanded(source, shape)
        if (earlier := x.made_by(op)) and op in (reshape, expand):
            return self._view(op, earlier.inputs[0], attributes)
        if earlier and op is permute:
            both = tuple(earlier.attributes["order"][dim] for dim in order)
            return self._view(op, earlier.inputs[0], {"order": both})
        return super().emit(op, [x], attributes)[0]

    def _expanded(self, x: Value, shape: layout.Shape) -> Value:
        return self._view(expand, x, {"shape": tuple(shape)})

    def _elementwise(
        self, op: Fusable, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec]
    ) -> tuple[Value, ...]:
        """Computes before broadcasting, and not at all for numbers and neutral elements."""
        shape = _common_shape(op, inputs)
        inputs = [x and _unexpanded(x) for x in inputs]
        scalars = [x and _scalar(x) for x in inputs]
        results = op._evaluate(loops.over((), ()), scalars, attributes)
        forwarded = [_forwarded(result) for result in results]
        if op is primitives.copy and forwarded[0] and forwarded[0].spec.shape == shape:
            forwarded = [None]  # whether this copy is worth its new layout is not algebra
        outputs: Sequence[Value]
        if all(forwarded):
            outputs = list(filter(None, forwarded))
        elif all(x is None or x.number is not None for x in inputs) and _foldable(results):
            outputs = _folded(op, inputs, _unordered(op, attributes))
        else:
            if _commutes(results, scalars):
                inputs.sort(key=_age)
            if _common_shape(op, inputs) != shape:
                specs, attributes = (), _unordered(op, attributes)
            outputs = super().emit(op, inputs, attributes, specs)
        return tuple(self._expanded(output, shape) for output in outputs)


def _common_shape(op: Op, inputs: Sequence[Value | None]) -> layout.Shape:
    return layout.broadcast_shapes(op.name, [x.spec.shape for x in inputs if x])


def _unordered(op: Op, attributes: Attributes) -> Attributes:
    return {**attributes, "order": None} if op is primitives.copy else attributes


def _unexpanded(x: Value) -> Value:
    return call.inputs[0] if (call := x.made_by(expand)) else x


def _age(x: Value) -> int:
    return -1 if x.call is None else x.call._age


def _scalar(x: Value) -> Scalar:
    return Scalar("input", x.spec.dtype, detail=x)


def _forwarded(result: Scalar) -> Value | None:
    """The input that `result` equals, if there is one."""
    if result._op == "input":
        return result._detail if isinstance(result._detail, Value) else None
    if result._op in ("same", "detach"):
        return _forwarded(result._args[0])
    neutral, sides = _NEUTRAL.get(result._op, (0.0, ()))
    for side in sides:
        operand = result._args[side]
        known = operand._detail if operand._op == "literal" else None
        if (source := _forwarded(operand)) is not None:
            known = source.number
        if known != neutral or result.dtype.is_complex:
            continue
        if not result.dtype.is_floating_point or _same_sign(known, neutral):
            return _forwarded(result._args[1 - side])
    return None


def _same_sign(x: float, y: float) -> bool:
    return math.copysign(1, x) == math.copysign(1, y)


def _commutes(results: Sequence[Scalar], inputs: Sequence[Scalar | None]) -> bool:
    first = results[0]
    plain = len(results) == 1 and len(inputs) == 2 and first._op in ("add", "mul")
    return plain and first._args[0] is inputs[0] and first._args[1] is inputs[1]


def _foldable(results: Sequence[Scalar]) -> bool:
    return not any(result.dtype in dtypes.HALF_PRECISION for result in results)


def _folded(op: Op, inputs: Sequence[Value | None], attributes: Attributes) -> list[Value]:
    device = next(x.spec.device for x in inputs if x)
    operands = [x and host.constant(x.number, x.spec.dtype, CPU) for x in inputs]  # type: ignore[arg-type]
    return [
        number(host.as_array(result).item(), Spec((), (), result.dtype, device))
        for result in op._run(operands, attributes)  # type: ignore[arg-type]
    ]
