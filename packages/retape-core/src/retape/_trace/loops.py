"""Deferral with no decorator: finds where the passes of a loop begin and end."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import Any

from retape._core.op import Attributes, Inputs, Op
from retape._core.state import install_tracers
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._trace.deferral import Deferrer
from retape._trace.trace import Trace
from retape._trace.tree import Tree

_setting = os.environ.get("RETAPE_COMPILE") or "1"
if _setting not in ("0", "1"):
    raise ValueError(f"RETAPE_COMPILE={_setting!r} is not a switch; use 0 or 1")
ENABLED = _setting == "1"

LEAST_GAIN = 8  # of a trace, to pay for its flush
_LOSSES_TO_PRUNE = 8  # in which time a longer trace that begins in the same way shows itself
_LONG_RUN = 1024  # calls with no boundary, after which one is looked for

TREE = Tree("a loop", eager_to_compile=False)


class LoopDeferrer(Deferrer):
    """A boundary is a read, or the end of an optimizer's step.

    A loop that has neither gets one after every other backward pass, or else when a long run of
    calls comes to one like its first.
    """

    def __init__(self) -> None:
        super().__init__(TREE)
        self._first: object = None

    def _restart(self) -> None:
        super()._restart()
        self._calls = self._passes = 0

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor] | None:
        self._calls += 1
        if self._calls == 1 or self._calls > _LONG_RUN:
            self._look_for_a_period(op, inputs)
        return Deferrer.call(self, op, inputs, attributes, targets)

    def _look_for_a_period(self, op: Op, inputs: Inputs) -> None:
        call = op, *[getattr(x, "_spec", None) for x in inputs]
        if self._calls > 1 and (call == self._first or self._calls > 8 * _LONG_RUN):
            self.flush("a loop has run long with no read")
            self._restart()
            self._calls = 1
        if self._calls == 1:
            self._first = call

    def differentiate(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        found = super().differentiate(seeds, nodes, goals, retain_graph=retain_graph)
        self._passes += not retain_graph
        if self._passes > 1:
            self.flush("a second backward pass has ended with no optimizer's step")
            self._restart()
        return found

    def end_step(self) -> None:
        self.flush("an optimizer's step ends")
        self._restart()

    def _is_worth_compiling(self, trace: Trace) -> bool:
        last = trace.steps[-1]
        if last.gain > LEAST_GAIN:
            for step in () if last.pays else trace.steps:
                step.pays = True
            return True
        last.losses += 1
        if last.losses % _LOSSES_TO_PRUNE == 0:
            self.tree.prune(trace.steps)
        return len(trace.steps) > LEAST_GAIN  # while it stays, a graph beats calls one by one


if ENABLED:
    install_tracers(LoopDeferrer)
