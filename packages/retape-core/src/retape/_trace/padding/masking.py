"""Rewrites a graph of padded tensors, so that nothing in the padding reaches a real element."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._codegen import scalar as s
from retape._codegen.scalar import Count, Over, Scalar, as_tuple, topological
from retape._compiler.ir import Builder, Graph, Value
from retape._core import complexes, primitives
from retape._core.fusable import Fusable, elementwise, reduction
from retape._core.op import Attributes, Op, View, takes_complex, takes_half
from retape._core.state import GradMode, autocasting, intercepted
from retape._core.tensor import Tensor
from retape._runtime import dtypes, layout
from retape._runtime.device import device
from retape._runtime.dtypes import Number
from retape._runtime.layout import Shape
from retape._runtime.spec import Spec
from retape._trace.padding.sizes import sizes_in
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape.autograd._sums import add_slices

# A window that fits a dimension lies in its real part, which comes first.
_HARMLESS = {
    *(primitives.permute, primitives.expand, primitives.narrow, primitives.select),
    *(complexes.as_real, complexes.as_complex, primitives.blank, primitives.transfer),
}


@elementwise(order=lambda x, real, *, value: x.order if x.ndim == real.ndim else None)
def masked(x: Scalar, real: Scalar, *, value: Number) -> Scalar:
    return s.where(real, x, Scalar.of(value, x.dtype))


@reduction()
def count_real(over: Over, real: Scalar) -> Scalar:
    return over.sum(real.to(dtypes.int64))


takes_complex(masked)
takes_half(masked)
_HARMLESS |= {masked, count_real}


class Padding:
    """What a padding rule knows. A size is `in` it if dimensions of that size end in padding."""

    def __init__(self, bounds: Collection[int], mask: Callable[[int], Tensor]) -> None:
        self._bounds, self._mask = bounds, mask

    def __contains__(self, size: int) -> bool:
        return size in self._bounds

    def fill(self, x: Tensor, value: Number, shape: Sequence[int] | None = None) -> Any:
        """`x` with `value` in its padding, or in that of a `shape` which it broadcasts with."""
        real = self._real(x.shape if shape is None else shape, x.ndim)
        return x if real is None else masked(x, real, value=value)

    def count(self, shape: Sequence[int]) -> Any:
        """How many elements of a shape are real: a 0-d int64 tensor, or an int if all are."""
        counts = [count_real(self._mask(size), dims=(0,)) for size in shape if size in self]
        fixed = math.prod(size for size in shape if size not in self)
        return primitives.reshape(math.prod(counts, start=fixed), shape=()) if counts else fixed

    def _real(self, shape: Sequence[int], ndim: int = 0) -> Any:
        """Where a shape has no padding, in at least `ndim` dimensions; or None, if everywhere."""
        real, shape = None, (*[1] * (ndim - len(shape)), *shape)
        for dim, size in enumerate(shape):
            if size in self:
                along = tuple(size if at == dim else 1 for at in range(len(shape)))
                mask = primitives.reshape(self._mask(size), shape=along)
                real = mask if real is None else masked(real, mask, value=False)
        return real


@primitives.slice_scatter.padding
def _(padding: Padding, base: Tensor, part: Tensor, **window: int) -> Any:
    fits = part.shape[window["dim"]] not in padding
    return primitives.slice_scatter(base, part, **window) if fits else None


@add_slices.padding
def _(padding: Padding, base: Tensor | None, *parts: Tensor, shape: Shape, windows: Any) -> Any:
    if any(part.shape[window.dim] in padding for part, window in zip(parts, windows)):
        return None
    return add_slices(base, *parts, shape=shape, windows=windows)


def pad_apart(*ops: Op, mixes: str) -> None:
    """Declare that these ops keep elements apart, except along the attribute named `mixes`."""

    def declare(op: Op) -> None:
        @op.padding
        def _(padding: Padding, *inputs: Tensor, **attributes: Any) -> Any:
            sizes = (x.shape[dim] for x in inputs for dim in as_tuple(attributes[mixes]))
            return None if any(size in padding for size in sizes) else op(*inputs, **attributes)

    for op in ops:
        declare(op)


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

        rule = op._padding or functools.partial(_default_rule, op)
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


def _default_rule(op: Op, padding: Padding, /, *inputs: Any, **attributes: Any) -> Any:
    if op._definition:
        return op._definition(*inputs, **attributes)
    specs = [None if x is None else x._spec for x in inputs]
    if not isinstance(op, Fusable) or any(size in padding for size in sizes_in(attributes)):
        return None
    if op._planned(specs, op._infer(specs, attributes), attributes)._faults is not None:
        return None
    shape = layout.broadcast_shapes(op.name, [x.shape for x in specs if x])
    along = [size if dim in attributes.get("dims", ()) else 1 for dim, size in enumerate(shape)]
    if (real := padding._real(along)) is None:
        return op(*inputs, **attributes)
    if op is primitives.unbroadcast:  # which passes know as a sum
        return op(padding.fill(inputs[0], 0, along), **attributes)
    inner_sizes = [size for size in along if size != 1][1:]
    twin = _over_real(op, not any(size in padding for size in inner_sizes))
    return twin(real, *inputs, **attributes)


class _OverReal(Over):
    """Counts the real elements. Only if the padding is outermost do those keep their positions."""

    def __init__(self, over: Over, real: Scalar, keeps_positions: bool) -> None:
        self._over, self._deviations = over, {}
        self.size: Any = Count(over.sum(real.to(dtypes.int64)))
        if keeps_positions:
            self.position = over.position

    def __getattr__(self, name: str) -> Any:
        raise UntraceableError(f"a reduction along a size that changes reads `over.{name}`")

    def first(self, x: Scalar) -> Scalar:
        return self._over.first(x)


def _leaving_out_padding(results: tuple[Scalar, ...], real: Scalar) -> tuple[Scalar, ...]:
    """This comes last, since a derivative's meaning depends on which of its scalars vary."""
    made: dict[Scalar, Scalar] = {}
    for node in topological(results):
        args = tuple(made[arg] for arg in node._args)
        if node._op == "reduce":
            args = (s.where(real, args[0], Scalar.of(node._detail[0], node.dtype)),)
        made[node] = (
            Scalar(node._op, node.dtype, args, node._detail, node._varies) if args else node
        )
    return tuple(made[result] for result in results)


@functools.cache
def _over_real(op: Fusable, keeps_positions: bool) -> Fusable:
    """The reduction with one more input, which tells the real elements."""

    def function(over: Over, real: Scalar, *values: Scalar, **attributes: Any) -> Any:
        results = op._evaluate(_OverReal(over, real, keeps_positions), values, attributes)
        return _leaving_out_padding(results, real)

    def order(real: Spec, *specs: Spec | None, **attributes: Any) -> Shape:
        return max(op._infer(specs, attributes), key=lambda spec: spec.numel).order

    name = f"{op.name}_of_real{'_in_order' * keeps_positions}"
    signature = inspect.signature(functools.partial(function, None))  # type: ignore[arg-type]
    twin = Fusable(name, function, signature, outputs=op._outputs, reduces=True, order=order)
    twin._takes_complex, twin._takes_half = op._takes_complex, True  # `_evaluate` widens for it
    twin.padding(lambda padding, *inputs, **attributes: twin(*inputs, **attributes))
    return twin
