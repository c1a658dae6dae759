"""Other ways to look at a tensor's memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from retape._api.arguments import dimension, dimensions, integer, integers, sizes
from retape._api.registry import export
from retape._core import primitives
from retape._core.tensor import Tensor, wrap
from retape._core.writes import become_view
from retape._runtime import dtypes, layout
from retape._runtime.layout import Shape, Size
from retape._runtime.spec import Spec


def _completed(name: str, shape: Shape, count: int) -> Shape:
    """`shape` with its -1 worked out, so that it holds `count` elements."""
    known = math.prod(size for size in shape if size != -1)
    full = tuple(count // known if size == -1 and known else size for size in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != count:
        raise RuntimeError(
            f"{name}: shape '{list(shape)}' is invalid for input of size {count}; the sizes must "
            "multiply to that, and at most one may be an unambiguous -1"
        )
    return full


@export("retape", "Tensor")
def reshape(
    input: Tensor, *size: int | Sequence[int], shape: Sequence[int] | None = None
) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    wanted = sizes("reshape", size, keyword=shape)
    return primitives.reshape(input, shape=_completed("reshape", wanted, input.numel()))


@export("Tensor")
def view(
    self: Tensor, *shape: int | Sequence[int] | dtypes.dtype, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The same memory in another shape, or with no history as another dtype."""
    if dtype or (len(shape) == 1 and isinstance(shape[0], dtypes.dtype)):
        return _reinterpreted(self, dtype or shape[0])  # type: ignore[arg-type]
    wanted = _completed("view", sizes("view", shape), self.numel())
    if layout.reshaped_strides(self.shape, self.stride(), wanted) is None:
        raise RuntimeError(
            f"view: size {list(wanted)} is not compatible with input tensor's size "
            f"{list(self.shape)} and stride {list(self.stride())}; use .reshape(...) instead"
        )
    return primitives.reshape(self, shape=wanted)


def _reinterpreted(x: Tensor, kind: dtypes.dtype) -> Tensor:
    """No graph has an op for this, so the values are computed first."""
    shape, strides, old, new = x.shape, x.stride(), x.element_size(), kind.itemsize
    if kind is x.dtype:
        return primitives.whole_view(x)
    address = x._address
    if old != new:
        in_bytes = [size * old for size in (*shape[-1:], *strides[:-1])]
        if not shape or strides[-1] != 1 or any(size % new for size in (*in_bytes, x._offset)):
            raise RuntimeError(
                f"view: {x._spec} does not fall into whole elements of {kind.name} along its last "
                "dimension; use contiguous(), or another size"
            )
        length, *steps = (size // new for size in in_bytes)
        shape, strides = Size((*shape[:-1], length)), (*steps, 1)
    if address % new and x.numel():
        raise RuntimeError(f"view: this memory is not aligned for {kind.name}; clone() it first")
    return wrap(Spec(shape, strides, kind, x.device, x._spec.aligned), x._storage, x._offset)


@export("Tensor")
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """The same memory in the shape of `other`."""
    return view(self, other.shape)


@export("Tensor")
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """The same elements in the shape of `other`."""
    return reshape(self, other.shape)


@export("retape", "Tensor")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`."""
    first, last = (dimension("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    shape = input.shape
    merged = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return input if merged == shape else primitives.reshape(input, shape=merged)


@export("retape", "Tensor")
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    dim = dimension("unflatten", dim, input.ndim)
    parts = _completed("unflatten", integers("unflatten", sizes), input.size(dim))
    return primitives.reshape(input, shape=(*input.shape[:dim], *parts, *input.shape[dim + 1 :]))


@export("retape", "Tensor")
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Drop dimensions of size 1: all of them, or those among `dim`."""
    dims = range(input.ndim) if dim is None else dimensions("squeeze", dim, input.ndim)
    kept = tuple(size for d, size in enumerate(input.shape) if size != 1 or d not in dims)
    return primitives.reshape(input, shape=kept)


@export("retape", "Tensor")
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    shape = [*input.shape]
    shape.insert(dimension("unsqueeze", dim, len(shape) + 1), 1)
    return primitives.reshape(input, shape=tuple(shape))


@export("retape", "Tensor")
def permute(
    input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None
) -> Tensor:
    """The dimensions in another order."""
    wanted = dimensions("permute", sizes("permute", order, keyword=dims), input.ndim)
    if len(wanted) != input.ndim:
        raise RuntimeError(f"permute: {list(wanted)} must list all {input.ndim} dimensions")
    return primitives.permute(input, order=wanted)


@export("retape", "Tensor")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Exchange two dimensions."""
    order = [*range(ndim := input.ndim)]
    a, b = dimension("transpose", dim0, ndim), dimension("transpose", dim1, ndim)
    if order:
        order[a], order[b] = b, a
    return primitives.permute(input, order=tuple(order))


@export("retape", "Tensor")
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expects at most 2 dimensions, got {input.ndim}; use transpose")
    return transpose(input, 0, -1)


@export("retape", "Tensor")
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new positions, and keep the order of the others."""
    moved, places = (dimensions("movedim", dims, input.ndim) for dims in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(
            f"movedim: source {source} and destination {destination} differ in length"
        )
    order = [dim for dim in range(input.ndim) if dim not in moved]
    for place, dim in sorted(zip(places, moved)):
        order.insert(place, dim)
    return primitives.permute(input, order=tuple(order[: input.ndim]))


@export("Tensor", "Tensor.broadcast_to", "retape.broadcast_to")
def expand(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    wanted = sizes("expand", size)
    extra = len(wanted) - input.ndim
    shape = wanted[:extra] + tuple(n if w == -1 else w for n, w in zip(input.shape, wanted[extra:]))
    if extra < 0 or any(n not in (1, w) for n, w in zip(input.shape, shape[extra:])):
        raise RuntimeError(
            f"expand: shape {list(input.shape)} cannot be expanded to {list(wanted)}; "
            "only sizes of 1 can change, and new dimensions go in front"
        )
    return primitives.expand(input, shape=shape)


@export("Tensor")
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """Expand to the shape of `other`."""
    return expand(self, other.shape)


@export("Tensor")
def sum_to_size(self: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Sum down to a shape that expands to this tensor's."""
    shape = sizes("sum_to_size", size)
    if layout.broadcast_shapes("sum_to_size", [shape, self.shape]) != self.shape:
        raise RuntimeError(f"sum_to_size: {list(shape)} is not expandable to {list(self.shape)}")
    as_it_is = self.dtype._differentiable or shape == self.shape != ()
    return primitives.sum_to_shape(self if as_it_is else self.long(), shape)


@export("retape", "Tensor")
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`."""
    if not input.ndim:
        raise RuntimeError("narrow: cannot be applied to a 0-d tensor; unsqueeze it")
    dim, size = dimension("narrow", dim, input.ndim), input.size(dim)
    start, length = integer("narrow", start), integer("narrow", length)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for size {size}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start ({start}) + length ({length}) exceeds size ({size})")
    return primitives.narrow(input, dim=dim, start=start, length=length, step=1)


@export("retape", "Tensor")
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    shape = input._spec.shape
    dim = dimension("select", dim, len(shape))
    size = shape[dim] if shape else input.size(dim)
    if not -size <= (index := integer("select", index)) < size:
        raise IndexError(
            f"select: index {index} is out of bounds for dimension {dim} with size {size}"
        )
    return primitives.select(input, dim=dim, index=index % size)


@export("retape", "Tensor")
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All the slices along `dim`."""
    return tuple(select(input, dim, index) for index in range(input.size(dim)))


@export("Tensor.__iter__")
def _rows(self: Tensor) -> Iterator[Tensor]:
    return (select(self, 0, index) for index in range(len(self)))


@export("retape")
def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Consecutive pieces along `dim`: of one size (the last may be smaller), or of listed sizes."""
    size, lengths = tensor.size(dim), integers("split", split_size_or_sections)
    if not isinstance(split_size_or_sections, Sequence) and lengths[0] > 0:
        lengths = tuple(min(lengths[0], size - at) for at in range(0, size or 1, lengths[0]))
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: pieces of {split_size_or_sections} do not add up to {size}")
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(narrow(tensor, dim, start, length) for start, length in zip(starts, lengths))


@export("Tensor.split")
def _split_method(
    self: Tensor, split_size: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of parts of this size along `dim`, or of these sizes."""
    return split(self, split_size, dim)


@export("retape", "Tensor")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of equal size along `dim`; the last may be smaller."""
    if integer("chunk", chunks) < 1:
        raise RuntimeError(f"chunk: chunks must be greater than 0, got {chunks}")
    return split(input, layout.ceil_div(input.size(dim), chunks) or [0] * chunks, dim)


@export("retape")
def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Each vector, expanded to the grid that all span. "xy" exchanges the first two dimensions."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    vectors = [x for x in given if isinstance(x, Tensor)]
    if len(vectors) != len(given):
        raise TypeError("meshgrid: expected tensors, or one list of them; use retape.tensor()")
    if len({(x.dtype, x.device) for x in vectors}) != 1 or any(x.ndim > 1 for x in vectors):
        raise RuntimeError(
            "meshgrid: expected one or more 0-d or 1-d tensors of one dtype and device, got "
            f"{[str(x._spec) for x in vectors]}"
        )
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    shape = [x.numel() for x in vectors]
    grids = [
        expand(view(x, [n if d == dim else 1 for d, n in enumerate(shape)]), shape)
        for dim, x in enumerate(vectors)
    ]
    return tuple(transpose(x, 0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@export("Tensor")
def squeeze_(self: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """`squeeze`, in place."""
    return become_view("squeeze_", self, lambda x: squeeze(x, dim))


@export("Tensor")
def unsqueeze_(self: Tensor, dim: int) -> Tensor:
    """`unsqueeze`, in place."""
    return become_view("unsqueeze_", self, lambda x: unsqueeze(x, dim))


@export("Tensor")
def transpose_(self: Tensor, dim0: int, dim1: int) -> Tensor:
    """`transpose`, in place."""
    return become_view("transpose_", self, lambda x: transpose(x, dim0, dim1))


@export("Tensor")
def t_(self: Tensor) -> Tensor:
    """`t`, in place."""
    return become_view("t_", self, t)
