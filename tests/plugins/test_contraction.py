"""Matrix products and convolutions of many shapes and layouts, at each vector width."""

import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
from llvmlite import ir

import retape
from retape._runtime.cpu import target
from retape.plugin import cpu
from retape_matmul.cpu import microkernels


def arranged(fw, values, rng, device):
    """A tensor whose dimensions lie in memory in a random order, at times with gaps."""
    order, step = rng.permutation(values.ndim), rng.choice([1, 1, 1, 2])
    stored = np.repeat(values.transpose(order), step, axis=-1)
    tensor = fw.tensor(stored, device=device)[..., :: int(step)]
    return tensor.permute(*np.argsort(order).tolist()).detach().requires_grad_()


def compare(function, shapes, seed, device, dtype):
    def results(fw, device):
        rng = np.random.default_rng(seed)
        inputs = [arranged(fw, rng.normal(size=s).astype(dtype), rng, device) for s in shapes]
        out = function(fw, *inputs)
        weights = arranged(fw, rng.normal(size=tuple(out.shape)).astype(dtype), rng, device)
        return [x.detach().cpu().numpy() for x in (out, *fw.autograd.grad(out, inputs, weights))]

    for found, expected in zip(results(retape, device), results(torch, "cpu"), strict=True):
        tolerance = 50 * np.finfo(dtype).eps * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_products(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.choice([2, 5, 16, 33, 70, 131, 600], 3).tolist()
    first, second = [((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))][seed % 4]
    shapes = [(*first, rows, depth), (*second, depth, columns), (columns,)]
    dtype = "float64" if seed % 3 == 0 else "float32"
    if second:
        compare(lambda fw, a, b: a @ b, shapes[:2], seed, "cpu", dtype)
    else:
        compare(lambda fw, a, b, c: fw.nn.functional.linear(a, b.T, c), shapes, seed, "cpu", dtype)


@pytest.mark.parametrize(("first", "second"), [(8, 64), (64, 4096)])
def test_products_on_other_caches(monkeypatch, first, second):
    monkeypatch.setattr(cpu, "L1_BYTES", first << 10)
    monkeypatch.setattr(cpu, "L2_BYTES", second << 10)
    shapes = [(70 + first, 601), (601, 530)]
    compare(lambda fw, a, b: a @ b, shapes, first, "cpu", "float64")


@pytest.mark.parametrize("seed", range(30))
def test_convolutions(seed, device, monkeypatch):
    monkeypatch.setattr(retape.backends.cudnn, "allow_tf32", False)
    rng, rank = np.random.default_rng(seed), 1 + seed % 3

    def draw(low, high):
        return rng.integers(low, high, rank).tolist()

    groups, inputs, outputs = (int(rng.choice(x)) for x in ([1, 1, 3], [2, 5, 40], [2, 7, 18]))
    options = {"stride": draw(1, 4), "padding": draw(0, 3), "dilation": draw(1, 3)}
    shapes = [
        (int(rng.integers(1, 4)), inputs * groups, *draw(5, 60 // rank**2 + 3)),
        (outputs * groups, inputs, *draw(1, 4)),
        (outputs * groups,),
    ]

    def convolve(fw, *tensors):
        return getattr(fw.nn.functional, f"conv{rank}d")(*tensors, **options, groups=groups)

    if device == "cpu" or seed < 4:
        compare(convolve, shapes, seed, device, "float32")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 90))]
)
def test_convolutions_of_single_channels(seed):
    rng, rank = np.random.default_rng(seed), 1 + (seed + 1) % 3
    groups, inputs, outputs = [(20, 1, 1), (3, 1, 1), (1, 1, 70), (2, 70, 1), (9, 1, 2)][seed % 5]
    draws = {"stride": (1, 6 if seed % 2 else 2), "padding": (0, 3), "dilation": (1, 3)}
    options = {name: rng.integers(*bounds, rank).tolist() for name, bounds in draws.items()}
    shapes = [
        (3, inputs * groups, *rng.integers(7, [0, 900, 45, 14][rank], rank).tolist()),
        (outputs * groups, inputs, *rng.integers(2, 5, rank).tolist()),
        *[(outputs * groups,)] * (seed % 4 > 1),
    ]

    def convolve(fw, *tensors):
        return getattr(fw.nn.functional, f"conv{rank}d")(*tensors, **options, groups=groups)

    compare(convolve, shapes, seed, "cpu", "float64" if seed % 7 == 1 else "float32")


@pytest.mark.parametrize(("stride", "padding"), [(1, (2, 1)), (2, (1, 1)), (1, (0, 3))])
def test_every_border_of_a_large_image_is_zero(stride, padding):
    """The memory of the padded image has just held NaNs, so a border that is left out shows."""

    def results(fw):
        x = fw.ones(3, 16, 110, 112).contiguous(memory_format=fw.channels_last).requires_grad_()
        weight = fw.ones(16, 1, 3, 3, requires_grad=True)
        wide = [size + 2 * border for size, border in zip(x.shape[2:], padding)]
        [fw.full((3, 16, *wide), np.nan) for _ in range(3)]
        y = fw.conv2d(x, weight, None, stride, padding, groups=16)
        return [z.detach().numpy() for z in (y, *fw.autograd.grad(y.sum(), (x, weight)))]

    for found, expected in zip(results(retape), results(torch), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_an_unbatched_image_stays_unbatched():
    compare(lambda fw, x, w: fw.conv2d(x, w, padding=1), [(3, 5, 6), (4, 3, 3, 3)], 0, "cpu", "f8")


@pytest.mark.parametrize("last", [(), (0,), (1,)])
def test_results_are_channels_last_if_an_operand_is(last):
    def strides(fw):
        operands = [fw.ones(2, 3, 5, 6), fw.ones(4, 3, 3, 3)]
        for index in last:
            operands[index] = operands[index].contiguous(memory_format=fw.channels_last)
        return fw.conv2d(*operands).stride()

    assert strides(retape) == strides(torch)


@pytest.mark.cold
def test_a_broadcast_weight_gets_its_gradient_with_no_temporary_per_batch(monkeypatch):
    x, weight = retape.ones(64, 2, 97), retape.ones(97, 101, requires_grad=True)
    y = x @ weight
    allocator, sizes = retape._runtime.device.backend_of(x.device).allocator, []
    supplier = allocator.supplier
    monkeypatch.setattr(allocator, "supplier", lambda size: sizes.append(size) or supplier(size))
    (grad,) = retape.autograd.grad(y, weight, y)
    assert grad[0, 0].item() == 128 * 97
    assert 0 < sum(sizes) <= 8 * 4 * weight.numel()


@pytest.mark.parametrize("bits", [512, 256, 128])
def test_each_vector_width(bits):
    """LLVM splits vectors that are wider than the host's, so every host can run every width."""
    chosen = "test_products or (test_convolutions and cpu) or single_channels"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    environment = os.environ | {"RETAPE_VECTOR_BITS": str(bits), "OMP_NUM_THREADS": "3"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(not target.IS_X86, reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("cpu", "vector_bytes", "vectors"),
    [("znver4", 64, 4), ("skylake-avx512", 64, 4), ("znver3", 32, 2), ("haswell", 32, 2)],
)
def test_the_inner_loop_keeps_its_sums_in_registers(cpu, vector_bytes, vectors, monkeypatch):
    monkeypatch.setattr(target, "VECTOR_BYTES", vector_bytes)
    monkeypatch.setattr(microkernels, "VECTOR_BYTES", vector_bytes)
    monkeypatch.setattr(microkernels, "TILE_VECTORS", vectors)
    monkeypatch.setattr(target, "VECTORS_ARE_NATIVE", True)
    numbers, size = ir.FloatType().as_pointer(), ir.IntType(64)
    offsets, module = size.as_pointer(), ir.Module()
    left, result = (numbers, offsets, offsets, numbers, offsets), (numbers, offsets, size)
    kinds = (*left, numbers, size, *result, ir.IntType(1))
    operands = [kind(None) for kind in kinds]
    microkernels._tile_function(module, microkernels.TILE_ROWS, vectors, operands).linkage = ""
    code = llvm.parse_assembly(str(module))
    machine = llvm.Target.from_default_triple().create_target_machine(cpu=cpu, opt=2)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(code, passes)
    blocks = re.split(r"^\.LBB|\tj\w+\t", machine.emit_assembly(code), flags=re.MULTILINE)
    loop = max(blocks, key=lambda block: block.count("vfmadd"))
    assert loop.count("vfmadd") >= microkernels.TILE_ROWS * vectors
    assert "(%rsp)" not in loop


@pytest.mark.parametrize(
    ("image", "taps", "stride", "last"),
    [
        ((19, 21), (5, 3), 1, False),
        pytest.param((13, 11), (3, 4), 2, True, marks=pytest.mark.full),
        pytest.param((9, 9), (7, 7), 1, True, marks=pytest.mark.full),
        pytest.param((40, 60), (15, 41), 1, False, marks=pytest.mark.full),  # summed in parts
    ],
)
def test_depthwise_windows_that_overlap(image, taps, stride, last):
    """Whole numbers make every sum exact, so one term out of place shows."""

    def results(fw):
        rng, layout = np.random.default_rng(0), fw.channels_last if last else fw.contiguous_format

        def draw(*shape):
            values = fw.tensor(rng.integers(-3, 4, shape).astype("float32"))
            return values.contiguous(memory_format=layout).requires_grad_()

        x, weight = draw(2, 20, *image), draw(20, 1, *taps)
        y = fw.nn.functional.conv2d(x, weight, None, stride, (2, 1), groups=20)
        return [z.tolist() for z in (y, *fw.autograd.grad(y, (x, weight), draw(*y.shape)))]

    assert results(retape) == results(torch)
