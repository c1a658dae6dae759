"""Adapters from the planners that plugins declare to the one form that an op calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from retape._runtime.buffer import Buffer
from retape._runtime.dtypes import HALF_PRECISION, float32
from retape._runtime.plan import Epilogue, Plan

if TYPE_CHECKING:
    from retape._core.op import Op


@dataclass(frozen=True)
class EpiloguePlanner:
    """A planner whose last buffer is an epilogue."""

    function: Callable[..., None]

    def __call__(self, plan: Plan, *buffers: Buffer, **attributes: Any) -> None:
        self.function(plan, *buffers[:-1], Epilogue.storing(buffers[-1]), **attributes)


@dataclass(frozen=True)
class DensePlanner:
    """A planner that needs row-major buffers."""

    function: Callable[..., None]
    op: Op

    def __call__(self, plan: Plan, *buffers: Buffer, **attributes: Any) -> None:
        inputs, outputs = buffers[: -len(self.op._outputs)], buffers[-len(self.op._outputs) :]
        if len(inputs) > len(self.op._inputs):
            raise TypeError(f"{self.op.name}: dense=True needs each output named in op(outputs=)")
        drafts = [
            plan.dense(out) if out.is_dense() else plan.scratch(out.shape, out.dtype)
            for out in outputs
        ]
        self.function(plan, *(x and plan.dense(x) for x in inputs), *drafts, **attributes)
        for draft, out in zip(drafts, outputs):
            if not out.is_dense():
                plan.copy(draft, out)


@dataclass(frozen=True)
class PartsPlanner:
    """A planner that takes complex buffers one part at a time."""

    function: Callable[..., None]

    def __call__(self, plan: Plan, *buffers: Buffer, **attributes: Any) -> None:
        pairs = [x.parts if x and x.dtype.is_complex else (x, x) for x in buffers]
        for operands in dict.fromkeys(zip(*pairs)):  # which are one and the same if all are real
            self.function(plan, *operands, **attributes)


def plan_widened(
    planner: Callable[..., None],
    plan: Plan,
    inputs: Sequence[Buffer | None],
    outputs: Sequence[Buffer],
    attributes: dict[str, Any],
) -> None:
    """Call a planner with float32 in place of each half-precision buffer."""
    drafts = [
        plan.scratch(x.shape, float32, order=x.order) if x.dtype in HALF_PRECISION else x
        for x in outputs
    ]
    planner(plan, *(x and plan.widened(x) for x in inputs), *drafts, **attributes)
    for draft, out in zip(drafts, outputs):
        plan.copy(draft, out)
