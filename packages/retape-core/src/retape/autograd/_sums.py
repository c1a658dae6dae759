"""Adds up the gradients that meet at an edge, in time that grows only with their own sizes."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from retape._core import primitives
from retape._core.op import op, takes_complex, takes_half
from retape._core.primitives import Slice, Window
from retape._core.state import state
from retape._core.tensor import Tensor
from retape._runtime.buffer import Buffer
from retape._runtime.layout import Shape
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec
from retape._transforms.batching import Batch
from retape.autograd._zeros import ZERO, Zero, tied

_FEW_SLICES = 8  # so many a graph pastes one by one, since its passes can see through that


@op()
def add_slices(base: Spec | None, *parts: Spec, shape: Shape, windows: tuple[Window, ...]) -> Spec:
    """A copy of `base`, or else zeros, with each part added where `narrow` would look."""
    like = parts[0] if base is None or base.nbytes <= base.dtype.itemsize else base
    return like.like(shape, order=like.order)


@add_slices.planner()
def _(plan: Plan, base: Buffer | None, *buffers: Buffer, shape: Shape, windows: Any) -> None:
    *parts, out = buffers
    places = [out.narrow(*window) for window in windows]
    if base is None and _tile(windows, out.shape):
        for part, place in zip(parts, places):
            plan.copy(part, place)
        return
    if base is None:
        plan.fill(out, 0)
    else:
        plan.copy(base, out)
    for part, place in zip(parts, places):
        plan.map(operator.add, [place, part], [place])


def _tile(windows: Sequence[Window], shape: Shape) -> bool:
    """Whether the windows show each element once."""
    dim, end = windows[0].dim, 0
    for window in sorted(windows):
        if window != (dim, end, window.length, 1):
            return False
        end += window.length
    return end == shape[dim]


add_slices.gradients(
    base=lambda grad: grad,
    parts=lambda grad, windows, wanted: [
        primitives.narrow(grad, **window._asdict()) if want else None
        for window, want in zip(windows, wanted)
    ],
)


takes_complex(add_slices)
takes_half(add_slices)


@add_slices.batching
def _(batch: Batch, *inputs: Tensor | None, shape: Shape, windows: Sequence[Window]) -> Any:
    operands = [None if x is None else batch.expand(x) for x in inputs]
    moved = tuple(window._replace(dim=window.dim + 1) for window in windows)
    return add_slices(*operands, shape=(batch.size, *shape), windows=moved)


def _plus_slices(total: Tensor | None, slices: Sequence[Slice]) -> Any:
    spec = slices[0].whole
    if len(slices) > (_FEW_SLICES if state.tracer.builds_graph else 1):
        parts, windows, _ = zip(*slices)
        return add_slices(total, *parts, shape=tuple(spec.shape), windows=windows)
    for part, window, _ in slices:
        pasted = primitives.slice_scatter(primitives.filled(spec, 0), part, **window._asdict())
        total = pasted if total is None else primitives.add(total, pasted)
    return total


@dataclasses.dataclass(slots=True)
class _Waiting:
    """Slices that wait to be added at once, until they have as many elements as the whole."""

    room: int
    slices: list[Slice]


class Sums:
    """The gradient so far at each edge that one has reached. `call` computes each step."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.totals: dict[Any, Tensor | Zero] = {}
        self.waiting: dict[Any, _Waiting] = {}
        self._call = call

    def add(self, at: Hashable, grad: Tensor | Zero | Slice) -> None:
        if type(grad) is Slice:
            self._add_slice(at, grad)
        elif (total := self.totals.get(at, ZERO)) is ZERO:
            self.totals[at] = grad  # type: ignore[assignment]
        elif type(grad) is Zero:
            self.totals[at] = self._call(tied, total, [grad.edge])
        elif type(total) is Zero:
            self.totals[at] = self._call(tied, grad, [total.edge])
        else:
            self.totals[at] = self._call(primitives.add, total, grad)

    def _add_slice(self, at: Hashable, grad: Slice) -> None:
        self.totals.setdefault(at, ZERO)
        if (waiting := self.waiting.get(at)) is None:
            waiting = self.waiting[at] = _Waiting(grad.whole.numel, [])
        waiting.slices.append(grad)
        waiting.room -= grad.part._spec.numel
        if waiting.room <= 0:
            self.settle([at])

    def settle(self, places: Iterable[Hashable]) -> None:
        """Bring these edges' totals up to date."""
        for at in filter(self.waiting.__contains__, places):
            slices, total = self.waiting.pop(at).slices, self.totals[at]
            if isinstance(total, Zero):
                self.add(at, self._call(_plus_slices, None, slices))
            else:
                self.totals[at] = self._call(_plus_slices, total, slices)
