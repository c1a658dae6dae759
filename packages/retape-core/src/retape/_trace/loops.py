"""Deferral with no decorator: finds where the passes of a loop begin and end."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import Any

from retape._core.op import Inputs, Op
from retape._core.state import install_tracers
from retape._core.tensor import Edge, Tensor
from retape._trace.deferral import Deferrer
from retape._trace.tree import Tree

_setting = os.environ.get("RETAPE_COMPILE") or "1"
if _setting not in ("0", "1"):
    raise ValueError(f"RETAPE_COMPILE={_setting!r} is not a switch; use 0 or 1")
ENABLED = _setting == "1"

_LONG_RUN = 1024  # calls with no boundary, after which one is looked for

TREE = Tree("a loop", eager_to_compile=False)


class LoopDeferrer(Deferrer):
    """A boundary is a read, or the end of an optimizer's step.

    A loop that has neither gets one after every other backward pass, or else when a long run of
    calls comes to one like its first.
    """

    def __init__(self) -> None:
        super().__init__(TREE)

    def _restart(self) -> None:
        super()._restart()
        self._passes = 0
        self._first: object = None

    def _take_stock(self, op: Op, inputs: Inputs) -> None:
        """Note a run's first call, and once the run is long, look for it in each."""
        call = op, *[getattr(x, "_spec", None) for x in inputs]
        if self._first and (call == self._first or self._countdown < -7 * _LONG_RUN):
            self.flush("a loop has run long with no read")
            self._restart()
        if self._first is None:
            self._first, self._countdown = call, _LONG_RUN - 1

    def differentiate(
        self, seeds: Sequence[tuple[Edge, Tensor]], goals: Collection[Edge] | None, retains: bool
    ) -> dict[Any, Any]:
        found = super().differentiate(seeds, goals, retains)
        self._passes += not retains
        if self._passes > 1:
            reason = "a second backward pass has ended with no optimizer's step"
            self._flush(reason, in_background=True)
            self._restart()
        return found

    def end_step(self) -> None:
        self._flush("an optimizer's step ends", in_background=True)
        self._restart()


if ENABLED:
    install_tracers(LoopDeferrer)
