"""Describe the code that compiled steps would run on an H100, with no GPU and no timing."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest import mock

import retape
from benchmarks import tables, tasks

_ROWS = ("resnet50_batch1", "resnet50_batch16", "gradient_penalty", "burgers", "beam")
_MULTIPROCESSORS = 132  # the emulator's too
_CONTRACTION = "contract_tiles"
_KINDS = {
    "tensor-core": r"mma\.",
    "multiply-add": r"fma\.",
    "shared load": r"ld\.shared|ldmatrix",
    "global load": r"cp\.async\.c|ld\.global",
}


def _calls(task: str) -> list[Any]:
    """The launches of a step, which is traced and planned but not run."""
    from retape._runtime.cuda import backend, calls

    plans: list[Any] = []

    def note(_: object, plan: Any) -> Any:
        plans.append(plan)
        return lambda *addresses: None

    with mock.patch.object(backend.CudaBackend, "link_graph", note):
        tasks.step_of(task, retape, "cuda", "compiled")()
    return calls.calls_of(plans[-1])


def _instructions(variant: Any) -> list[str]:
    from retape._runtime.cuda.toolchain import compiler

    lines = (line.strip() for line in compiler.ptx(variant).splitlines())
    return [line for line in lines if re.match(r"[a-z@$].*[;:]$", line)]


def _bytes(call: Any) -> int:
    """As if each buffer crossed the memory bus once."""
    return sum(min(b.numel, b.extent) * b.dtype.itemsize for b in set(call.buffers))


def _longest_chain(calls: Sequence[Any]) -> int:
    from retape._runtime.cuda import ordering

    lengths: list[int] = []
    for waits in ordering.by_memory(calls):
        lengths.append(1 + max((lengths[at] for at in waits), default=0))
    return max(lengths)


def _launch_line(task: str, calls: Sequence[Any]) -> str:
    from retape_testing import assembly

    variants = {call.variant for call in calls}
    usage = [assembly._report(variant).usage["sm_90"] for variant in variants]
    wide = {
        v for v in variants if re.search(r"global\S*\.v4|cp\.async\.cg", "".join(_instructions(v)))
    }
    blocks = [math.prod(call.grid) for call in calls if call.variant.name == _CONTRACTION]
    total = sum(map(_bytes, calls))
    return tables.line(
        task,
        len(calls),
        _longest_chain(calls),
        f"{total / 1e6:.0f} MB",
        f"{sum(_bytes(call) for call in calls if call.variant in wide) / total:.0%}",
        f"{sum(min(n / _MULTIPROCESSORS, 1) for n in blocks) / len(blocks):.0%}",
        max(x.registers for x in usage),
        sum(x.spilled for x in usage),
    )


def _inner_loop(variant: Any) -> list[str]:
    """The shortest loop that holds the most multiplications."""
    code = _instructions(variant)
    labels = {line[:-1]: at for at, line in enumerate(code) if line.endswith(":")}
    loops = [
        [line for line in code[labels[target] : at + 1] if not line.endswith(":")]
        for at, line in enumerate(code)
        if labels.get(target := line.split()[-1][:-1], at) < at and "bra" in line
    ]
    return max(loops, key=lambda loop: (len(re.findall("[fm]ma\\.", "".join(loop))), -len(loop)))


def _loop_line(task: str, calls: Sequence[Any]) -> str:
    used = Counter(call.variant for call in calls if call.variant.name == _CONTRACTION)
    loop = _inner_loop(used.most_common(1)[0][0])
    counts = [sum(bool(re.search(kind, line)) for line in loop) for kind in _KINDS.values()]
    return tables.line(task, *counts, len(loop) - sum(counts))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_code", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    os.environ["RETAPE_CUDA"] = "emulate"
    steps = {task: _calls(task) for task in parser.parse_args().rows}
    heads = ["Launches", "Longest chain", "Bytes moved", "In 128-bit kernels", "Fill"]
    heads += ["Most registers", "Spilled"]
    print(tables.line("Task", *heads), tables.line("---", *["---:"] * len(heads)), sep="\n")
    for task, calls in steps.items():
        print(_launch_line(task, calls), flush=True)
    print("\nPTX instructions in the inner loop of the most used contraction:\n")
    print(tables.line("Task", *_KINDS, "other"), tables.line("---", *["---:"] * 5), sep="\n")
    for task, calls in steps.items():
        print(_loop_line(task, calls))


if __name__ == "__main__":
    main()
