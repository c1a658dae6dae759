"""Runs a trace whose sizes change: at its bounds as a graph, or else at its actual sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from retape._compiler.executable import Executable
from retape._compiler.ir import Graph
from retape._core import host
from retape._core.op import Attributes, Inputs, Op, op, takes_complex, takes_half
from retape._core.state import EAGER, Tracer, intercepted
from retape._core.tensor import Tensor, contents_of, wrap
from retape._runtime import dtypes
from retape._runtime.background import Footprint
from retape._runtime.buffer import Buffer
from retape._runtime.device import device
from retape._runtime.memory import Storage
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec
from retape._trace.flush import Flush
from retape._trace.padding.masking import mask
from retape._trace.padding.sizes import Sizes
from retape._trace.recorder import Recorder, UntraceableError
from retape._trace.trace import Trace


@op()
def resize(x: Spec, *, to: Spec) -> Spec:
    """As much of `x` as fits, and zeros in the rest, where stale bits could be slow denormals."""
    return to


@resize.planner()
def _(plan: Plan, x: Buffer, out: Buffer, *, to: Spec) -> None:
    for dim, (old, new) in enumerate(zip(x.shape, out.shape)):
        common = min(old, new) if out.strides[dim] else min(new, 1)
        if new > old and out.strides[dim]:
            plan.fill(out.narrow(dim, old, new - old), 0)
        x, out = x.narrow(dim, 0, common), out.narrow(dim, 0, common)
    plan.copy(x, out)


takes_complex(resize)
takes_half(resize)


@functools.lru_cache(maxsize=256)
def _ramp(bound: int, place: device) -> Tensor:
    """Each mask of `bound` elements is a part of this."""
    return host.upload(np.arange(2 * bound) < bound, dtypes.bool, place)


class _AtActualSizes(Tracer):
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor]:
        with intercepted(EAGER):
            return op._run(inputs, self._sizes.actual_attributes(attributes), targets)


class PaddedFlush(Flush):
    def __init__(self, trace: Trace, sizes: Sizes) -> None:
        super().__init__(trace)
        self._sizes = sizes

    def _interpret(self) -> None:
        with intercepted(_AtActualSizes(self._sizes)):
            super()._interpret()

    def _graph(self) -> Graph:
        specs = self._input_specs()
        shared = [specs[at] for overlap in self._overlaps for at in overlap[:2]]
        if any(self._sizes.actual(spec) is not spec for spec in shared):
            raise UntraceableError("it writes to memory that two padded tensors share")
        return mask(self._functionalize(Recorder()), self._sizes.bounds)

    def _call(self, executable: Executable, uses: Footprint | None) -> list[Storage]:
        """Real elements come first, so an output that is padded only outermost needs no copy."""
        sizes, graph = self._sizes, executable.graph
        inputs = [*self.trace.inputs]
        copied: dict[Any, tuple[Tensor, Tensor]] = {}
        for at, (value, (spec, storage, offset)) in enumerate(zip(graph.inputs, inputs)):
            if value.spec.nbytes != spec.nbytes:
                x = wrap(spec, storage, offset)
                (padded,) = resize._run([x], {"to": value.spec})
                copied[value], inputs[at] = (x, padded), contents_of(padded)
        for spec in [value.spec for value in graph.inputs[len(inputs) :]]:
            (bound,) = spec.shape
            inputs.append((spec, _ramp(bound, spec.device)._storage, bound - sizes.size_of[bound]))
        written = [copied[value] for value, _ in graph.writes if value in copied]
        specs = [(spec, sizes.actual(spec)) for _, spec in graph.outputs]
        moved = [at for at, (padded, actual) in enumerate(specs) if _has_gaps(padded, actual)]
        outputs = executable(inputs, None if written or moved else uses)
        for x, padded in written:
            resize._run([padded], {"to": x._spec}, (x,))
        for at in moved:
            padded_spec, spec = specs[at]
            outputs[at] = resize._run([wrap(padded_spec, outputs[at])], {"to": spec})[0]._storage
        return outputs


def _has_gaps(padded: Spec, actual: Spec) -> bool:
    return any(n > 1 and x != y for n, x, y in zip(actual.shape, padded.strides, actual.strides))
