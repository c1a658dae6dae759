"""Graphs that can be called: optimized, planned, and linked for each device that they use."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from retape._compiler import chunked_on_gpu, graph_cache, passes, printing
from retape._compiler.ir import Builder, Call, Graph, Value, ancestry
from retape._compiler.lowering import Lowering
from retape._core import primitives
from retape._core.op import View, timed
from retape._core.state import EAGER, intercepted
from retape._core.tensor import Contents, Tensor, contents_of, wrap
from retape._runtime import background, compilers, debug
from retape._runtime.background import Footprint
from retape._runtime.device import backend_of, device
from retape._runtime.locks import import_lazily
from retape._runtime.memory import Storage

_Partial = Callable[[Sequence[Tensor]], list[Storage]]
QUIET_SECONDS = 2  # before a progress bar shows


class Segment:
    """A graph on one device. A call of it is one native call, or one launch of a CUDA graph."""

    def __init__(self, name: str, graph: Graph, place: device) -> None:
        backend = backend_of(place)
        backend.allocator.release()  # compiling, and then the arena, take the place of its cache
        self.graph = graph_cache.optimized(name, graph, place)
        if not chunked_on_gpu.is_trusted(self.graph, place):
            self.graph = passes.optimize(graph, chunks=False)
        if debug.LEVEL >= debug.SOURCE:
            debug.log(debug.SOURCE, f"{name}, optimized:\n{printing.text(self.graph)}")
        lowering = Lowering(self.graph, backend)
        plans, whole = list(lowering.steps()), lowering.plan.finished()
        jobs = backend.compilations(whole)
        with compilers.helping_with(jobs, backend.compilers):
            for job in _with_progress(jobs, name):
                job()
        self.launches, self.arena_bytes = len(lowering.plan._launches), lowering.plan.arena.size
        positions = {value: position for position, value in enumerate(self.graph.inputs)}
        self._constants = [x.constant for x in lowering.sources if x.constant is not None]
        extra = itertools.count(len(graph.inputs))
        self._sources = [
            positions[x] if x.constant is None else next(extra) for x in lowering.sources
        ]
        self._suppliers = [backend.supplier(spec.nbytes) for _, spec in graph.outputs]
        if debug.LEVEL < debug.TIMINGS:
            whole._suspects = functools.partial(_lines_that_check, graph)
            self._run = backend.link_graph(whole)
        else:
            runs = [timed(backend.link(x), backend, f"{name}: {x._name}") for x in plans]
            self._run = _one_by_one(runs, backend.supplier(self.arena_bytes))
        self._start = getattr(self._run, "start", None)

    def __call__(self, inputs: Sequence[Contents], uses: Footprint | None = None) -> list[Storage]:
        """The outputs' memory. Given what it `uses`, the CPU may run it in the background."""
        operands = [*inputs, *map(contents_of, self._constants)]
        sources = map(operands.__getitem__, self._sources)
        addresses = [storage.address + offset for _, storage, offset in sources]
        return self._launch(addresses, operands, uses)

    def partial(self, fixed: Mapping[int, Tensor], count: int) -> _Partial:
        known = {**fixed, **dict(enumerate(self._constants, count))}
        others = {at: n for n, at in enumerate(at for at in range(count) if at not in fixed)}
        template = [
            (x := known.get(at)) is not None and x._storage.address + x._offset
            for at in self._sources
        ]
        moving = [(slot, others[at]) for slot, at in enumerate(self._sources) if at in others]

        def run(inputs: Sequence[Tensor]) -> list[Storage]:
            addresses = template.copy()
            for slot, at in moving:
                addresses[slot] = (x := inputs[at])._storage.address + x._offset
            return self._launch(addresses, None, None)

        return run

    def _launch(self, addresses: list[int], kept: object, uses: Footprint | None) -> list[Storage]:
        if background.job:  # first, so that its memory can be used again
            background.wait()
        # Gradients are dropped from first to last, and the block freed last is the next to be used.
        # So in this order each keeps its address from call to call, and a CUDA graph its nodes.
        outputs = [allocate() for allocate in reversed(self._suppliers)]
        outputs.reverse()
        addresses += [storage.address for storage in outputs]
        if uses and self._start:
            self._start(addresses, (kept, outputs), uses)
        else:
            self._run(*addresses)
        return outputs


def _lines_that_check(graph: Graph) -> Iterator[str]:
    for call in graph.calls:
        if not isinstance(call.op, View):
            inputs, outputs = ([x and x.spec for x in xs] for xs in (call.inputs, call.outputs))
            if call.op._planned(inputs, outputs, call.attributes)._faults is not None:
                yield call.origin


def _with_progress(jobs: Iterable[compilers.Job], name: str) -> Iterable[compilers.Job]:
    if sys.stderr and sys.stderr.isatty():
        tqdm = import_lazily("tqdm").tqdm  # slow to import, and it starts a thread
        jobs = tqdm(jobs, f"compiling {name}", unit="kernel", delay=QUIET_SECONDS, leave=False)
    return jobs


def _one_by_one(runs: Sequence[Callable[..., None]], supplier: Any) -> Callable[..., None]:
    def run_all(*addresses: int) -> None:
        arena = supplier()
        for run in runs:
            run(*addresses, arena.address)

    return run_all


def _device_of(call: Call) -> device | None:
    return None if call.op is primitives.transfer else call.outputs[0].spec.device


class Executable:
    """A graph, cut into segments wherever it moves a tensor between devices."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.graph, self.segments = graph, list[Segment]()
        if debug.LEVEL >= debug.SOURCE:
            debug.log(debug.SOURCE, f"{name}, as traced:\n{printing.text(graph)}")
        calls, self.used = ancestry(graph.needed)
        devices = {*map(_device_of, calls), *(spec.device for _, spec in graph.results)}
        self._steps: list[tuple[Callable[..., Any], Sequence[Value], Sequence[Value]]] = []
        self._outputs = [Value(spec) for _, spec in graph.outputs]
        if len(devices) == 1 and (place := devices.pop()):
            self.segments.append(Segment(name, graph, place))
        elif devices:
            self._cut(name, calls)

    def __call__(self, inputs: Sequence[Contents], uses: Footprint | None = None) -> list[Storage]:
        """The memory of each output."""
        if not self._steps:
            return self.segments[0](inputs, uses) if self.segments else []
        known = dict(zip(self.graph.inputs, inputs))
        for run, takes, gives in self._steps:
            storages = run([known.get(x) or contents_of(x.constant) for x in takes])
            known.update((x, (x.spec, storage, 0)) for x, storage in zip(gives, storages))
        return [storage for _, storage, _ in map(known.__getitem__, self._outputs)]

    def partial(self, fixed: Mapping[int, Tensor]) -> _Partial:
        """A function of the other inputs, for as long as the `fixed` ones keep their memory."""
        count = len(self.graph.inputs)
        if self.segments and not self._steps:
            return self.segments[0].partial(fixed, count)

        def run(inputs: Sequence[Tensor]) -> list[Storage]:
            others = iter(inputs)
            tensors = [fixed[at] if at in fixed else next(others) for at in range(count)]
            return self([*map(contents_of, tensors)])

        return run

    def _cut(self, name: str, calls: Sequence[Call]) -> None:
        graph = self.graph
        runs = [(place, list(run)) for place, run in itertools.groupby(calls, _device_of)]
        # Each device's results leave from a last segment, after which nothing reads its inputs.
        endings = {spec.device: 0 for _, spec in graph.results}
        for home in endings:
            if not runs or home is not runs[-1][0]:
                runs.append((home, []))
            endings[home] = len(runs) - 1
        last_needed = {x: at for at, (_, run) in enumerate(runs) for c in run for x in c._operands}
        last_needed.update((value, endings[spec.device]) for value, spec in graph.results)
        passed = {value: value for value in graph.inputs}  # as later segments receive them

        for at, (place, run) in enumerate(runs):
            made = [x for call in run for x in call.outputs if last_needed.get(x, at) > at]
            if place is None:
                for call in run:
                    self._add_transfer(call, passed)
                continue
            ending = endings.get(place) == at
            outputs = [(x, x.spec.like(order=x.spec.order)) for x in made]
            gives = [Value(spec) for _, spec in outputs]
            for (value, spec), output in zip(graph.outputs, self._outputs):
                if ending and spec.device is place:
                    outputs.append((value, spec))
                    gives.append(output)
            writes = [w for w in graph.writes if ending and w[0].spec.device is place]
            whole = Graph(list(passed), run, outputs, writes, graph.overlapping)
            part = Builder().rebuild(whole, passed)
            self.segments.append(Segment(name, part, place))
            self._steps.append((self.segments[-1], part.inputs, gives))
            passed.update(zip(made, gives))

    def _add_transfer(self, call: Call, passed: dict[Value, Value]) -> None:
        (source,), (result,) = call.inputs, call.outputs

        def move(inputs: Sequence[Contents]) -> list[Storage]:
            with intercepted(EAGER):
                moved = primitives.transfer._run([wrap(*x) for x in inputs], call.attributes)
            return [x._storage for x in moved]

        taken = passed.get(source, source)
        passed[result] = Value(primitives.transfer._infer([taken.spec], call.attributes)[0])
        self._steps.append((move, [taken], [passed[result]]))
