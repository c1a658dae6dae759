"""Strided memory as a plan sees it: a numbered slot instead of an address."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from retape._runtime import dtypes, layout
from retape._runtime.dtypes import dtype
from retape._runtime.layout import Shape
from retape._runtime.spec import ALIGNMENT, Spec


class Pointer(Protocol):
    """A Buffer as a kernel receives it, for annotations. A negative index counts backwards."""

    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def __add__(self, count: Any) -> Pointer: ...


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is slow to make
class Buffer:
    """A strided view of an operand, scratch memory or a table. A kernel gets its first address.

    A kernel may touch nothing outside the span of the view that it was given.
    """

    _slot: int
    shape: Shape
    strides: Shape
    dtype: dtype
    _offset: int = 0
    _slot_aligned: bool = True
    _only_read: bool = field(default=False, compare=False, repr=False)

    @staticmethod
    def _of(slot: int, spec: Spec) -> Buffer:
        return Buffer(slot, tuple(spec.shape), spec.strides, spec.dtype, 0, spec.aligned)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """Elements from the lowest address to just past the highest."""
        return layout.extent(self.shape, self.strides)

    @property
    def _byte_span(self) -> tuple[int, int]:
        """The lowest byte and the one past the highest, counted from the slot's address."""
        back = sum((size - 1) * min(stride, 0) for size, stride in zip(self.shape, self.strides))
        lowest = self._offset + (back if self.numel else 0)
        return lowest * self.dtype.itemsize, (lowest + self.extent) * self.dtype.itemsize

    def _for_reading(self) -> Buffer:
        """A promise that no kernel writes through this view, or through any view of it."""
        geometry = self.shape, self.strides, self.dtype, self._offset
        return Buffer(self._slot, *geometry, self._slot_aligned, True)

    @property
    def aligned(self) -> bool:
        """Whether the first element is on a 16-byte boundary."""
        return self._slot_aligned and self._offset * self.dtype.itemsize % ALIGNMENT == 0

    @property
    def order(self) -> Shape:
        """The dimensions from outermost to innermost in memory."""
        return layout.memory_order(self.shape, [self.strides])

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return layout.is_dense(self.shape, self.strides, order)

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Buffer:
        """Any view of the same memory, `offset` elements on; strides may be negative."""
        start, aligned, only_read = self._offset + offset, self._slot_aligned, self._only_read
        return Buffer(self._slot, (*shape,), (*strides,), self.dtype, start, aligned, only_read)

    def retyped(self, dtype: dtypes.dtype) -> Buffer:
        """The same first address with another dtype, for `strided` to make a view from."""
        offset, rest = divmod(self._offset * self.dtype.itemsize, dtype.itemsize)
        assert not rest
        return replace(self, dtype=dtype, _offset=offset)

    @property
    def parts(self) -> tuple[Buffer, Buffer]:
        """The real and the imaginary part of a complex buffer."""
        first, strides = self.retyped(self.dtype.to_real()), [2 * x for x in self.strides]
        return first.strided(self.shape, strides), first.strided(self.shape, strides, 1)

    def permute(self, order: Sequence[int]) -> Buffer:
        return self.strided([self.shape[d] for d in order], [self.strides[d] for d in order])

    def expand(self, shape: Sequence[int]) -> Buffer:
        if shape == self.shape:
            return self
        return self.strided(shape, layout.broadcast_strides(self.shape, self.strides, tuple(shape)))

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> Buffer:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return self.strided(shape, strides, start * self.strides[dim])

    def reshape(self, shape: Sequence[int]) -> Buffer:
        strides = layout.reshaped_strides(self.shape, self.strides, tuple(shape))
        if strides is None:
            raise ValueError(f"{self} has no view of shape {list(shape)}; use plan.dense first")
        return self.strided(shape, strides)
