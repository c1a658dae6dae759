"""A chunk's graph as the loops of one CUDA block, with its values in shared memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from retape._codegen.loops import Cuts, Loop
from retape._compiler.arena import Arena
from retape._compiler.fused import Fused
from retape._compiler.ir import Call, Graph, Value
from retape._compiler.lowering import Lowering
from retape._runtime.buffer import Buffer
from retape._runtime.device import device
from retape._runtime.plan import Plan

OVERFLOW = 1 << 30
"""Offsets from this one on stand for the block's own part of global memory."""

_LONGEST_SUM, _PIECE = 512, 64  # terms that one thread adds up
_REREAD = 8  # how much dearer global memory is for the operand of a product


class OneBlock:
    """A backend that only collects loops."""

    workers, overlap = 1, 0

    def __init__(self, place: device) -> None:
        self.device, self.loops = place, list[Loop]()

    def cuts(self, loop: Loop) -> Cuts:
        terms = math.prod(loop.reduced)
        return Cuts(min(terms // _PIECE, _LONGEST_SUM) if terms > _LONGEST_SUM else 1)

    def launch_loop(self, plan: Plan, loop: Loop) -> None:
        self.loops.append(loop)


class TwoArenas(Arena):
    """Shared memory, and the `overflow`, from which it takes while it `overflows`."""

    def __init__(self) -> None:
        super().__init__()
        self.overflow, self.overflows = Arena(), False

    def take(self, nbytes: int) -> int:
        return OVERFLOW + self.overflow.take(nbytes) if self.overflows else super().take(nbytes)

    def give_back(self, start: int) -> None:
        self.overflow.give_back(start - OVERFLOW) if start >= OVERFLOW else super().give_back(start)


class BlockLowering(Lowering):
    """It keeps about `room` bytes of values in shared memory.

    The `terms` of sums go straight to those sums' memory in any layout, as nothing reads them.
    """

    def __init__(self, graph: Graph, backend: Any, terms: Sequence[Value], room: float) -> None:
        self._terms = {term._root for term in terms}
        super().__init__(graph, backend)
        self.plan.loops_only = True
        self.plan.arena = self._arenas = TwoArenas()
        self._evicted = self._least_used(room)

    def _claim(self, value: Value, place: Buffer) -> bool:
        if value in self._terms:
            return self._buffers.setdefault(value, place) is place
        return super()._claim(value, place)

    def _least_used(self, room: float) -> Collection[Value]:
        """The values that wait longest for each of their uses, as many as must go."""
        uses = {x: 1 for x in self._made_at if x not in self._buffers}
        for call in self.kernels:
            op = call.op
            summing = (op.head.inputs if op.head else ()) if isinstance(op, Fused) else call.inputs
            for at, x in enumerate(call.inputs):
                if x and x._root in uses:
                    uses[x._root] += _REREAD if at < len(summing) else 1
        lives = {x: slice(self._made_at[x], self._last_read.get(x, 0) + 1) for x in uses}
        held, evicted = np.zeros(len(self.kernels) + 1), set()
        for x, life in lives.items():
            held[life] += x.spec.nbytes
        for x in sorted(uses, key=lambda x: (lives[x].start - lives[x].stop) / uses[x]):
            if held[lives[x]].max(initial=0) > room:
                held[lives[x]] -= x.spec.nbytes
                evicted.add(x)
        return evicted

    def _room_for(self, value: Value, call: Call, dying: list[Value]) -> Buffer:
        self._arenas.overflows = evicted = value in self._evicted
        alike = [x for x in dying if (x in self._evicted) == evicted]
        others = [x for x in dying if x not in alike]
        place = super()._room_for(value, call, alike)
        dying[:], self._arenas.overflows = alike + others, False
        return place
