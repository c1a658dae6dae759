"""Part of a CUDA graph as one kernel, in which each block runs all of it on a chunk of rows."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from retape._codegen.loops import POSITION
from retape._compiler.block_lowering import OVERFLOW, BlockLowering, OneBlock, TwoArenas
from retape._compiler.chunked import SUMMED, Chunked
from retape._compiler.ir import Graph
from retape._compiler.lowering import GraphPlan
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda import selftest
from retape._runtime.device import backend_of, device
from retape._runtime.locks import import_lazily
from retape._runtime.plan import Plan
from retape._runtime.spec import ALIGNMENT

if TYPE_CHECKING:
    from retape._codegen.cuda.block_plans import BlockPlan

_MOST_POINTERS, _MOST_NUMBERS, _MOST_STEPS = 160, 128, 1500  # for the parameters, and for NVVM
_LEAST_SHARE = 0.25  # of the values, that must fit in shared memory
_PACKING = 0.95  # what is left of an arena by its gaps


class _Place(NamedTuple):
    """An operand's first element for the first chunk, and the elements to the next chunk's."""

    first: Buffer
    step: int
    summed: bool

    @staticmethod
    def of(buffer: Buffer, step: int = 0, *, summed: bool = False, chunk: int = 0) -> _Place:
        return _Place(buffer.strided((), (), chunk * step), step, summed)


class _Kernel:
    """The loops of a block's plan, moved to the places of its operands and into shared memory."""

    def __init__(self, inner: Any, places: Sequence[_Place]) -> None:
        plans = import_lazily("retape._codegen.cuda.block_plans")
        self._extents: dict[_Place, int] = {}  # in bytes
        self._overflow = _Place(Buffer(POSITION, (), (), dtypes.uint8), 0, False)
        if isinstance(inner.arena, TwoArenas):
            self._overflow = self._overflow._replace(step=inner.arena.overflow.size)

        def moved(x: Buffer) -> Buffer:
            if x._slot == POSITION:
                return x
            if inner.holds(x) and x._byte_span[0] < OVERFLOW:
                return replace(x, _slot=plans.SHARED)
            if inner.holds(x):
                x, place = (
                    x.strided(x.shape, x.strides, -OVERFLOW // x.dtype.itemsize),
                    self._overflow,
                )
            else:
                place = places[x._slot]
            self._extents[place] = max(self._extents.get(place, 0), x._byte_span[1])
            aligned = (
                place.first.aligned and place.step * place.first.dtype.itemsize % ALIGNMENT == 0
            )
            return replace(x, _slot=list(self._extents).index(place), _slot_aligned=aligned)

        loops = [
            x._replace(inputs=tuple(map(moved, x.inputs)), outputs=tuple(map(moved, x.outputs)))
            for x in inner._backend.loops
        ]
        summed = [slot for slot, place in enumerate(self._extents) if place.summed]
        self.work: BlockPlan = plans.plan_block(loops, inner.arena.size, summed)
        self.value_bytes: int = inner.arena.size
        numbers_of = import_lazily("retape._codegen.cuda.elements").numbers_of
        numbers = {(x.dtype, x.tobytes()) for loop in loops for x in numbers_of(loop)}
        sizes = len(self._extents), len(numbers), len(loops)
        small = all(map(operator.le, sizes, (_MOST_POINTERS, _MOST_NUMBERS, _MOST_STEPS)))
        self.is_possible = small and not (inner._launches or inner._tables)

    def launch(self, plan: Plan, count: int) -> None:
        def memory(place: _Place, nbytes: int) -> Buffer:
            if place == self._overflow:
                return plan.scratch((count * place.step,), dtypes.uint8)
            extent = (count - 1) * place.step + nbytes // place.first.dtype.itemsize
            return place.first.strided((extent,), (1,))

        buffers, steps = [*starmap(memory, self._extents.items())], [x.step for x in self._extents]
        blocks = import_lazily("retape._codegen.cuda.blocks")
        blocks.launch_blocks(plan, self.work, buffers, steps, count)


@dataclass(frozen=True, eq=False)
class ChunkedOnGpu(Chunked):
    """A graph's outputs are the terms of the op's: `owners` tells whose. A sum has several.

    Values get about `room` bytes of shared memory; the rest wait in global memory's cache.
    """

    owners: Sequence[int] = ()
    room: float = math.inf

    def fitted(self, buffers: Sequence[Buffer], place: device, limit: int) -> ChunkedOnGpu | None:
        """This op with `limit` bytes of shared memory in a block, if that can be done and pays."""
        op, wanted = self, 0
        while op.room >= _LEAST_SHARE * wanted:
            kernels = [kernel for kernel, _ in op._kernels(buffers, place)]
            largest = max(kernels, key=lambda kernel: kernel.work.shared_bytes)
            if not all(kernel.is_possible for kernel in kernels):
                break
            if (excess := largest.work.shared_bytes - limit) <= 0:
                return op
            wanted = wanted or largest.value_bytes + 1
            op = replace(op, room=_PACKING * (min(op.room, largest.value_bytes) - excess))
        return None

    def _plan(self, plan: Plan, *buffers: Buffer) -> None:
        for kernel, count in self._kernels(buffers, plan._backend.device):
            kernel.launch(plan, count)

    def _kernels(self, buffers: Sequence[Buffer], place: device) -> Iterator[tuple[_Kernel, int]]:
        """Each with its number of blocks: one for whole chunks, and one for a shorter last."""
        whole = self.count - len(self.graphs) + 1
        for graph, first, count in zip(self.graphs, (0, whole), (whole, 1)):
            places = [
                _Place.of(x, self._step(x, axis), summed=axis == SUMMED, chunk=first)
                for x, axis in zip(buffers, self.axes)
            ]
            inputs = dict(zip(graph.inputs, places))
            outputs = [places[len(inputs) + owner] for owner in self.owners]
            terms = [x for (x, _), out in zip(graph.outputs, outputs) if out.summed]
            lowering = BlockLowering(graph, OneBlock(place), terms, self.room)
            for _ in lowering.steps():
                pass
            yield _Kernel(lowering.plan, [*(inputs[x] for x in lowering.sources), *outputs]), count


def is_trusted(graph: Graph, place: device) -> bool:
    """Whether the graph has no such kernel, or one of its kind has passed its self-test."""
    needs_trial = any(isinstance(call.op, ChunkedOnGpu) for call in graph.calls)
    return not needs_trial or selftest.passes_trial(Plan("", backend_of(place), 0), _blocks_work)


def _two_layers(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, total: Buffer) -> None:
    """`h = x @ weight.T`, `out = h @ weight` and `total = h.T @ x`, of square layers."""

    def multiply(a: Buffer, b: Buffer, result: Buffer) -> None:
        shape = (*result.shape, a.shape[1])
        left = a.strided(shape, (a.strides[0], 0, a.strides[1]))
        right = b.strided(shape, (0, *b.strides[::-1]))
        summed = result.strided((*result.shape, 1), (*result.strides, 0))
        plan.reduce(lambda over, p, q: over.sum(p * q), [left, right], [summed], dims=[2])

    multiply(x, weight.permute((1, 0)), hidden := plan.scratch(x.shape, x.dtype))
    multiply(hidden, weight, out)
    multiply(hidden.permute((1, 0)), x, total)


def _blocks_work(run: Callable[..., None], chunks: int = 3, rows: int = 16) -> bool:
    """Sums of small integers are exact, so the block and the plain kernels must agree."""

    def plain(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, totals: Buffer) -> None:
        for chunk in range(chunks):
            own, result, total = (
                y.narrow(0, chunk, 1).reshape(y.shape[1:]) for y in (x, out, totals)
            )
            _two_layers(plan, own, weight, result, total)

    def in_blocks(plan: Plan, *buffers: Buffer) -> None:
        inner = GraphPlan(OneBlock(plan._backend.device), len(buffers))  # type: ignore[arg-type]
        _two_layers(inner, *(x.strided(x.shape[-2:], x.strides[-2:]) for x in buffers))
        places = [_Place.of(x, x.strides[0] * (x.ndim == 3)) for x in buffers]
        _Kernel(inner, places).launch(plan, chunks)

    def results(planner: Callable[..., None]) -> list[bytes]:
        rng, by_rows = np.random.default_rng(0), (chunks, rows, 64)
        shapes = by_rows, (64, 64), by_rows, (chunks, 64, 64)
        run(planner, *(arrays := [rng.integers(-3, 4, x).astype(np.float32) for x in shapes]))
        return [x.tobytes() for x in arrays]

    if results(in_blocks) == results(plain):
        return True
    warnings.warn(
        "retape's kernel for a whole small network disagrees with its plain kernels on this GPU, "
        "so those will run instead, which is slower; please report this",
        RuntimeWarning,
        stacklevel=1,
    )
    return False
