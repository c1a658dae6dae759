"""Time causal attention's two passes against PyTorch's, and compare the processes' peak memory."""

from __future__ import annotations

import argparse
import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import contender, processes, tables
from benchmarks.workloads import normal

_HEADS, _WIDTH = 8, 64
_FRAMEWORKS = {"retape": "retape", "PyTorch": "torch"}
_step: Callable[[], Any]


def prepare(framework: str, tokens: int) -> tuple[int, list[np.ndarray]]:
    """Build the task. Gives the peak memory after the import, and a head of each gradient."""
    global _step
    fw = importlib.import_module(framework)
    imported = contender.peak_bytes()
    *inputs, seed = (normal(fw, "cpu", at, 1, _HEADS, tokens, _WIDTH) for at in range(4))
    inputs = [x.requires_grad_() for x in inputs]

    def step() -> Any:
        out = fw.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        return fw.autograd.grad(out, inputs, seed)

    _step = step
    return imported, [x[0, 0].numpy().copy() for x in step()]


def seconds(duration: float) -> float:
    return contender.seconds_per_call(_step, lambda _: None, duration)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.attention", description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    processes.add_turn_options(parser)
    options = parser.parse_args()
    # Under its real name, the module's functions can be sent to other processes.
    module = importlib.import_module("benchmarks.attention")
    with contextlib.ExitStack() as stack:
        runs = {x: stack.enter_context(processes.start(RETAPE_COMPILE="0")) for x in _FRAMEWORKS}
        first = {x: run(module.prepare, _FRAMEWORKS[x], options.tokens) for x, run in runs.items()}
        np.testing.assert_allclose(first["retape"][1], first["PyTorch"][1], 1e-4, 1e-4)
        times = processes.take_turns(runs, options.rounds, module.seconds, options.seconds)
        peaks = {name: run(contender.peak_bytes) for name, run in runs.items()}
    print(tables.head("Contender", "Time", "Ratio", "Peak memory", "After the import"))
    for name, own in times.items():
        ratio = tables.ratio(times["PyTorch"], own) if name == "retape" else ""
        memory = (f"{x / 2**20:.0f} MiB" for x in (peaks[name], first[name][0]))
        print(tables.line(name, tables.duration(own), ratio, *memory))


if __name__ == "__main__":
    main()
