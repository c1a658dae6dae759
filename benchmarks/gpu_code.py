"""Describe the code that compiled steps would run on a GPU, with no GPU and no timing."""

from __future__ import annotations

import argparse
import functools
import importlib
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest import mock

import retape
from benchmarks import tables, tasks
from retape_testing.emulator import GPUS

_ROWS = (
    *("resnet50_batch1", "resnet50_batch16", "gradient_penalty"),
    *("beam", "burgers", "poisson", "navier_stokes", "force_field"),
)
_CONTRACTION = "contract_tiles"
_KINDS = {
    "tensor-core": "HMMA",
    "multiply-add": "FFMA",
    "shared load": "LDS",
    "global load": "LDG",
}


def _calls(task: str) -> list[Any]:
    """The launches of a step, which is traced and planned but not run."""
    from retape._runtime.cuda import backend, replay

    plans: list[Any] = []

    def note(_: object, plan: Any) -> Any:
        plans.append(plan)
        return lambda *addresses: None

    with mock.patch.multiple(backend.CudaBackend, link_graph=note, compilations=lambda *_: []):
        tasks.step_of(task, retape, "cuda", "compiled")()
    return replay.schedule(plans[-1])[1]


def _gpu() -> Any:
    from retape._runtime.device import backend_of, resolve

    backend: Any = backend_of(resolve("cuda"))
    return backend.driver.properties


@functools.cache
def _instructions(variant: Any) -> list[str]:
    """The machine code, with its labels."""
    from retape._runtime.cuda.toolchain import compiler

    nvdisasm = importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility("nvdisasm")
    if nvdisasm is None:
        raise SystemExit("this needs nvdisasm; run: pip install nvidia-cuda-nvdisasm")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiler.cubin(variant, _gpu().capability))
        file.flush()
        listing = subprocess.check_output([nvdisasm, "--print-code", file.name], text=True)
    return re.findall(r"(?m)^\.L_\w+:|(?<=\*/)\s+[^/\s].*?;", listing)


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
    architecture = f"sm_{_gpu().capability}"
    usage = [assembly._report(v, (architecture,)).usage[architecture] for v in variants]
    total = sum(map(_bytes, calls))
    return tables.line(
        task,
        len(calls),
        _longest_chain(calls),
        f"{total / 1e6:.0f} MB",
        max(x.registers for x in usage),
        sum(x.spilled for x in usage),
    )


def _inner_loop(variant: Any) -> list[str]:
    """The shortest loop that holds the most multiplications, and stores no result."""
    code = _instructions(variant)
    labels = {line[:-1]: at for at, line in enumerate(code) if line.endswith(":")}
    jumps = ((at, re.search(r"BRA.*`\((\S+)\)", line)) for at, line in enumerate(code))
    loops = [
        [line for line in code[labels[jump[1]] : at + 1] if not line.endswith(":")]
        for at, jump in jumps
        if jump and labels[jump[1]] < at
    ]
    loops = [loop for loop in loops if not any("STG" in line for line in loop)]
    return max(loops, key=lambda loop: (len(re.findall("HMMA|FFMA", "".join(loop))), -len(loop)))


def _loop_lines(calls: Sequence[Any]) -> list[str]:
    """Of the most used kernel of each tile."""
    used = Counter(x.variant for x in calls if x.variant.name == _CONTRACTION)
    lines = {}
    for variant, _ in reversed(used.most_common()):
        tile = variant.kernel.tile
        loop = _inner_loop(variant)
        counts = [sum(kind in line for line in loop) for kind in _KINDS.values()]
        lines[tile] = tables.line(tile, *counts, len(loop))
    return sorted(lines.values())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_code", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS)
    parser.add_argument("--gpu", choices=GPUS, default="sm_90")
    options = parser.parse_args()
    os.environ["RETAPE_CUDA"] = f"emulate:{options.gpu}"
    steps = {task: _calls(task) for task in options.rows}
    print(tables.head("Task", "Launches", "Longest chain", "Bytes moved", "Registers", "Spilled"))
    for task, calls in steps.items():
        print(_launch_line(task, calls), flush=True)
    print("\nMachine instructions for one step along K:\n")
    print(tables.head("Tile", *_KINDS, "all"))
    print(*_loop_lines([call for calls in steps.values() for call in calls]), sep="\n")


if __name__ == "__main__":
    main()
