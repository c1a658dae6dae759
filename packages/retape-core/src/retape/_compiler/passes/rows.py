"""Which calls could do one block of a batch's rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retape._compiler.chunked import SUMMED, Axis
from retape._compiler.ir import Call, Value, holds
from retape._compiler.passes.fusion import loop_shape
from retape._core import primitives
from retape._core.op import View
from retape._runtime.layout import Shape
from retape._runtime.spec import MAX_RANK
from retape.autograd._sums import add_slices


class Split(NamedTuple):
    """The axis that holds the rows in each input, or None for a whole one, and in the outputs."""

    inputs: Sequence[Axis]
    outputs: int


def is_product(call: Call) -> bool:
    return holds(call.op._is_product, call.inputs, call.attributes)


def is_rowwise(call: Call) -> bool:
    return holds(call.op._is_rowwise, call.inputs, call.attributes)


def split_of(call: Call, axes: Sequence[Axis], rows: int) -> Split | None:
    """`axes` tells how the inputs are split already. One that is whole may still be cut."""
    for split in _splits(call, axes, rows):
        fits = all(
            given == wanted if given is not None else wanted is None or _has(x, wanted, rows)
            for x, given, wanted in zip(call.inputs, axes, split.inputs)
        )
        if fits and call.outputs[0].spec.ndim < MAX_RANK:
            return split
    return None


def _has(x: Value, axis: int, rows: int) -> bool:
    return axis != SUMMED and x.spec.shape[axis] == rows


def _splits(call: Call, axes: Sequence[Axis], rows: int) -> Iterator[Split]:
    last, others = call.outputs[0].spec.ndim - 1, [None] * (len(axes) - 1)
    if isinstance(call.op, View):
        if axes[0] is not None and (axis := _viewed(call, axes[0])) is not None:
            yield Split(axes, axis)
    elif SUMMED in axes:
        if call.op is primitives.add:
            yield Split([SUMMED, SUMMED], SUMMED)
    elif is_product(call):
        yield from (Split([axis, None], axis) for axis in range(last))
        if any(axis is not None for axis in axes):
            yield from (Split([None, 1], last), Split([last, 0], SUMMED))
    elif is_rowwise(call):
        yield Split([0, *others], 0)
    elif call.op is primitives.slice_scatter:
        yield from _broadcasting(call, call.outputs[0].spec.shape, [call.attributes["dim"]], rows)
    elif call.op is add_slices:
        dims = [window.dim for window in call.attributes["windows"]]
        yield from _broadcasting(call, call.outputs[0].spec.shape, dims, rows)
    elif shape := loop_shape(call):
        yield from _broadcasting(call, shape, call.attributes.get("dims", ()), rows)


def _broadcasting(call: Call, shape: Shape, mixed: Sequence[int], rows: int) -> Iterator[Split]:
    """Rows stay apart along any axis but those that are `mixed`."""
    for axis, size in enumerate(shape):
        if size == rows and (axis not in mixed or call.op is primitives.unbroadcast):
            own = [-1 if x is None else axis - len(shape) + x.spec.ndim for x in call.inputs]
            cut = [at if at >= 0 and _has(x, at, rows) else None for x, at in zip(call.inputs, own)]
            yield Split(cut, SUMMED if axis in mixed else axis)


def _viewed(call: Call, axis: int) -> Axis:
    before, after = call.inputs[0].spec.shape, call.outputs[0].spec.shape
    if axis == SUMMED:
        return axis
    if call.op is primitives.permute:
        return int(call.attributes["order"].index(axis))
    if call.op is primitives.expand:
        return axis + len(after) - len(before)
    if call.op is primitives.narrow:
        return None if call.attributes["dim"] == axis else axis
    place = math.prod(before[:axis]), before[axis]
    same = (at for at, size in enumerate(after) if (math.prod(after[:at]), size) == place)
    return next(same, None) if call.op is primitives.reshape else None
