"""Reading and writing along a dimension by indices, and finding indices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import retape
from retape import Tensor
from retape.plugin import (
    Number,
    TensorOrNumber,
    broadcast_shapes,
    check_tensors,
    dimension,
    export,
    filled,
    in_place,
    integer,
    number,
    spec_of,
)
from retape_indexing import ops
from retape_indexing.checks import check_indexing, check_source
from retape_indexing.ops import Lookup, Shape


def _along(name: str, dim: int, rank: int) -> Lookup:
    return Lookup(name, tuple(None if axis == dim else axis for axis in range(rank)))


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x.view(1)


def _shaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x.view(shape)


def _check_within(name: str, index: Tensor, x: Tensor, free: int | None = None) -> None:
    sizes, limits = index.shape or (1,), x.shape or (1,)
    if len(sizes) != len(limits) or any(
        size > limit for dim, (size, limit) in enumerate(zip(sizes, limits)) if dim != free
    ):
        apart = "" if free is None else f" apart from dimension {free}"
        raise RuntimeError(
            f"{name}: an index of shape {list(index.shape)} must have as many dimensions as the "
            f"tensor of shape {list(x.shape)}, and be no larger{apart}"
        )


@export("retape", "Tensor")
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each position of `index`, the element whose coordinate along `dim` is the index there."""
    check_indexing("gather", input, index)
    dim, x = dimension("gather", dim, input.ndim), _at_least_1d(input)
    if not index.numel():  # PyTorch allows it any shape
        return x.flatten()[:0].view(index.shape).clone()
    _check_within("gather", index, input, dim)
    return ops.take(x, index, lookup=_along("gather", dim, x.ndim), shape=tuple(index.shape))


class _Put(NamedTuple):
    """A call of `put` along one dimension of `x`, whose arguments have been checked."""

    name: str
    x: Tensor
    dim: int
    indices: Tensor
    values: Tensor
    adds: bool

    def into_copy(self) -> Tensor:
        return _shaped(self._apply(ops.put, _at_least_1d(self.x)), self.x.shape)

    def in_place(self) -> Tensor:
        base = _at_least_1d(self.x)
        self._apply(functools.partial(in_place, ops.put, base), base)
        return self.x

    def _apply(self, put: Callable[..., Any], base: Tensor) -> Any:
        lookup, order = _along(self.name, self.dim, base.ndim), spec_of(base).order
        values = _at_least_1d(self.values)
        return put(base, values, self.indices, lookup=lookup, adds=self.adds, order=order)


def scattered(
    name: str, x: Tensor, dim: int, index: Tensor, src: TensorOrNumber | None, adds: bool
) -> _Put:
    check_indexing(name, x, index)
    dim = dimension(name, dim, x.ndim)
    if not isinstance(src, Tensor):
        src = filled(spec_of(x).like(index.shape), number(name, src, stored_as=x.dtype))
    check_source(name, x, src)
    if not index.numel():  # PyTorch allows it any shape
        nothing = (0,) * max(x.ndim, 1)
        return _Put(name, x, dim, index.view(nothing), x.new_empty(nothing), adds)
    _check_within(name, index, x, dim)
    _check_within(name, index, src)
    for axis, (size, available) in enumerate(zip(index.shape or (1,), src.shape)):
        src = src if size == available else src.narrow(axis, 0, size)
    return _Put(name, x, dim, index, src, adds)


def _scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: TensorOrNumber | None,
    value: Number | None,
    reduce: str | None,
) -> _Put:
    if (src is None) == (value is None):
        raise TypeError("scatter: give exactly one of src and value")
    if reduce not in (None, "add"):
        raise NotImplementedError(f"scatter: reduce={reduce!r} is not supported, only 'add'")
    return scattered("scatter", x, dim, index, value if src is None else src, bool(reduce))


@export("retape", "Tensor")
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: TensorOrNumber | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy with `src`, or one `value`, written or added where `gather` would read."""
    return _scatter(input, dim, index, src, value, reduce).into_copy()


@export("Tensor")
def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: TensorOrNumber | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    return _scatter(self, dim, index, src, value, reduce).in_place()


@export("retape", "Tensor")
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `gather` would read."""
    return scattered("scatter_add", input, dim, index, src, adds=True).into_copy()


@export("Tensor")
def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return scattered("scatter_add", self, dim, index, src, adds=True).in_place()


def _slices(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[int, Tensor, Shape]:
    """`dim` from the front, a vector of indices laid along it, and the shape of those slices."""
    check_indexing(name, x, index)
    dim = dimension(name, dim, x.ndim)
    if index.ndim > 1 or (not x.ndim and index.numel() != 1):
        raise ops.OutOfBoundsError(
            f"{name}: the index must be a vector, and of one element for a 0-d tensor; "
            f"got shape {list(index.shape)}"
        )
    count, after = index.numel(), x.shape[dim + 1 :]
    return dim, _shaped(index, (count, *[1] * len(after))), (*x.shape[:dim], count, *after)


@export("retape", "Tensor")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices lists."""
    dim, index, shape = _slices("index_select", input, dim, index)
    lookup = _along("index_select", dim, len(shape))
    selected = ops.take(_at_least_1d(input), index, lookup=lookup, shape=shape)
    return selected if input.ndim else selected.view(())


def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> _Put:
    dim, index, shape = _slices("index_add", input, dim, index)
    check_source("index_add", input, source)
    if (source.shape or (1,)) != shape:
        raise RuntimeError(
            f"index_add: expected a source of shape {list(shape)}, got {list(source.shape)}"
        )
    if number("index_add", alpha, stored_as=input.dtype) != 1:
        source = source * filled(spec_of(source), alpha)
    return _Put("index_add", input, dim, index, source, adds=True)


@export("retape", "Tensor")
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """A copy with the slices of `alpha * source` added to those that `index` lists."""
    return _index_add(input, dim, index, source, alpha).into_copy()


@export("Tensor")
def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """`index_add`, in place."""
    return _index_add(self, dim, index, source, alpha).in_place()


def _index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> _Put:
    dim, index, shape = _slices("index_copy", input, dim, index)
    check_source("index_copy", input, source)
    if (source.shape or (1,)) != shape:
        raise ops.OutOfBoundsError(
            f"index_copy: expected a source of shape {list(shape)}, got {list(source.shape)}"
        )
    return _Put("index_copy", input, dim, index, source, adds=False)


@export("retape", "Tensor")
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with the slices of `source` in place of those that `index` lists."""
    return _index_copy(input, dim, index, source).into_copy()


@export("Tensor")
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    return _index_copy(self, dim, index, source).in_place()


@export("retape", "Tensor")
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcasting in the other dimensions. With no `dim`, both are flattened."""
    check_indexing("take_along_dim", input, indices)
    if dim is None:
        input, indices, dim = input.reshape(input.numel()), indices.reshape(indices.numel()), 0
    if input.ndim != indices.ndim or not input.ndim:
        raise RuntimeError(
            f"take_along_dim: the input {list(input.shape)} and the indices {list(indices.shape)} "
            "need the same number of dimensions, and at least one"
        )
    dim = dimension("take_along_dim", dim, input.ndim)
    others = [(*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)]
    shape = tuple(broadcast_shapes("take_along_dim", others))
    x, index = (y.expand(*shape[:dim], -1, *shape[dim + 1 :]) for y in (input, indices))
    lookup = _along("take_along_dim", dim, x.ndim)._replace(wraps=True)
    return ops.take(x, index, lookup=lookup, shape=tuple(index.shape))


@export("F")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index. By default the largest index sets its size."""
    check_indexing("one_hot", tensor, tensor)
    if integer("one_hot", num_classes) == -1 and tensor.numel():
        num_classes = max(int(ops.largest_index(tensor, dims=tuple(range(tensor.ndim)))), 0) + 1
    if num_classes < 1:
        raise RuntimeError(
            f"one_hot: cannot make {num_classes} classes for indices of shape "
            f"{list(tensor.shape)}; give a positive num_classes"
        )
    zeros = filled(spec_of(tensor).like((*tensor.shape, num_classes), dtype=retape.int64), 0)
    return scattered("one_hot", zeros, -1, tensor.unsqueeze(-1), 1, adds=False).into_copy()


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@export("retape", "Tensor")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the non-zero elements: a row for each, or a vector for each dimension."""
    check_tensors("nonzero", input)
    mask = (_at_least_1d(input) if as_tuple else input).to(retape.bool)
    found = ops.nonzero(mask, count=int(ops.count_true(mask, dims=tuple(range(mask.ndim)))))
    return found.unbind(1) if as_tuple else found
