"""One launch whose tasks each run a whole plan, on one chunk of its operands after another."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from retape._runtime import dtypes
from retape._runtime.backend import Backend
from retape._runtime.buffer import Buffer, Pointer
from retape._runtime.cpu.calling import Nested
from retape._runtime.cpu.jit import call, kernel
from retape._runtime.cpu.pool_layout import ABSOLUTE_BASE, FAULTS_BASE, FIRST_OPERAND_BASE
from retape._runtime.cpu.runner import address_of, fetch_add, words_at
from retape._runtime.layout import ceil_div
from retape._runtime.plan import Plan

Part = tuple[Plan, Sequence[tuple[Buffer, int]]]
"""A plan whose only scratch is its arena, and each operand with its stride between chunks."""

_LINE = 64


def serial(plan: Plan) -> Backend:
    """The plan's backend, as one thread sees it."""
    backend = copy.copy(plan._backend)
    backend.workers = 1
    return backend


def launch(plan: Plan, usual: Part, last: Part, count: int) -> None:
    """A task keeps its arena from chunk to chunk, and so in its cache.

    It takes whichever chunk is next, so a thread that comes late leaves its share to the others.
    """
    tasks, parts = min(count, plan.workers), (usual, last)
    lines = max(ceil_div(sum(inner._scratch.values()), _LINE) for inner, _ in parts)
    arenas = plan.scratch((tasks, lines * _LINE), dtypes.uint8)
    words = FIRST_OPERAND_BASE + max(len(operands) for _, operands in parts) + 1
    bases = plan.scratch((tasks, words + _LINE), dtypes.int64)
    if any(inner._faults for inner, _ in parts):
        _ = plan.faults  # asking for the words is what makes a plan check them

    def nested(inner: Plan, operands: Sequence[tuple[Buffer, int]]) -> Nested:
        moving = [(buffer, step * buffer.dtype.itemsize, 0) for buffer, step in operands]
        return Nested(inner, (*moving, (arenas, 0, arenas.strides[0])))

    routines = nested(*usual), nested(*last)
    plan.fill(taken := plan.scratch((1,), dtypes.int64), 0)
    plan.launch(run_chunks, routines, count, taken, bases, bases.strides[0], count=tasks)


@kernel
def run_chunks(
    start: int, stop: int, routines: Any, count: int, taken: Pointer, memory: Pointer, width: int
) -> None:
    for task in range(start, stop):
        bases = memory + task * width
        for _ in range(count):
            chunk = fetch_add(taken, 1)
            if chunk >= count:
                break
            routine = routines[1] if chunk == count - 1 else routines[0]
            table, places, outer = words_at(routine[0]), words_at(routine[1]), words_at(routine[2])
            bases[ABSOLUTE_BASE], bases[FAULTS_BASE] = 0, outer[FAULTS_BASE]
            for index in range(places[0]):
                place = places + (1 + 4 * index)
                moved = place[1] + chunk * place[2] + task * place[3]
                bases[FIRST_OPERAND_BASE + index] = outer[place[0]] + moved
            for index in range(1, table[1] + 1):
                row = table + 4 * index
                call((row[0], row[1], address_of(bases)), 0, row[2])
