"""Runs a small network's whole chain of kernels on one chunk of the batch at a time.

A chunk's values then stay in one core's cache, and threads meet once instead of at every kernel.
On a GPU they stay in one block's shared memory, and the chain is one launch.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from retape._compiler.chunked import SUMMED, Axis, Chunked
from retape._compiler.chunked_on_gpu import ChunkedOnGpu
from retape._compiler.ir import Builder, Call, Graph, Value, ancestry, effects_among
from retape._compiler.passes.dce import eliminate_dead_code
from retape._compiler.passes.fusion import fuse
from retape._compiler.passes.rows import Split, is_product, is_rowwise, split_of
from retape._compiler.passes.terms import by_terms, count_terms
from retape._compiler.passes.widening import pastes_rows, widen_windows
from retape._core import primitives
from retape._core.effects import Effect
from retape._core.op import View
from retape._runtime.buffer import Buffer
from retape._runtime.device import CPU, backend_of
from retape._runtime.dtypes import any_half
from retape._runtime.layout import Shape, ceil_div
from retape._runtime.spec import Spec

_VALUE_BYTES = 32 << 10  # of the widest value in a chunk
_VECTOR_BYTES, _WORTH_TURNING = 64, 1.05  # the widest vectors, and a ratio of their empty lanes
_FEWEST_ROWS, _FEWEST_PRODUCTS = 32, 3
_BLOCK_VALUES = 1024  # elements of the widest value in a block's chunk
_BLOCK_ROWS, _MOST_BLOCK_ROWS, _WAVES_PER_ROW = 4, 64, 1
_MOST_TERMS = 2000
_ROWS_OVER_WEIGHTS = 4  # in bytes: each chunk reads all weights, and writes all their gradients


def run_in_chunks(graph: Graph) -> Graph:
    """On a GPU, where launches cost the most, further batches get their chunks too."""
    chunked = _with_one_region(graph)
    if chunked is graph or graph.calls[0].outputs[0].spec.device is CPU:
        return chunked
    return run_in_chunks(chunked)


def _with_one_region(graph: Graph) -> Graph:
    products = [call for call in graph.calls if is_product(call) or is_rowwise(call)]
    if len(products) < _FEWEST_PRODUCTS:
        return graph
    ((rows, _),) = Counter(max(call.outputs[0].spec.shape) for call in products).most_common(1)
    if rows < 2 * _FEWEST_ROWS:
        return graph
    region = _Region(graph, rows)
    if region.products < len(products) and any(map(pastes_rows, graph.calls)):
        widened = _Region(widen_windows(graph, rows), rows)
        region = widened if widened.products > region.products else region
    # Each chunk would round its share of a sum.
    has_half = any_half(x.spec for call in region.splits for x in call.outputs)
    if region.products < _FEWEST_PRODUCTS or has_half:
        return graph
    op = region.for_threads() if region.device is CPU else region.for_blocks()
    return region.replaced(op) if op else graph


class _Region:
    """The calls that can be split by rows, and need no whole value that comes from one of them."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self._graph, self._rows = graph, rows
        self.device = graph.calls[0].outputs[0].spec.device
        self.splits: dict[Call, Split] = {}
        self._axes: dict[Value | None, int] = {}
        self._later: set[Call] = set()
        effects_wait = False
        for call in graph.calls:
            axes, is_effect = [self._axes.get(x) for x in call.inputs], isinstance(call.op, Effect)
            waits = any(x.call in self._later for x in call._operands)
            waits |= is_effect and effects_wait
            if not waits and (split := split_of(call, axes, rows)):
                self.splits[call] = split
                self._axes.update(dict.fromkeys(call.outputs, split.outputs))
            elif waits or any(axis is not None for axis in axes):
                self._later.add(call)
                effects_wait |= is_effect
        self.products = sum(is_product(call) or is_rowwise(call) for call in self.splits)
        operands = (x for call, how in self.splits.items() for x in zip(call.inputs, how.inputs))
        self._inputs = list(dict.fromkeys((x, a) for x, a in operands if x and x not in self._axes))
        read = [x for call in graph.calls if call in self._later for x in call._operands]
        leaving = (x._root for x in (*read, *graph.needed) if x in self._axes)
        self._outputs = list(dict.fromkeys(leaving))

    def for_threads(self) -> Chunked | None:
        size = self._chunk_size(backend_of(CPU).workers)
        if size >= self._rows:
            return None
        return Chunked([self._chunk(rows)[0] for rows in self._sizes(size)], *self._cut(size))

    def for_blocks(self) -> Chunked | None:
        """Chunks that leave no multiprocessor idle, and that fit in shared memory."""
        gpu: Any = backend_of(self.device).traits
        values = [x for call in self.splits for x in (*call._operands, *call.outputs)]
        weights = {x._root: x.spec.nbytes for x, axis in self._inputs if axis is None}
        heavy = sum(weights.values()) > gpu.shared_per_block
        sums = [call for call, split in self.splits.items() if split.outputs == SUMMED]
        unusual = any(x.spec.dtype.is_complex or not x.spec.numel for x in values)
        if heavy or unusual or not 0 < count_terms(sums, self._outputs) <= _MOST_TERMS:
            return None
        widest = max(x.spec.numel for x in values if self._axes.get(x, SUMMED) != SUMMED)
        most = min(max(_BLOCK_VALUES * self._rows // widest, _BLOCK_ROWS), _MOST_BLOCK_ROWS)
        while most := most // _BLOCK_ROWS * _BLOCK_ROWS:
            waves = ceil_div(self._rows, most * gpu.multiprocessors)
            size = ceil_div(self._rows, waves * gpu.multiprocessors * _BLOCK_ROWS) * _BLOCK_ROWS
            if waves > size * _WAVES_PER_ROW:  # each block would mostly be reading the weights
                break
            graphs, (owners, *_) = zip(*map(self._chunk, self._sizes(size)))
            op = ChunkedOnGpu(graphs, *self._cut(size), owners)
            if fitted := op.fitted(self._buffers(op), self.device, gpu.shared_per_block):
                return fitted
            most = size // 2
        return None

    def _sizes(self, size: int) -> list[int]:
        return list(dict.fromkeys([size, self._rows % size or size]))

    def _cut(self, size: int) -> tuple[list[Axis], int, int]:
        axes = [*(axis for _, axis in self._inputs), *map(self._axes.get, self._outputs)]
        return axes, size, ceil_div(self._rows, size)

    def _output_specs(self, op: Chunked) -> list[Spec]:
        return [
            _stacked(x.spec, op.count) if self._axes[x] == SUMMED else x.spec for x in self._outputs
        ]

    def _buffers(self, op: Chunked) -> list[Buffer]:
        """Stand-ins for the op's operands, which share memory where those will."""
        slots = {x._root: slot for slot, (x, _) in enumerate(self._inputs)}

        def buffer(x: Value) -> Buffer:
            if x.call is None or x in slots:
                return Buffer._of(slots[x], x.spec)
            return x.call.op._buffer(buffer(x.call.inputs[0]), x.call.attributes)  # type: ignore[no-any-return]

        outputs = enumerate(self._output_specs(op), len(self._inputs))
        return [*(buffer(x) for x, _ in self._inputs), *itertools.starmap(Buffer._of, outputs)]

    def _chunk_size(self, workers: int) -> int:
        """Rows in a chunk; all of them, if chunks would not pay."""
        made = [x for call in self.splits if not isinstance(call.op, View) for x in call.outputs]
        by_row = [x.spec.nbytes // self._rows for x in made if self._axes[x] != SUMMED]
        whole = [x for x in made if self._axes[x] == SUMMED]
        whole += [x for x, axis in self._inputs if axis is None]
        if not any(by_row) or not self._outputs:
            return self._rows
        weights, cached = sum(x.spec.nbytes for x in whole), _VALUE_BYTES // max(by_row)
        fewest = max(_FEWEST_ROWS, _ROWS_OVER_WEIGHTS * weights // sum(by_row))
        most_chunks = self._rows // fewest
        # Kernels that are large enough to share among all threads must not get fewer.
        if fewest > 2 * cached or most_chunks < (workers if self._rows > cached else 1):
            return self._rows
        count = ceil_div(self._rows, cached * workers) * workers
        return ceil_div(self._rows, min(count, most_chunks // workers * workers or most_chunks))

    def replaced(self, op: Any) -> Graph:
        graph, builder = self._graph, Builder()
        early = effects_among(call for call in graph.calls if call not in self._later)
        before = set(ancestry([*(x for x, _ in self._inputs), *early])[0])
        # The calls before stay as they are, and everything else is younger than they.
        builder.calls = [call for call in graph.calls if call in before]
        builder.origin, results = next(iter(self.splits)).origin, {}
        outputs = builder.emit(op, [x for x, _ in self._inputs], {}, self._output_specs(op))
        for old, new in zip(self._outputs, outputs):
            if self._axes[old] == SUMMED:
                options, spec = {"dims": (0,)}, _stacked(old.spec, 1)
                (total,) = builder.emit(primitives.unbroadcast, [new], options, [spec])
                new = builder.call(primitives.reshape, total, shape=tuple(old.spec.shape))
            results[old] = new
        # Views are taken again outside, of what the chunks have left.
        done = before | {call for call in self.splits if not isinstance(call.op, View)}
        rest = dataclasses.replace(graph, calls=[c for c in graph.calls if c not in done])
        return eliminate_dead_code(builder.rebuild(rest, results))

    def _is_by_column(self, rows: int) -> bool:
        """Whether vectors should run down a chunk, as its rows would leave them partly empty."""
        matrices = [x.spec for x, axis in self._axes.items() if x and (axis, x.spec.ndim) == (0, 2)]
        if not matrices or self.device is not CPU:
            return False
        widest = max(matrices, key=lambda spec: spec.shape[1])
        lanes = _VECTOR_BYTES // widest.dtype.itemsize

        def cost(length: int) -> float:
            return ceil_div(length, lanes) * lanes / max(length, 1)

        return cost(widest.shape[1]) >= _WORTH_TURNING * cost(rows)

    def _chunk(self, rows: int) -> tuple[Graph, list[int]]:
        """The region for so many rows, and the output that each of its own is for.

        Its operands keep the strides that they have outside.
        """

        def cut(spec: Spec, axis: Axis) -> Spec:
            return Spec(
                _resized(spec.shape, axis, rows), spec.strides, spec.dtype, spec.device, False
            )

        made = {(x, axis): Value(cut(x.spec, axis), number=x.number) for x, axis in self._inputs}
        inputs, builder, by_column = list(made.values()), Builder(), self._is_by_column(rows)
        for call, (axes, axis) in self.splits.items():
            operands = [pair[0] and made[pair] for pair in zip(call.inputs, axes)]
            attributes, builder.origin = dict(call.attributes), call.origin
            if call.op in (primitives.reshape, primitives.expand):
                attributes["shape"] = _resized(attributes["shape"], axis, rows)
            specs = [
                x.spec.like(
                    _resized(x.spec.shape, axis, rows),
                    order=(1, 0) if by_column and (axis, x.spec.ndim) == (0, 2) else x.spec.order,
                )
                for x in call.outputs
            ]
            outputs = builder.emit(call.op, operands, attributes, specs)
            made.update(((old, axis), new) for old, new in zip(call.outputs, outputs))
        ends = [(made[x, self._axes[x]], cut(x.spec, self._axes[x])) for x in self._outputs]
        graph, owners = Graph(inputs, builder.calls, ends), list(range(len(ends)))
        if self.device is not CPU:
            graph, owners = by_terms(graph, [self._axes[x] == SUMMED for x in self._outputs])
        return fuse(eliminate_dead_code(graph), in_a_block=self.device is not CPU), owners


def _resized(shape: Sequence[int], axis: Axis, size: int) -> Shape:
    return tuple(size if at == axis else old for at, old in enumerate(shape))


def _stacked(spec: Spec, count: int) -> Spec:
    return spec.like((count, *spec.shape), order=(0, *(dim + 1 for dim in spec.order)))
