"""Assembles kernels for real GPUs, and checks them for faults that the emulator cannot see.

    @pytest.mark.parametrize("sample", SAMPLES)
    def test_assembly(sample):
        retape_testing.assembly.check_sample(sample)

This needs the `cuda` extra and a device "cuda", which may be the emulator.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from retape._runtime import cache
from retape._runtime.cuda import calls, linking
from retape._runtime.cuda.toolchain import compiler
from retape.plugin import Sample
from retape_testing._calls import SampleCall
from retape_testing._checks import _derivatives
from retape_testing.emulator import GPUS

__all__ = ["ARCHITECTURES", "Report", "Usage", "check", "check_sample", "reports"]

ARCHITECTURES = tuple(GPUS)

# NVIDIA's sinf, cosf and tanf reduce huge arguments with one float64 product.
_ARGUMENT_REDUCTION = re.compile(r".*\n.*0d3BF921FB54442D19.*\n.*\n")
_FLOAT64_WORK = re.compile(r"(?m)^\s*(?:@\S+ )?(?!ld\.|st\.|mov\.)(\w[\w.]*\.f64[\w.]*)")
# With no rounding mode, the assembler may fuse these, differently for each use of a product.
_FUSABLE = re.compile(r"(?<![\w.])(?:mul|add|sub)(?:\.ftz)?(?:\.sat)?\.f(?:32|64)\b")


class Usage(NamedTuple):
    """What one thread takes on one architecture. `stack` and `spilled` are in bytes."""

    registers: int
    stack: int
    spilled: int


class Report(NamedTuple):
    """`widened` lists the float64 instructions that neither buffers nor `widens` account for,
    and `fusable` those whose rounding is left to the assembler.
    """

    name: str
    usage: dict[str, Usage]
    widened: list[str]
    fusable: list[str]

    def faults(self) -> list[str]:
        found = [
            f"{self.name} spills {usage.spilled} bytes of registers on {architecture}; keep fewer "
            "values alive, or loosen its launch_bounds"
            for architecture, usage in self.usage.items()
            if usage.spilled
        ]
        if self.widened:
            found.append(
                f"{self.name} has no float64 buffer but uses {', '.join(self.widened)}; cast its "
                "constants with cuda.element_type, or declare it with cuda.jit(widens=True)"
            )
        if self.fusable:
            found.append(
                f"{self.name} lets the assembler fuse {', '.join(self.fusable)}, so a value could "
                "be rounded two ways; give each a rounding mode, as in mul.rn.f32"
            )
        return found


def reports(
    work: Callable[[], object], architectures: Sequence[str] = ARCHITECTURES
) -> list[Report]:
    """Call `work`, and assemble each kernel that it launches on device "cuda".

    A kernel that uses tensor cores for TF32 or bfloat16 is left out on sm_75, which lacks them.
    """
    variants: dict[calls.Variant, None] = {}

    def observe(launched: Sequence[calls.KernelCall]) -> None:
        variants.update(dict.fromkeys(call.variant for call in launched))

    linking.observers.append(observe)
    try:
        work()
    finally:
        linking.observers.remove(observe)
    return [_report(variant, tuple(architectures)) for variant in variants]


def check(work: Callable[[], object], architectures: Sequence[str] = ARCHITECTURES) -> None:
    """Raise AssertionError if a kernel that `work` launches has any of a `Report`'s faults."""
    faults = [fault for report in reports(work, architectures) for fault in report.faults()]
    assert not faults, "\n".join(faults)


def check_sample(
    sample: Sample, dtype: str = "float32", architectures: Sequence[str] = ARCHITECTURES
) -> None:
    """`check` the kernels of a sample and of its first two derivatives."""
    if sample._error is None:
        call = SampleCall.of(sample, dtype)
        check(lambda: _derivatives(call, call.tensors("cuda"), 2), architectures)


@functools.cache
def _report(variant: calls.Variant, architectures: tuple[str, ...]) -> Report:
    def build() -> bytes:
        source, logs = functools.cache(functools.partial(compiler.ptx, variant)), {}
        for architecture in architectures:
            generation = compiler.generation(GPUS[architecture].capability)
            if generation >= 80 or not re.search(r"\.(tf32|bf16)", source(90)):
                logs[architecture] = compiler.assemble(source(generation), architecture).log
        return json.dumps([source(90), logs]).encode()

    key = "assembly", compiler.identity(variant), compiler.assembler_identity(), architectures
    ptx, logs = json.loads(cache.cached(f"{variant.name} for its report", key, build))
    meant = variant.kernel.widens or "*float64" in repr(variant.signature)
    widened = [] if meant else _float64_work(ptx.splitlines())
    usage = {architecture: _usage(log) for architecture, log in logs.items()}
    return Report(variant.name, usage, widened, sorted(set(_FUSABLE.findall(ptx))))


def _float64_work(lines: Iterable[str]) -> list[str]:
    code = "".join(f"{line}\n" for line in lines if not line.lstrip().startswith(".loc"))
    return sorted(set(_FLOAT64_WORK.findall(_ARGUMENT_REDUCTION.sub("", code))))


def _usage(log: str) -> Usage:
    figures = "registers", "bytes stack frame", "bytes spill stores"
    return Usage(*(max(map(int, re.findall(rf"(\d+) {figure}", log))) for figure in figures))
