"""Views by strides, whose elements may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from retape._api.arguments import dimension, integer, sizes
from retape._api.registry import export
from retape._core import primitives, shortcuts
from retape._core.op import View
from retape._core.shortcuts import Geometry
from retape._core.tensor import Tensor
from retape._runtime import layout
from retape._runtime.spec import Spec


@View
def overlapping(x: Spec, *, geometry: Geometry) -> Geometry:
    """Elements of each row, by a shape, strides and an offset that may show one more than once.

    Its gradient is a scatter, which the core leaves to a plugin.
    """
    return shortcuts.along_last(x, geometry)


def _refuse_write(*arguments: Any, **attributes: Any) -> NoReturn:
    raise primitives.NoInverseError(
        "cannot follow an in-place write through a view whose elements overlap; clone() it first"
    )


overlapping.inverse = _refuse_write


def _strided(vectors: Tensor, geometry: Geometry) -> Tensor:
    op = overlapping if layout.repeats_elements(*geometry[:2]) else shortcuts.strided
    return op(vectors, geometry=geometry)


@export("retape", "Tensor")
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the same memory, which must be that of a tensor with no gaps, or of its view."""
    shape, strides = sizes("as_strided", [size]), sizes("as_strided", [stride])
    if len(shape) != len(strides) or min((*shape, *strides), default=0) < 0:
        raise RuntimeError(
            f"as_strided: got size {list(shape)} and stride {list(strides)}; give one of each "
            "for every dimension, none negative"
        )
    given = input.storage_offset() if storage_offset is None else storage_offset
    first, extent = integer("as_strided", given), layout.extent(shape, strides)
    for whole in input, *([input._view_info.base] if input._view_info else []):
        offset, order = first - whole.storage_offset() if extent else 0, whole._spec.order
        fits = whole.dtype is input.dtype and 0 <= offset <= whole.numel() - extent
        if fits and whole._spec.is_dense(order):
            vector = (whole if input.requires_grad else whole.detach()).permute(order).view(-1)
            return _strided(vector, (shape, strides, offset))
    raise RuntimeError(
        f"as_strided: {extent} elements from {first} on are out of bounds for the memory of "
        f"{input._spec}, or it has gaps; use a smaller view, or contiguous() first"
    )


@export("Tensor")
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of every `step`th window of `size` along a dimension. A new last one runs in each."""
    return _windows(self, dimension, integer("unfold", size), integer("unfold", step))


def _windows(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    dim = dimension("unfold", dim, x.ndim)
    rows = x.movedim(dim, -1) if x.ndim else x.view(1)
    length = rows.shape[-1]
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(
            f"unfold: got size {size} and step {step}; the size must be from 0 to {length}, and "
            "the step positive"
        )
    count = (length - size) // step + 1
    windows = _strided(rows, ((count, size), (min(step, length), 1), 0))
    return windows.movedim(-2, dim) if x.ndim else windows[0]
