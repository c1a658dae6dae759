"""Arithmetic on shapes and strides. Strides count elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    if not TYPE_CHECKING:  # the tuple's overloads describe it well enough

        def __getitem__(self, index):
            found = tuple.__getitem__(self, index)
            return Size(found) if type(index) is slice else found

    def __repr__(self) -> str:
        return f"retape.Size({list(self)})"


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps; `order` lists the dimensions from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def is_dense(shape: Shape, strides: Shape, order: Sequence[int] | None = None) -> bool:
    wanted = dense_strides(shape, order)
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted))


def channels_last_order(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def extent(shape: Shape, strides: Shape) -> int:
    """Elements from the lowest address to just past the highest."""
    return 0 if 0 in shape else 1 + sum((n - 1) * abs(s) for n, s in zip(shape, strides))


def broadcast_shapes(name: str, shapes: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = tuple(shape)
            continue
        rank = max(len(result), len(shape))
        pairs = list(zip(*((1,) * (rank - len(s)) + tuple(s) for s in (result, shape))))
        for dim, (a, b) in enumerate(pairs):
            if a != b and 1 not in (a, b):
                raise RuntimeError(
                    f"{name}: shapes {list(result)} and {list(shape)} do not broadcast: "
                    f"sizes {a} and {b} at dimension {dim} must match, or one must be 1"
                )
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    if shape == target:
        return strides
    extra = len(target) - len(shape)
    return (0,) * extra + tuple(s * (n == t) for n, s, t in zip(shape, strides, target[extra:]))


def memory_order(shape: Shape, operands: Sequence[Shape]) -> Shape:
    """Dimensions from outermost to innermost, by the strides of the first operand that tells.

    Ties break as in PyTorch, whose result strides programs rely on.
    """

    def compare(inner: int, outer: int) -> int:
        for strides in operands:
            a, b = abs(strides[inner]), abs(strides[outer])
            if a and b and (a != b or shape[inner] > shape[outer]):
                return -1 if a < b else 1
        return 0

    order = list(reversed(range(len(shape))))
    for moving in range(1, len(order)):
        for other in reversed(range(moving)):
            verdict = compare(order[other], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return tuple(reversed(order))


@functools.lru_cache(maxsize=4096)
def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """Strides that show the same elements under another shape, if there are any."""
    if 0 in shape or not shape:
        return strides if shape == target else dense_strides(target)
    result, remaining = [0] * len(target), list(range(len(target)))
    run, covered, base = 1, 1, strides[-1]
    for dim in reversed(range(len(shape))):
        run *= shape[dim]
        if dim and (shape[dim - 1] == 1 or strides[dim - 1] == run * base):
            continue
        while remaining and (covered < run or target[remaining[-1]] == 1):
            result[remaining[-1]] = covered * base
            covered *= target[remaining.pop()]
        if covered != run:
            return None
        run, covered, base = 1, 1, strides[dim - 1]
    return None if remaining else tuple(result)


def coalesce(shape: Shape, operands: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The same walk over all operands in as few dimensions as possible, and at least one."""
    if 0 in shape:
        return (0,), [(0,)] * len(operands)
    sizes: list[int] = []
    steps: list[list[int]] = []
    for dim, size in enumerate(shape):
        step = [strides[dim] for strides in operands]
        if sizes and size != 1 and steps[-1] == [s * size for s in step]:
            sizes[-1], steps[-1] = sizes[-1] * size, step
        elif size != 1:
            sizes.append(size)
            steps.append(step)
    return (tuple(sizes), list(zip(*steps))) if sizes else ((1,), [(0,)] * len(operands))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def repeats_elements(shape: Shape, strides: Shape) -> bool:
    """Whether two elements may lie at one address, so that writing one changes the other."""
    reach = 1
    for stride, size in sorted(zip(strides, shape)):
        if size > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False
