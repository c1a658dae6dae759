"""Computes a large, cheap value again for the backward pass, instead of keeping it until then."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from retape._compiler.fused import Fused
from retape._compiler.ir import Builder, Call, Graph, Value
from retape._compiler.passes.dce import eliminate_dead_code
from retape._core.op import View
from retape._runtime.device import CPU

_LEAST_BYTES = 4 << 20  # smaller values add little to the peak
_LEAST_WAIT = 8  # kernels between two uses


def rematerialize(graph: Graph) -> Graph:
    """Runs after fusion. A value qualifies if its kernel's large operands are kept anyway."""
    kernels = [call for call in graph.calls if not isinstance(call.op, View)]
    reads: dict[Value, list[int]] = defaultdict(list)
    for time, call in enumerate(kernels):
        for value in call._operands:
            reads[value._root].append(time)
    pinned = {x._root for x in graph.needed}
    dropped: set[Value] = set()
    again: dict[Call, list[Value]] = defaultdict(list)

    def is_kept(value: Value, time: int) -> bool:
        small = value.call is None or value.spec.nbytes < _LEAST_BYTES // 8
        return small or (value not in dropped and reads[value][-1] >= time)

    for time, call in enumerate(kernels):
        large = [x for x in call.outputs if x.spec.nbytes >= _LEAST_BYTES]
        cheap = isinstance(call.op, Fused) and call.op.head is None
        if cheap and len(large) == 1 and large[0].spec.device is CPU and large[0] not in pinned:
            times = [time, *reads[large[0]]]
            wait, wanted = max((late - early, late) for early, late in zip(times, [*times[1:], 0]))
            if wait >= _LEAST_WAIT and all(is_kept(x._root, wanted) for x in call._operands):
                dropped.add(large[0])
                again[kernels[wanted]].append(large[0])
    return _with_copies(graph, again) if again else graph


def _with_copies(graph: Graph, again: dict[Call, list[Value]]) -> Graph:
    """`again` lists the values to make anew just before a call, for it and all later ones."""
    builder, copies = Builder(), dict[Value, Value]()

    def latest(x: Value | None) -> Value | None:
        if x is None or x.call is None or x._root not in copies:
            return x
        if x in copies:
            return copies[x]
        return builder.emit(x.call.op, [latest(x.call.inputs[0])], x.call.attributes)[0]

    for call in graph.calls:
        for value in again.get(call, ()):
            maker = value.call
            assert maker is not None
            builder.origin, specs = maker.origin, [x.spec for x in maker.outputs]
            made = builder.emit(maker.op, maker.inputs, maker.attributes, specs)
            copies[value] = made[maker.outputs.index(value)]
        inputs = tuple(map(latest, call.inputs))
        builder.calls.append(dataclasses.replace(call, inputs=inputs))
    return eliminate_dead_code(Builder().rebuild(dataclasses.replace(graph, calls=builder.calls)))
