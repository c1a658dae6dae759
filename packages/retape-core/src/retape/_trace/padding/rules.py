"""What padding rules are written with, the core's rules, and the one for ops that have none."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._codegen import scalar as s
from retape._codegen.scalar import Over, Scalar, as_tuple
from retape._core import primitives
from retape._core.fusable import Fusable, elementwise, reduction
from retape._core.op import Op, takes_complex, takes_half
from retape._core.tensor import Tensor
from retape._runtime import dtypes, layout
from retape._runtime.dtypes import Number
from retape._runtime.layout import Shape
from retape._trace.padding.reductions import over_real
from retape._trace.padding.sizes import sizes_in
from retape.autograd._sums import add_slices


@elementwise(order=lambda x, real, *, value: x.order if x.ndim == real.ndim else None)
def masked(x: Scalar, real: Scalar, *, value: Number) -> Scalar:
    return s.where(real, x, Scalar.of(value, x.dtype))


@reduction()
def count_real(over: Over, real: Scalar) -> Scalar:
    return over.sum(real.to(dtypes.int64))


takes_complex(masked)
takes_half(masked)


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


def default_rule(op: Op, padding: Padding, /, *inputs: Any, **attributes: Any) -> Any:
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
    twin = over_real(op, not any(size in padding for size in inner_sizes))
    return twin(real, *inputs, **attributes)
