"""A tensor inside `vmap`: one example to look at, and a whole batch underneath.

Only the tensor underneath, the physical one, has memory or a place on the tape.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any, NoReturn, Self

from retape._api.overrides import disabled_function
from retape._core import primitives
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec


@dataclasses.dataclass(frozen=True, eq=False)
class Level:
    """One call of a vmapped function. A Function's `vmap` gets it as `info`."""

    batch_size: int
    randomness: str = "error"
    number: int = dataclasses.field(default_factory=itertools.count().__next__)


Levels = tuple[Level, ...]  # the outermost first
_number, _batch_size = map(operator.attrgetter, ("number", "batch_size"))


class _NoMemory:
    """The storage of one example, which is nowhere."""

    def __init__(self, *, writable: bool) -> None:
        self.writable = writable

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "vmap: this tensor stands for a whole batch, so its values cannot be read (as by "
            "item(), `if` or a mask), and it cannot be used once the function has returned; use "
            "where(), or return the tensor"
        )


def _refusal(name: str) -> Any:
    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise RuntimeError(f"vmap: {name} does not work on a batched tensor; use func.grad")

    return refuse


def _in_place(name: str) -> Any:
    def become_view(self: Batched, *arguments: Any, **options: Any) -> Batched:
        view = getattr(self, name)(*arguments, **options)
        self._value, self._spec = view._value, view._spec
        return self

    return become_view


class Batched(Tensor):
    """`_value` has a dimension for each of `_levels`, and then those of an example."""

    __slots__ = ("_levels", "_value")
    _value: Tensor
    _levels: Levels
    _requires_grad = False
    _edge = _view_info = _grad = _hooks = None
    __torch_function__ = disabled_function

    backward, register_hook, retain_grad = map(_refusal, ("backward", "a hook", "retain_grad"))
    squeeze_, unsqueeze_, transpose_, t_ = map(
        _in_place, ("squeeze", "unsqueeze", "transpose", "t")
    )

    @property
    def _storage(self) -> Any:  # type: ignore[override]
        return _NoMemory(writable=self._value._storage.writable)

    @property
    def _offset(self) -> int:  # type: ignore[override]
        return self._value._offset

    @property
    def is_leaf(self) -> bool:
        return self._value.is_leaf

    @property  # type: ignore[misc]
    def data(self) -> Tensor:
        return _batched(self._value.data, self._levels)

    def detach(self) -> Tensor:
        return _batched(self._value.detach(), self._levels)

    def detach_(self) -> Self:
        self._value = self._value.detach()
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self._value.requires_grad_(requires_grad)
        return self

    def _gradient_edge(self) -> Edge | None:
        return self._value._gradient_edge()

    def _set_edge(self, edge: Edge | None) -> None:
        self._value._set_edge(edge)

    def _alike(self, new: Tensor) -> Tensor:
        """An example may then be written to it."""
        repeated = broadcast(new.detach(), self._levels)
        own: Tensor = primitives.copy(repeated, dtype=new.dtype, order=new._spec.order)
        return own.requires_grad_(new.requires_grad)

    def __repr__(self) -> str:
        return f"BatchedTensor(shape={list(self.shape)}, value={self._value!r})"


@functools.lru_cache(maxsize=1024)
def _example(spec: Spec, count: int) -> Spec:
    return Spec(spec.shape[count:], spec.strides[count:], spec.dtype, spec.device, spec.aligned)


def _batched(value: Tensor, levels: Levels) -> Tensor:
    if not levels:
        return value
    x = object.__new__(Batched)
    x._value, x._levels, x._spec = value, levels, _example(value._spec, len(levels))
    return x


def physical(x: Any) -> Any:
    return x._value if type(x) is Batched else x


def levels_of(*values: object) -> Levels:
    """Those at which any of the values is batched."""
    found: Levels = ()
    for x in values:
        if type(x) is Batched and x._levels != found:
            found = tuple(sorted({*found, *x._levels}, key=_number)) if found else x._levels
    return found


def _rearranged(value: Tensor, present: Levels, wanted: Levels) -> Tensor:
    """The first dimensions stand for `wanted`, which include all that they stood for."""
    if present == wanted:
        return value
    if not present:
        return primitives.expand(value, shape=(*map(_batch_size, wanted), *value._spec.shape))
    rest = value.shape[len(present) :]
    order = [present.index(level) for level in wanted if level in present]
    if order != sorted(order):
        value = primitives.permute(value, order=(*order, *range(len(order), value.ndim)))
    if len(wanted) > len(present):
        sizes = [level.batch_size if level in present else 1 for level in wanted]
        value = primitives.reshape(value, shape=(*sizes, *rest))
        value = primitives.expand(value, shape=(*map(_batch_size, wanted), *rest))
    return value


def batch(x: Tensor, levels: Levels) -> Tensor:
    """`x` as a batch along its first dimensions, one for each level."""
    if type(x) is not Batched:
        return _batched(x, levels)
    present = (*x._levels, *levels)
    wanted = tuple(sorted(present, key=_number))
    return _batched(_rearranged(x._value, present, wanted), wanted)


def unbatch(x: Tensor, levels: Levels) -> Tensor:
    """`x` with a first dimension for each level, along which it repeats if it was not batched."""
    if type(x) is not Batched:
        return _rearranged(x, (), levels)
    if x._levels == levels:
        return x._value
    others = tuple([level for level in x._levels if level not in levels])
    return _batched(_rearranged(x._value, x._levels, (*others, *levels)), others)


def broadcast(x: Tensor, levels: Iterable[Level]) -> Tensor:
    """`x`, batched at these levels too."""
    present = levels_of(x)
    lacking = tuple([level for level in levels if level not in present])
    return batch(unbatch(x, lacking), lacking) if lacking else x


def batched_like(x: Tensor, *others: object) -> Tensor:
    """`x`, batched wherever one of the others is, so that they can be written to a clone of it."""
    return broadcast(x, levels_of(*others))
