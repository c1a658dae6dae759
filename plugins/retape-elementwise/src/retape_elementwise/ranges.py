"""Integer operands that lie outside the range of the dtype that they are promoted to.

Wrapping them round is right for sums and products, whose results wrap alike. It is wrong for an op
that compares or divides.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape.plugin import number, promote

_NARROW = {
    kind: range(retape.iinfo(kind).min, retape.iinfo(kind).max + 1)
    for kind in (retape.uint8, retape.int8, retape.int16, retape.int32)
}


def _may_wrap(value: Any, kind: retape.dtype) -> bool:
    if isinstance(value, Tensor):  # a 0-d one does not widen the others
        return value.dtype.itemsize > kind.itemsize
    return isinstance(value, int | np.integer) and int(value) not in _NARROW[kind]


def widened(name: str, values: Sequence[Any], promoted: Sequence[Tensor]) -> Sequence[Tensor]:
    """`promoted`, or the `values` as int64 if promoting them may have changed one."""
    kind = promoted[0].dtype
    if kind not in _NARROW or not any(_may_wrap(value, kind) for value in values):
        return promoted
    return promote(name, *(x.long() if isinstance(x, Tensor) else x for x in values))


def promote_or_refuse(name: str, *values: Any) -> Sequence[Tensor]:
    """`promote`, but a number that the dtype cannot hold is an error."""
    operands = promote(name, *values)
    if not (kind := operands[0].dtype).is_floating_point:
        for value in values:
            if isinstance(value, int | np.integer):
                number(name, value, stored_as=kind)
    return operands
