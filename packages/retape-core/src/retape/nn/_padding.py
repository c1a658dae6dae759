"""Padding layers. Margins are (before, after) from the last dimension on, or one for all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from retape._api.arguments import integers
from retape._core.tensor import Tensor
from retape.nn import functional as F
from retape.nn._module import Module


class _Pad(Module):
    _mode: ClassVar[str] = "constant"
    _rank: ClassVar[int]
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        margins = integers(type(self).__name__, padding)
        self.padding = margins if isinstance(padding, Sequence) else margins * 2 * self._rank

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


class _ConstantPad(_Pad):
    _printed_attributes = ("padding", "value")

    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the mirror image about the edge."""

    _mode, _rank = "reflect", 1


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with the mirror image about the edge."""

    _mode, _rank = "reflect", 2


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with the mirror image about the edge."""

    _mode, _rank = "reflect", 3


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the edge."""

    _mode, _rank = "replicate", 1


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the edge."""

    _mode, _rank = "replicate", 2


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the edge."""

    _mode, _rank = "replicate", 3


class CircularPad1d(_Pad):
    """Pads the last dimension with values from the opposite side."""

    _mode, _rank = "circular", 1


class CircularPad2d(_Pad):
    """Pads the last two dimensions with values from the opposite side."""

    _mode, _rank = "circular", 2


class CircularPad3d(_Pad):
    """Pads the last three dimensions with values from the opposite side."""

    _mode, _rank = "circular", 3
