"""Copies, casts, and moves between devices."""

from __future__ import annotations

import enum
from copy import deepcopy
from typing import Any

import numpy as np

from retape._api import overrides
from retape._api.arguments import TensorOrNumber, number
from retape._api.registry import export
from retape._core import host, primitives
from retape._core.origins import warn
from retape._core.tensor import Tensor
from retape._core.writes import in_place
from retape._runtime import dtypes, layout
from retape._runtime.device import CPU, DeviceLike, resolve
from retape._runtime.dtypes import dtype
from retape._runtime.layout import Shape


class memory_format(enum.Enum):
    """The order of a tensor's dimensions in memory."""

    contiguous_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()
    preserve_format = enum.auto()

    def __repr__(self) -> str:
        return f"retape.{self.name}"

    __str__ = __repr__


contiguous_format, channels_last, channels_last_3d, preserve_format = memory_format
_RANKS = {channels_last: 4, channels_last_3d: 5}


def order_for(name: str, x: Tensor, format: memory_format) -> Shape | None:
    if format is preserve_format:
        return x._spec.order
    if format is contiguous_format:
        return None
    if _RANKS.get(format) != x.ndim:
        raise RuntimeError(
            f"{name}: memory_format={format!r} does not fit a {x.ndim}-d tensor; "
            "channels_last needs 4 dimensions and channels_last_3d needs 5"
        )
    return layout.channels_last_order(x.ndim)


def checked_dtype(name: str, given: Any) -> dtype | None:
    if given in (bool, int, float, complex):
        return dtypes.BY_NAME[np.dtype(given).name]
    if not isinstance(given, dtype | None):
        raise TypeError(f"{name}: dtype must be one such as retape.float32, not {given!r}")
    return given


def _warn_of_lost_part(name: str, x: Tensor, kind: dtype | None) -> None:
    if x._spec.dtype.is_complex and kind and not (kind.is_complex or kind is dtypes.bool):
        warn(f"{name}: a cast to {kind.name} discards the imaginary part; use .real")


@export("retape", "Tensor")
def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    """A copy that gradients flow through."""
    order = order_for("clone", input, memory_format)
    return primitives.copy(input, dtype=input.dtype, order=order)


@export("Tensor")
def is_contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Whether the elements lie in memory in this format, with no gaps."""
    fits = _RANKS.get(memory_format, self.ndim) == self.ndim
    return fits and self._spec.is_dense(order_for("is_contiguous", self, memory_format))


@export("Tensor")
def contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """This tensor if it is contiguous in this format, otherwise a copy that is."""
    return self if is_contiguous(self, memory_format) else clone(self, memory_format=memory_format)


def destination(name: str, targets: tuple[Any, ...], device: Any, kind: Any) -> tuple[Any, Any]:
    """The device and dtype that the arguments of a `to` ask for; None leaves either as it is."""
    for position, target in enumerate(targets):
        if isinstance(target, Tensor):
            device, kind = target.device, target.dtype
        elif isinstance(target, dtype | type):
            kind = target
        elif isinstance(target, DeviceLike) and not isinstance(target, bool):
            device = target
        elif not (target is None or (position and isinstance(target, bool))):  # a flag
            raise TypeError(f"{name}: expected a device, a dtype or a tensor, got {target!r}")
    return None if device is None else resolve(device), checked_dtype(name, kind)


@export("Tensor")
def to(
    self: Tensor,
    *targets: DeviceLike | dtype | Tensor | None,
    device: DeviceLike | None = None,
    dtype: dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """This tensor on a device, with a dtype, or both; itself if nothing changes."""
    place, kind = destination("to", targets, device, dtype)
    if len(targets) > 2 and isinstance(targets[-2], bool):  # non_blocking and copy, by position
        copy = bool(targets[-1])
    result = self if place in (None, self.device) else primitives.transfer(self, to=place)
    reorder = memory_format is not preserve_format and not is_contiguous(result, memory_format)
    if reorder or kind not in (None, self.dtype) or (copy and result is self):
        _warn_of_lost_part("to", self, kind)
        order = order_for("to", result, memory_format)
        result = primitives.copy(result, dtype=kind or self.dtype, order=order)
    return result


@export("Tensor")
def cpu(self: Tensor) -> Tensor:
    """This tensor on the CPU."""
    return to(self, CPU)


@export("Tensor")
def cuda(self: Tensor, device: DeviceLike | None = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a GPU."""
    return to(self, "cuda" if device is None else device)


@export("Tensor")
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of another."""
    return to(self, other)


def _caster(name: str, kind: dtype) -> Any:
    def method(self: Tensor) -> Tensor:
        _warn_of_lost_part(name, self, kind)
        return primitives.cast(self, kind)

    method.__doc__ = f"This tensor as {kind.name}."
    return export(f"Tensor.{name}")(method)


_as_bool, _as_byte = _caster("bool", dtypes.bool), _caster("byte", dtypes.uint8)
_as_char, _as_short = _caster("char", dtypes.int8), _caster("short", dtypes.int16)
_as_int, _as_long = _caster("int", dtypes.int32), _caster("long", dtypes.int64)
_as_half, _as_bfloat16 = _caster("half", dtypes.float16), _caster("bfloat16", dtypes.bfloat16)
_as_float, _as_double = _caster("float", dtypes.float32), _caster("double", dtypes.float64)
_as_cfloat, _as_cdouble = _caster("cfloat", dtypes.complex64), _caster("cdouble", dtypes.complex128)


@export("Tensor")
def copy_(self: Tensor, src: TensorOrNumber, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`, which is broadcast, cast and moved as needed."""
    if not isinstance(src, Tensor):
        return fill_(self, src)
    if layout.broadcast_shapes("copy_", [self.shape, src.shape]) != self.shape:
        raise RuntimeError(
            f"copy_: shape {list(src.shape)} does not broadcast to {list(self.shape)}; reshape it"
        )
    _warn_of_lost_part("copy_", src, self.dtype)
    source = src if src.device is self.device else primitives.transfer(src, to=self.device)
    in_place(primitives.assign, self, self, source)
    return self


@export("Tensor")
def fill_(self: Tensor, value: TensorOrNumber) -> Tensor:
    """Overwrite every element with a number or a 0-d tensor."""
    if not isinstance(value, Tensor):
        value = number("fill_", value, stored_as=self.dtype)
        value = primitives.filled(self._spec.like(()), value)
    if value.ndim:
        raise RuntimeError(f"fill_: the value must be 0-d, not {list(value.shape)}; use copy_")
    target = self
    for dim, (size, step) in enumerate(zip(self.shape, self.stride())):
        if size > 1 and step == 0:  # an expanded dimension holds one element
            target = primitives.narrow(target, dim=dim, start=0, length=1, step=1)
    copy_(target, value)
    return self


@export("Tensor")
def zero_(self: Tensor) -> Tensor:
    """Overwrite every element with zero."""
    return fill_(self, 0)


as_subclass = export("Tensor")(overrides.as_subclass)


def attached(x: Tensor) -> dict[str, Any]:
    """What a user or a subclass has attached to a tensor."""
    return {name: value for name, value in vars(x).items() if not hasattr(Tensor, name)}


def _posing_as(x: Tensor, values: Tensor) -> Tensor:
    values.__class__ = type(x)
    return values.requires_grad_(x.requires_grad)


@export("Tensor.__copy__")
def _shallow_copy(self: Tensor) -> Tensor:
    twin = _posing_as(self, self.detach())
    vars(twin).update(attached(self))
    return twin


@export("Tensor.__deepcopy__")
def _deep_copy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: a copy would lose this tensor's history; detach() it first")
    twin = memo[id(self)] = _posing_as(self, clone(self.detach()))
    vars(twin).update(deepcopy(attached(self), memo))
    if type(self) is Tensor:  # as in PyTorch, a Parameter leaves its gradient behind
        twin.grad = deepcopy(self.grad, memo)
    return twin


@export("Tensor.__reduce_ex__")
def _pickled(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    stored, order = host.as_array(self), self._spec.order
    contents = np.array(stored.transpose(order), order="C"), order, self.dtype, str(self.device)
    return _unpickled, (type(self), *contents, self.requires_grad), attached(self) or None


def _unpickled(
    cls: type[Tensor], values: Any, order: Shape, kind: dtype, device: str, requires_grad: bool
) -> Tensor:
    """Pickles name this function, so it keeps its module, name and parameters."""
    stored = host.upload(values, kind, resolve(device))
    restored = primitives.permute(stored, order=primitives.inverted(order)).detach()
    restored.__class__ = cls
    return restored.requires_grad_(requires_grad)
