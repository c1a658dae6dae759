"""Computes on all rows what was computed on a window of them, and then pasted onto zeros.

A loss often treats a batch's rows in groups, such as boundary points and the rest. Its gradient
then moves rows, which would keep the whole backward pass from running in chunks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from retape._codegen import loops, scalar
from retape._codegen.scalar import Scalar, topological
from retape._compiler.ir import Builder, Call, Graph, Value
from retape._compiler.passes.algebra import number
from retape._compiler.passes.dce import eliminate_dead_code
from retape._core import primitives
from retape._core.fusable import elementwise, is_elementwise
from retape._core.op import Attributes, Op
from retape._core.primitives import Window
from retape._runtime.spec import Spec
from retape.autograd._sums import add_slices

_MOST_CALLS = 64  # behind one window


@elementwise()
def masked(x: Scalar, mask: Scalar) -> Scalar:
    return scalar.where(mask, x, 0)


def widen_windows(graph: Graph, rows: int) -> Graph:
    return eliminate_dead_code(_Widening(rows).rebuild(graph))


def pastes_rows(call: Call) -> bool:
    """Whether there may be something to widen."""
    is_one_window = call.op is primitives.slice_scatter and not call.attributes["dim"]
    return is_one_window or call.op is add_slices


def _is_zero(x: Value) -> bool:
    call = x.made_by(primitives.expand)
    return bool(call and repr(call.inputs[0].number) == "0.0")


def _can_fault(call: Call) -> bool:
    scalars = [x and Scalar("input", x.spec.dtype) for x in call.inputs]
    results = call.op._evaluate(loops.over((), ()), scalars, call.attributes)
    return any(node._op == "check" for node in topological(results))


class _Widening(Builder):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self._room = rows, 0
        self._wide: dict[tuple[Value, Window], Value] = {}

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        base, parts, windows = inputs[0], inputs[1:], attributes.get("windows", ())
        if op is primitives.slice_scatter and _is_zero(base):
            base, windows = None, [Window(**attributes)]
        is_of_rows = op in (primitives.slice_scatter, add_slices) and specs and windows
        if not is_of_rows or not all(self._is_of_rows(specs[0], window) for window in windows):
            return super().emit(op, inputs, attributes, specs)
        terms = [*filter(None, [base]), *map(self._pasted, parts, windows)]
        total = functools.reduce(functools.partial(self.call, primitives.add), terms)
        return (self._expanded(total, specs[0].shape),)

    def _is_of_rows(self, whole: Spec, window: Window) -> bool:
        is_plain = window.dim == 0 and window.step == 1 and window.length > 1
        return is_plain and whole.shape[0] == self._rows and whole.dtype.is_floating_point

    def _expanded(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.spec.shape == shape else self.call(primitives.expand, x, shape=tuple(shape))

    def _pasted(self, part: Value, window: Window) -> Value:
        self._room = _MOST_CALLS
        ones = self._expanded(number(1, part.spec), (window.length, *[1] * (part.spec.ndim - 1)))
        mask = self._padded(ones, window)
        return self.call(masked, self._widened(part, window), mask)

    def _padded(self, x: Value, window: Window) -> Value:
        zeros = self._expanded(number(0, x.spec), (self._rows, *x.spec.shape[1:]))
        return super().emit(primitives.slice_scatter, [zeros, x], window._asdict())[0]

    def _widened(self, x: Value, window: Window) -> Value:
        """A value of all rows that has `x` in the window, and anything outside it."""
        if (x, window) not in self._wide:
            self._room -= 1
            self._wide[x, window] = self._followed(x, window) or self._padded(x, window)
        return self._wide[x, window]

    def _followed(self, x: Value, window: Window) -> Value | None:
        if (call := x.call) is None or self._room < 0:
            return None
        op, attributes, first = call.op, call.attributes, call.inputs[0]
        if op is primitives.narrow and Window(**attributes) == window:
            return first if first.spec.shape[0] == self._rows else None
        if op is primitives.expand:
            attributes = {"shape": (self._rows, *x.spec.shape[1:])}
        elif op in (primitives.narrow, primitives.slice_scatter):
            if not attributes["dim"]:
                return None
        elif not is_elementwise(op) or _can_fault(call):
            return None

        def operand(y: Value | None) -> Value | None:
            has_rows = y and y.spec.ndim == x.spec.ndim and y.spec.shape[0] == window.length
            return self._widened(y, window) if y and has_rows else y

        outputs = Builder.emit(self, op, list(map(operand, call.inputs)), attributes)
        return outputs[call.outputs.index(x)]
