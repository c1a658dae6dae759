"""Time compiled steps on the GPU's own clock: as graphs in both orders, and kernel by kernel."""

from __future__ import annotations

import argparse
import importlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from unittest import mock

import retape
from benchmarks import tables, tasks

_ROUNDS = 5


def _graph_of(task: str) -> tuple[Any, list[Any], object]:
    """The driver, the nodes of the step's graph, and what keeps their memory alive."""
    from retape._runtime.device import backend_of, resolve

    backend: Any = backend_of(resolve("cuda"))
    step = tasks.step_of(task, retape, "cuda", "pure")
    with mock.patch.object(backend.driver, "graph", wraps=backend.driver.graph) as made:
        losses = [step() for _ in range(3)]
    if not all(math.isfinite(loss.item()) for loss in losses):
        raise SystemExit(f"{task}: the losses are {losses}")
    return backend.driver, made.call_args.args[0], (step, losses)


def _seconds(driver: Any, nodes: Sequence[Any], launches: int) -> list[float]:
    graph = driver.graph(nodes)

    def one_round() -> float:
        graph.launch()  # keeps the GPU busy while the others are queued
        start = driver.record()
        for _ in range(launches):
            graph.launch()
        return float(driver.record().milliseconds_since(start) / 1e3 / launches)

    return [one_round() for _ in range(_ROUNDS if launches > 1 else 1)]


def _chained(nodes: Sequence[Any]) -> list[Any]:
    return [node._replace(after=[at - 1] if at else []) for at, node in enumerate(nodes)]


def _durations(driver: Any, nodes: Sequence[Any]) -> list[float]:
    """Each kernel's seconds in a chain, from NVIDIA's tracer, which PyTorch's profiler wraps."""
    profiler, graph = importlib.import_module("torch.profiler"), driver.graph(_chained(nodes))
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(2):
            graph.launch()
        driver.synchronize()
    spans = [x.time_range for x in trace.events() if x.name.startswith("retape_")]
    spans.sort(key=lambda span: span.start)
    return [span.elapsed_us() / 1e6 for span in spans[-len(nodes) :]]


def _kernel_lines(driver: Any, nodes: Sequence[Any], count: int) -> list[str]:
    """Equal launches count together."""
    alike = defaultdict[tuple[str, ...], list[float]](list)
    for (call, *_), seconds in zip(nodes, _durations(driver, nodes), strict=True):
        name = f"{call.variant.name} {getattr(call.variant.kernel, 'tile', '')}".strip()
        shapes = dict.fromkeys("x".join(map(str, x.shape)) for x in call.buffers[:3])
        alike[name, str(math.prod(call.grid)), " ".join(shapes)].append(seconds)
    costliest = sorted(alike.items(), key=lambda item: -sum(item[1]))[:count]
    return [tables.line(*key, len(times), tables.duration(times)) for key, times in costliest]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("rows", nargs="+", choices=tasks.WORKLOADS, metavar="row")
    parser.add_argument("--repeats", type=int, default=20, help="launches in one timing")
    parser.add_argument("--top", type=int, default=0, help="list so many of the costliest kernels")
    parser.add_argument("--tune", action="store_true", help="set cudnn.benchmark")
    options = parser.parse_args()
    retape.backends.cudnn.benchmark = options.tune
    print(tables.head("Task", "Launches", "Branching", "In a chain", "Chain over branching"))
    costliest = []
    for task in options.rows:
        driver, nodes, _kept = _graph_of(task)
        branching, chain = (_seconds(driver, x, options.repeats) for x in (nodes, _chained(nodes)))
        cells = *map(tables.duration, (branching, chain)), tables.ratio(chain, branching)
        print(tables.line(task, len(nodes), *cells), flush=True)
        if options.top:
            costliest += ["", tables.head(task, "Blocks", "Buffers", "Launches", "Each")]
            costliest += _kernel_lines(driver, nodes, options.top)
    print(*costliest, sep="\n")


if __name__ == "__main__":
    main()
