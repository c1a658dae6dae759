"""`x[key]` and `x[key] = value`.

As in PyTorch, integers, slices and None first make a view, and tensors then index that view.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape.plugin import (
    Number,
    batched_like,
    broadcast_shapes,
    check_tensors,
    export,
    in_place,
    narrow,
    number,
    spec_of,
)
from retape_indexing import ops
from retape_indexing.checks import check_source
from retape_indexing.functions import nonzero
from retape_indexing.ops import Lookup, Shape

_Indices = dict[int, Tensor]
"""Index tensors and masks, by the first dimension of the view that each one addresses."""


def _entry(item: Any, x: Tensor) -> Any:
    """One part of a key as an int, a slice, None, Ellipsis, a mask or a tensor of indices."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        if isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.dtype != np.uint8:
            item = item.astype(np.int64)
        item = retape.tensor(item, device="cpu")
        item = item.long() if item.is_floating_point() and not item.numel() else item
    if isinstance(item, Tensor):
        if item.dtype in (retape.bool, retape.uint8):
            return item.to(x.device, retape.bool)
        if item.dtype in (retape.int64, retape.int32):
            return item.to(x.device) if item.ndim else int(item)
    elif hasattr(item, "__index__"):
        return operator.index(item)
    raise IndexError(
        "index: only integers, slices, None, Ellipsis and integer or bool tensors and lists are "
        f"valid indices, got {item.dtype if isinstance(item, Tensor) else type(item).__name__}"
    )


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype is retape.bool


def _width(entry: Any) -> int:
    """How many dimensions an entry addresses."""
    return 0 if entry is None or entry is Ellipsis else entry.ndim if _is_mask(entry) else 1


def _sliced(x: Tensor, dim: int, part: slice) -> Tensor:
    if part.step is not None and part.step <= 0:
        raise ValueError(f"index: step must be greater than zero, got {part.step}; use flip()")
    kept = range(*part.indices(x.shape[dim]))
    if len(kept) == x.shape[dim]:
        return x
    step = kept.step if len(kept) > 1 else 1
    return narrow(x, dim=dim, start=kept.start, length=len(kept), step=step)


def _split(x: Tensor, key: Any) -> tuple[Tensor, _Indices]:
    """The view that the basic parts of `key` make, and the tensors that index it."""
    if isinstance(key, list) and len(key) < 32 and not all(map(np.isscalar, key)):
        key = tuple(key)  # as PyTorch reads a short list of anything but numbers
    entries = [_entry(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_width, entries))
    if spare < 0:
        raise IndexError(f"index: too many indices for a tensor of dimension {x.ndim}")
    dim, indices = 0, {}
    for entry in entries:
        if entry is Ellipsis:
            dim, spare = dim + spare, 0
        elif entry is None:
            x, dim = x.unsqueeze(dim), dim + 1
        elif isinstance(entry, slice):
            x, dim = _sliced(x, dim, entry), dim + 1
        elif isinstance(entry, int):
            x = x.select(dim, entry)
        else:
            if not entry.ndim:  # True or False
                x, entry = x.unsqueeze(dim), entry.view(1)
            indices[dim], dim = entry, dim + _width(entry)
    return x, indices


def _check_mask(x: Tensor, dim: int, mask: Tensor) -> None:
    if mask.shape != x.shape[dim : dim + mask.ndim]:
        raise IndexError(
            f"index: the shape of the mask {list(mask.shape)} does not match the shape of the "
            f"indexed tensor {list(x.shape)} from dimension {dim} on"
        )


def _selection(x: Tensor, given: _Indices) -> tuple[Lookup, Shape, list[Tensor]]:
    """What `take` and `put` need. The indices' shape replaces adjacent dimensions, or leads."""
    indices: _Indices = {}
    for dim, index in given.items():
        if _is_mask(index):
            _check_mask(x, dim, index)
            indices.update(enumerate(nonzero(index).unbind(1), dim))
        else:
            indices[dim] = index
    try:
        common = broadcast_shapes("index", [index.shape for index in indices.values()])
    except RuntimeError as error:
        raise IndexError(f"{error} (between the index tensors)") from None
    others = [dim for dim in range(x.ndim) if dim not in indices]
    at = min(indices) if max(indices) - min(indices) < len(indices) else 0
    places = {dim: axis + len(common) * (axis >= at) for axis, dim in enumerate(others)}
    sizes = [x.shape[dim] for dim in others]
    trailing = (1,) * (len(others) - at)
    return (
        Lookup("index", tuple(map(places.get, range(x.ndim))), wraps=True),
        (*sizes[:at], *common, *sizes[at:]),
        [index.view(*index.shape, *trailing) if trailing else index for index in indices.values()],
    )


@export("Tensor.__getitem__")
def _get(self: Tensor, key: Any) -> Tensor:
    if type(key) is int and self.ndim:
        return self.select(0, key)
    is_plain_slice = type(key) is slice and self.ndim
    view, given = (_sliced(self, 0, key), None) if is_plain_slice else _split(self, key)
    if not given:
        return self.view(self.shape) if view is self else view
    lookup, shape, indices = _selection(view, given)
    return ops.take(view, *indices, lookup=lookup, shape=shape)


@export("Tensor.__setitem__")
def _set(self: Tensor, key: Any, value: Tensor | Number | np.ndarray[Any, Any]) -> None:
    view, given = _split(self, key)
    if isinstance(value, np.ndarray):
        value = retape.tensor(value, dtype=self.dtype, device="cpu")
    if given:
        _put(view, given, value, adds=False)
    elif isinstance(value, Tensor):
        view.copy_(_fitted(value, view.shape))
    else:
        view.fill_(number("index", value))


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value` expanded to `shape`, after it has lost any extra leading dimensions of size 1."""
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.squeeze(0)
    pairs = zip(reversed(value.shape), reversed(shape))
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(
            f"index: shape mismatch: a value of shape {list(value.shape)} cannot be broadcast to "
            f"the indexing result of shape {list(shape)}"
        )
    return value if value.shape == shape else value.expand(shape)


def _put(x: Tensor, given: _Indices, value: Tensor | Number, *, adds: bool) -> None:
    (dim, mask), *more = given.items()
    single = not isinstance(value, Tensor) or value.numel() == 1
    if isinstance(value, Tensor):
        value = value.reshape(()).to(x.device, x.dtype) if single else value.to(x.device)
        check_source("index", x, value)
    if single and _is_mask(mask) and not more and not adds:  # no shape here depends on values
        _check_mask(x, dim, mask)
        x.masked_fill_(mask.view(*mask.shape, *[1] * (x.ndim - dim - mask.ndim)), value)
        return
    lookup, shape, indices = _selection(x, given)
    values = _fitted(value if isinstance(value, Tensor) else x.new_full((), value), shape)
    in_place(ops.put, x, x, values, *indices, lookup=lookup, adds=adds, order=spec_of(x).order)


@export("retape", "Tensor")
def index_put_(
    self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`self[indices] = values`; with `accumulate`, `+=` in which repeated indices all count."""
    if isinstance(indices, Tensor) or not indices:
        raise TypeError("index_put_: indices must be a tuple of at least one Tensor")
    check_tensors("index_put_", *indices, values)
    view, given = _split(self, tuple(index if index.ndim else index.view(1) for index in indices))
    _put(view, given, values, adds=bool(accumulate))
    return self


@export("retape", "Tensor")
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put_` on a copy."""
    own = retape.clone(batched_like(input, *indices, values))
    return index_put_(own, indices, values, accumulate)


@export("retape", "Tensor")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` is true, as a vector. The two broadcast."""
    check_tensors("masked_select", input, mask)
    if not _is_mask(mask):
        raise RuntimeError(f"masked_select: expected a bool mask, got {mask.dtype.name}")
    shape = broadcast_shapes("masked_select", [input.shape, mask.shape])
    return _get(input.expand(shape), mask.expand(shape))
