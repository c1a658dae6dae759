"""Sizes that change from pass to pass, and the bounds that stand for them in the tree."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from retape._core.op import Attributes
from retape._runtime.spec import Spec
from retape._trace.recorder import UntraceableError

_LEAST_BOUND = 11
_VECTORS_FROM, _LANES = 128, 8  # a larger bound is whole vectors


@functools.cache
def _bound(bucket: int, skipped: int) -> int:
    """Buckets grow by a factor of √2. Few fixed sizes are primes, or eight times one."""
    top = max(math.ceil(2 ** (bucket / 2)) + 1, _LEAST_BOUND)
    unit = _LANES if top > _VECTORS_FROM else 1
    numbers = itertools.count(math.ceil(top / unit))
    primes = (n for n in numbers if all(n % k for k in range(2, math.isqrt(n) + 1)))
    return unit * next(itertools.islice(primes, skipped, None))


class Sizes:
    """One trace's changing sizes, each with a bound that is larger and is its own.

    Every dimension that has such a size is padded, and so is every entry of an attribute named
    `shape`. Nothing is padded unless `actual` gives it back, so a key tells the call exactly.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        self._bounds: dict[int, int] = {}
        for size in dict.fromkeys(sizes):
            bucket = math.ceil(2 * math.log2(size))
            choices = (_bound(bucket, skipped) for skipped in itertools.count())
            self._bounds[size] = next(x for x in choices if x not in self._bounds.values())
        self.size_of = {bound: size for size, bound in self._bounds.items()}
        self.bounds = tuple(self.size_of)
        self._padded: dict[Spec, Spec] = {}
        self._actual: dict[Spec, Spec] = {}
        self.signatures: dict[object, Hashable] = {}  # of the tape's nodes

    def __iter__(self) -> Any:
        return iter(self._bounds)

    def padded(self, spec: Spec) -> Spec:
        if (found := self._padded.get(spec)) is None:
            found = _resized(spec, self._bounds)
            back = self.actual(found)
            if (back.shape, back.strides) != (spec.shape, spec.strides):
                raise UntraceableError(f"{spec} cannot be padded")
            self._padded[spec] = found
        return found

    def actual(self, spec: Spec) -> Spec:
        if (found := self._actual.get(spec)) is None:
            found = self._actual[spec] = _resized(spec, self.size_of)
        return found

    def padded_attributes(self, attributes: Attributes) -> Attributes:
        if not self.size_of.keys().isdisjoint(sizes_in(attributes)):
            raise UntraceableError(f"the shape {attributes['shape']} cannot be padded")
        return _with_shape(attributes, self._bounds)

    def actual_attributes(self, attributes: Attributes) -> Attributes:
        return _with_shape(attributes, self.size_of)

    def padded_specs(self, key: Any) -> Any:
        """A key, with the specs in its tuples padded."""
        if type(key) is tuple:
            return tuple(map(self.padded_specs, key))
        return self.padded(key) if type(key) is Spec else key


def sizes_in(attributes: Attributes) -> Sequence[int]:
    shape = attributes.get("shape")
    return shape if isinstance(shape, tuple) else ()


def _with_shape(attributes: Attributes, new: dict[int, int]) -> Attributes:
    if new.keys().isdisjoint(shape := sizes_in(attributes)):
        return attributes
    return attributes | {"shape": tuple([new.get(size, size) for size in shape])}


def _resized(spec: Spec, new: dict[int, int]) -> Spec:
    """A stride that is a multiple of inner sizes changes with them, and any other stays.

    With 20 as 29, the strides of a [4, 20] go from (20, 1) to (29, 1), but (50, 1) stay.
    """
    if new.keys().isdisjoint(spec.shape):
        return spec
    shape, strides = tuple([new.get(size, size) for size in spec.shape]), list(spec.strides)
    changed = [dim for dim, size in enumerate(spec.shape) if size in new and strides[dim]]
    for dim, stride in enumerate(spec.strides):
        inner = [at for at in changed if spec.strides[at] * spec.shape[at] <= stride]
        times, rest = divmod(stride, math.prod([spec.shape[at] for at in inner]))
        if not rest:
            strides[dim] = times * math.prod([shape[at] for at in inner])
    if changed and not _is_nested(shape, strides):
        raise UntraceableError(f"{spec} has no room for padding")
    return Spec(shape, tuple(strides), spec.dtype, spec.device, bool(changed) or spec.aligned)


def _is_nested(shape: Sequence[int], strides: Sequence[int]) -> bool:
    axes = sorted((stride, size) for stride, size in zip(strides, shape) if stride and size > 1)
    return all(outer >= inner * size for (inner, size), (outer, _) in itertools.pairwise(axes))
