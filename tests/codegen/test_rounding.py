"""Each operation is rounded as it is written, on both devices; only `fma` rounds two at once."""

import numpy as np
import pytest

import retape
from retape._runtime.cpu import target
from retape._runtime.cuda import linking
from retape._runtime.cuda.toolchain import compiler
from retape.plugin import cpu, elementwise, op, scalar


@elementwise()
def written_out(x, y, z):
    return x * y + z


@elementwise()
def fused(x, y, z):
    return scalar.fma(x, y, z)


@op()
def in_a_kernel(x, y, z):
    return x.like()


@cpu.kernel
def multiply_and_add(start, stop, x, y, z, out):
    for i in range(start, stop):
        out[i] = x[i] * y[i] + z[i]


@in_a_kernel.planner("cpu")
def _(plan, *buffers):
    plan.launch(multiply_and_add, *buffers, count=buffers[0].numel, grain=1000)


def cancelling(dtype, device="cpu"):
    """Operands for which `x * y + z` is the product's rounding error, if that is kept."""
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 100)).astype(dtype)
    return [retape.tensor(values, device=device) for values in (x, y, -(x * y))]


ROUNDED_TWICE = {
    "one op": written_out,
    "two fused ops": retape.compile(lambda x, y, z: x * y + z),
    "a sum of products": retape.compile(lambda x, y, z: (x * y + z).abs().sum()),
    "an epilogue": retape.compile(lambda x, y, z: (x @ retape.eye(100).to(x)) * y + z),
}


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
@pytest.mark.parametrize("case", ROUNDED_TWICE)
def test_a_product_is_rounded_before_it_is_added(case, dtype, device):
    assert not ROUNDED_TWICE[case](*cancelling(dtype, device)).any()


def test_a_numba_kernel_rounds_as_it_is_written():
    assert not in_a_kernel(*cancelling("float32")).any()


@pytest.mark.skipif(target.IS_X86 and "+fma" not in target.FEATURES, reason="needs the instruction")
def test_fma_rounds_once_and_has_derivatives(device):
    x, y, z = operands = [x.requires_grad_() for x in cancelling("float32", device)]
    result = fused(x, y, z)
    assert result.tolist() == (x.double() * y.double() + z.double()).tolist()
    grads = retape.autograd.grad(result.sum(), operands)
    assert [grad.tolist() for grad in grads] == [y.tolist(), x.tolist(), [1] * 100]


@pytest.mark.parametrize(("function", "fuses"), [(written_out, False), (fused, True)])
@pytest.mark.cold
def test_nvidias_compiler_fuses_only_fma(function, fuses, monkeypatch):
    operands, launched = cancelling("float32", "cuda"), []
    monkeypatch.setattr(linking, "observers", [launched.extend])
    function(*operands)
    ptx = compiler.ptx(launched[-1].variant)
    assert ("fma.rn.f32" in ptx, "mul.rn.f32" in ptx) == (fuses, not fuses)
