"""Every plugin's kernels, assembled for real GPUs."""

import numpy as np
import pytest

import retape_testing
from retape._runtime.cuda.toolchain import compiler
from retape.plugin import cuda
from retape_testing import assembly
from tests.runtime.cuda.plans import random, run

# The samples, dtypes and tiers in which CUDA is compared with the CPU.
CASES = [
    pytest.param(case, id=str(case), marks=() if case.quick else pytest.mark.full)
    for case in retape_testing.cases(device="cuda")
    if case.check.__name__ == "devices"
]


@pytest.mark.parametrize("case", CASES)
def test_no_kernel_spills_widens_or_fuses(case, request):
    every_gpu = request.config.getoption("--full")
    architectures = assembly.ARCHITECTURES if every_gpu else ["sm_90"]
    assembly.check_sample(case.sample, case.dtype, architectures)


def launching(kernel):
    return lambda: run(lambda plan, x: plan.launch(kernel, x, grid=1, block=1), random(256))


def scale(x):
    x[0] *= 0.1


def test_float64_is_caught_unless_it_is_meant():
    with pytest.raises(
        AssertionError, match=r"scale has no float64 buffer but uses .*mul\.rn\.f64"
    ):
        assembly.check(launching(cuda.jit(scale)))
    assembly.check(launching(cuda.jit(scale, widens=True)))


@cuda.jit(launch_bounds=(1024, 2))
def hoard(x):
    values = cuda.local.array(64, np.float32)
    for i in range(64):
        values[i] = x[i]
        cuda.unroll()
    cuda.syncthreads()
    for i in range(64):
        x[i] = values[63 - i] * x[i + 64]
        cuda.unroll()


def test_spills_are_caught():
    with pytest.raises(AssertionError, match=r"(?s)hoard spills \d+ bytes .* sm_80.* sm_90"):
        assembly.check(launching(hoard))


def test_arithmetic_that_the_assembler_may_fuse_is_caught(monkeypatch):
    def double(x):
        x[0] *= x[1]

    ptx = compiler.ptx
    monkeypatch.setattr(compiler, "ptx", lambda *given: ptx(*given).replace("mul.rn", "mul"))
    with pytest.raises(AssertionError, match=r"double lets the assembler fuse mul\.f32"):
        assembly.check(launching(cuda.jit(double)))
