"""What a plugin's CPU kernels are written with. Importing this loads Numba.

    @cpu.kernel
    def scale(start: int, stop: int, x: Pointer, out: Pointer, by: float) -> None:
        for i in range(start, stop):
            out[i] = x[i] * cpu.cast(by, out)

    plan.launch(scale, x, out, 0.5, count=out.numel, grain=16384)

Threads take `grain` tasks at a time. `pointer + n` is a pointer `n` elements on.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from retape._codegen import loops
from retape._codegen.cpu import templates
from retape._codegen.cpu.simd import Simd, prefetch, settle
from retape._codegen.scalar import as_tuple
from retape._runtime.buffer import Buffer, Pointer
from retape._runtime.cpu.calling import Routine
from retape._runtime.cpu.jit import call, cast, inline, kernel, stack_memory
from retape._runtime.cpu.target import L1_BYTES, L2_BYTES, VECTOR_BYTES, VECTOR_REGISTERS
from retape._runtime.plan import Epilogue, Launch, Plan

__all__ = [
    "L1_BYTES",
    "L2_BYTES",
    "VECTOR_BYTES",
    "VECTOR_REGISTERS",
    "Simd",
    "call",
    "cast",
    "epilogue_routine",
    "inline",
    "kernel",
    "only_if",
    "prefetch",
    "settle",
    "stack_memory",
]


def epilogue_routine(plan: Plan, epilogue: Epilogue, results: Buffer) -> Routine:
    """A kernel argument that finishes `results`, which may be the epilogue's first output.

    `call(routine, start, stop)` finishes those from `start` to `stop`, in row-major order.
    """
    values = [loops.element(buffer, results.ndim, ()) for buffer in (results, *epilogue.operands)]
    stores = list(zip(epilogue.outputs, as_tuple(epilogue.function(*values)), strict=True))
    return templates.routine(plan, loops.make_loop(stores, results.shape, (), {}, reorder=False))


@contextlib.contextmanager
def only_if(plan: Plan, condition: Buffer) -> Iterator[None]:
    """The kernels launched in this block run only if earlier ones left `condition[0]` nonzero."""
    first = len(plan._launches)
    yield
    plan._launches[first:] = [
        Launch(_conditional, (condition, Routine(body, arguments)), geometry)
        for body, arguments, geometry in plan._launches[first:]
    ]


@kernel
def _conditional(start: int, stop: int, condition: Pointer, routine: Any) -> None:
    if condition[0]:
        call(routine, start, stop)
