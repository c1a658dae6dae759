"""An epilogue as a function that a heavy kernel calls on its results."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from retape._codegen import loops
from retape._codegen.cuda import addressing
from retape._codegen.cuda.addressing import Access
from retape._codegen.cuda.elements import Body, Elements, operands_argument
from retape._codegen.loops import POSITION, Loop
from retape._codegen.scalar import as_tuple
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.toolchain.intrinsics import load_lanes
from retape._runtime.cuda.toolchain.language import emits, types
from retape._runtime.dtypes import compute_dtype

if TYPE_CHECKING:
    from retape._runtime.plan import Epilogue, Plan


class EpilogueFunction(NamedTuple):
    """An epilogue as a device function, `finish(argument, index, results, at)`.

    It reads `lanes` results from `results[at]` on, whose row-major position is `index * lanes`.
    Give tuples for `index` and `at` to finish several, so that their operands' loads overlap.
    Build the kernel around `finish`, which many plans share; pass it `argument` and `lanes`.
    """

    finish: Any
    argument: tuple[Any, ...]
    lanes: int


def epilogue_routine(plan: Plan, epilogue: Epilogue, run: int) -> EpilogueFunction:
    """`run` tells how many results lie side by side in the kernel; `lanes` will divide it."""
    out = epilogue.outputs[0]
    results = Buffer(POSITION, out.shape, layout.dense_strides(out.shape), compute_dtype(out.dtype))
    values = [loops.element(buffer, out.ndim, ()) for buffer in (results, *epilogue.operands)]
    stores = list(zip(epilogue.outputs, as_tuple(epilogue.function(*values)), strict=True))
    loop = loops.make_loop(stores, out.shape, (), {}, reorder=False)
    buffers, index = loop.inputs + loop.outputs, addressing.index_type(loop)

    # The kernel holds both the vector and the scalar code, so alignment makes no new variant.
    body = Body(loop.program, tuple(map(_best_access, buffers)), addressing.most_lanes(loop))
    whole = run % body.lanes == loop.kept[-1] % body.lanes == 0
    lanes = body.lanes if whole and body == Body.of(loop, body.lanes) else 1
    argument = (
        operands_argument(plan, loop, buffers, index),
        addressing.padded_axes_argument(loop.kept, [b.strides for b in buffers], lanes, index),
        np.bool_(lanes > 1),
    )
    return EpilogueFunction(_finish(body, _results_of(loop)), argument, lanes)


def _best_access(buffer: Buffer) -> Access:
    if buffer._slot == POSITION:
        return Access.STRIDED
    return {0: Access.REPEATED, 1: Access.VECTOR}.get(buffer.strides[-1], Access.STRIDED)


def _results_of(loop: Loop) -> tuple[int, ...]:
    """The instruction that stands for the kernel's result, unless the epilogue ignores that."""
    return tuple(
        place
        for place, instruction in enumerate(loop.program.instructions)
        if instruction.op == "input" and loop.inputs[instruction.detail]._slot == POSITION
    )


@functools.cache
def _finish(vector: Body, given: tuple[int, ...]) -> Any:
    scalar = Body(vector.program, (Access.REPEATED,) * len(vector.accesses), 1)

    def signature(argument: Any, index: Any, results: Any, at: Any) -> Any:
        kinds = addressing.offsets_type(argument[1]).dtype, types.int64
        if hasattr(index, "types"):
            kinds = types.UniTuple(kinds[0], len(index)), types.UniTuple(kinds[1], len(index))
        return types.void(argument, kinds[0], results, kinds[1])

    @emits(signature)
    def finish(
        builder: ir.IRBuilder, argument: Any, index: Any, results: ir.Value, at: Any
    ) -> None:
        operands, axes, wide = argument
        indices, places = (index, at) if isinstance(index, tuple) else ((index,), (at,))
        offsets = [addressing.emit_offsets(builder, axes, own) for own in indices]
        with builder.if_else(wide) as branches:
            for branch, body in zip(branches, (vector, scalar)):
                with branch:
                    elements, finished = Elements(builder, body, operands), []
                    for own, place in zip(offsets, places):
                        values = load_lanes(builder, builder.gep(results, [place]), body.lanes)
                        finished.append([dict.fromkeys(given, value) for value in values])
                        elements.compute(body.program.results, own, finished[-1])
                    for own, rows in zip(offsets, finished):
                        elements.store(range(len(body.program.results)), own, rows)

    return finish
