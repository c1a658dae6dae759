"""Where a value must lie in memory for a view of it to land in a given place."""

from __future__ import annotations

from retape._compiler.ir import Value
from retape._core import primitives
from retape._core.op import View
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.spec import Spec


def unviewed(value: Value, place: Buffer) -> tuple[Value, Buffer] | None:
    """The computed value that `value` shows all of, and where it must be for that to be `place`."""
    while (call := value.call) is not None and isinstance(call.op, View):
        value = call.inputs[0]
        if call.op is primitives.permute:
            place = place.permute(primitives.inverted(call.attributes["order"]))
        elif call.op is primitives.reshape and (
            layout.reshaped_strides(place.shape, place.strides, value.spec.shape) is not None
        ):
            place = place.reshape(value.spec.shape)
        else:
            return None
    return (value, place) if call is not None and place.is_dense(place.order) else None


def same_layout(a: Spec | Buffer, b: Spec | Buffer) -> bool:
    return a.shape == b.shape and all(
        n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides)
    )
