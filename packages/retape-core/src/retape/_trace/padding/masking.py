"""Rewrites a graph of padded tensors, so that nothing in the padding reaches a real element."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

from retape._codegen.scalar import as_tuple
from retape._compiler.ir import Builder, Graph, Value
from retape._core import complexes, primitives
from retape._core.op import Attributes, Op, View
from retape._core.state import GradMode, autocasting, intercepted
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.device import device
from retape._runtime.spec import Spec
from retape._trace.padding.rules import Padding, count_real, default_rule, masked
from retape._trace.padding.sizes import sizes_in
from retape._trace.recorder import Recorder, UntraceableError, uncollected

# A window that fits a dimension lies in its real part, which comes first.
_HARMLESS = {
    *(primitives.permute, primitives.expand, primitives.narrow, primitives.select),
    *(complexes.as_real, complexes.as_complex, primitives.blank, primitives.transfer),
    *(masked, count_real),
}


def mask(graph: Graph, bounds: Collection[int]) -> Graph:
    """The graph with more inputs: for each bound that needs it, which of its indices are real."""
    builder = _Masking(bounds)
    graph = builder.rebuild(graph)
    return dataclasses.replace(graph, inputs=[*graph.inputs, *builder.masks.values()])


class _Masking(Builder):
    def __init__(self, bounds: Collection[int]) -> None:
        super().__init__()
        self._bounds, self.masks = set(bounds), dict[tuple[int, device], Value]()
        self._op: Op | None = None  # whose rule is running, and calls it as it is

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        shapes = [sizes_in(attributes), *(x.spec.shape for x in inputs if x)]
        padded = not all(map(self._bounds.isdisjoint, shapes))
        if padded and op not in _HARMLESS and op is not self._op:
            if op is primitives.reshape and self._places(shapes[0]) == self._places(shapes[1]):
                return super().emit(op, inputs, attributes)
            if isinstance(op, View) or (outputs := self._by_rule(op, inputs, attributes)) is None:
                raise UntraceableError(f"{op.name} cannot be padded")
            return outputs
        return super().emit(op, inputs, attributes, specs)

    def _places(self, shape: Sequence[int]) -> list[tuple[int, int]]:
        return [(math.prod(shape[:at]), n) for at, n in enumerate(shape) if n in self._bounds]

    def _by_rule(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes
    ) -> tuple[Value, ...] | None:
        recorder, outer = Recorder(), self._op
        recorder.builder, place = self, next(filter(None, inputs)).spec.device

        @functools.cache
        def tensor(x: Value) -> Tensor:
            return recorder.tensor(x, x.spec)

        def real(bound: int) -> Tensor:
            spec = Spec((bound,), (1,), dtypes.bool, place, aligned=False)
            return tensor(self.masks.setdefault((bound, place), Value(spec)))

        rule = op._padding or functools.partial(default_rule, op)
        try:
            self._op = op
            with uncollected(), intercepted(recorder), GradMode(False), autocasting(None):
                operands = [x and tensor(x) for x in inputs]
                found = rule(Padding(self._bounds, real), *operands, **attributes)
        finally:
            self._op = outer
        if found is None:
            return None
        outputs = tuple(map(recorder.read, as_tuple(found)))
        specs = op._infer([x and x.spec for x in inputs], attributes)
        if [(x.spec.shape, x.spec.dtype) for x in outputs] != [(x.shape, x.dtype) for x in specs]:
            raise UntraceableError(f"the padding rule of {op.name} gives other shapes or dtypes")
        return outputs
