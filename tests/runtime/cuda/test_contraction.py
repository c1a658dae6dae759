"""The tiled contraction. Inputs are small integers, so every kernel must be exact."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import retape
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda import linking, selftest, tuning
from retape._runtime.cuda.calls import calls_of
from retape._runtime.plan import Plan
from retape.plugin import Epilogue, scalar
from retape_matmul import cuda as planning
from retape_matmul.contraction import Contraction
from retape_testing import assembly
from retape_testing.emulator import GPUS
from tests.runtime.cuda.plans import cuda_backend, needs_emulator, random, run

full = pytest.mark.full


def whole(*shape, dtype="f4", seed=0):
    return np.round(3 * random(*shape, dtype=dtype, seed=seed))


def contract(a, b, out, *, batch_rank=0, row_rank=1, tf32=False):
    def planner(plan, a, b, out):
        planning.plan_tiled(
            plan, Contraction(a, b, Epilogue.storing(out), batch_rank, row_rank), tf32
        )

    return run(planner, a, b, out)


def check_product(a, b, **options):
    plan = contract(a, b, out := np.zeros_like(a @ b), **options)
    np.testing.assert_array_equal(out, a @ b)
    return plan


MODES = {"float32": ("f4", False), "tf32": ("f4", True), "float64": ("f8", False)}
QUICK = [
    ("float32", 1, "CF", True),
    ("tf32", 3, "FC", True),
    ("tf32", 0, "CF", False),
    ("float64", 0, "CC", True),
]
VARIANTS = [
    (mode, tile, orders, vectors)
    for mode, tiles in (("float32", 2), ("tf32", 4), ("float64", 1))
    for tile, vectors in [(0, False), *itertools.product(range(tiles), [True])]
    for orders in ("CC", "CF", "FC", "FF")
]


@pytest.mark.parametrize(
    ("mode", "tile", "orders", "vectors"),
    [pytest.param(*x, marks=() if x in QUICK else full) for x in VARIANTS],
)
def test_each_variant_is_exact_and_keeps_its_sums_in_registers(
    monkeypatch, mode, tile, orders, vectors
):
    dtype, tf32 = MODES[mode]
    key = np.dtype(dtype).itemsize, tf32
    monkeypatch.setitem(planning._TILES, key, planning._TILES[key][tile : tile + 1])
    sizes = [(132, 100, 136), (260, 4, 260)] if vectors else [(131, 37, 67), (2, 2, 2)]

    def products():
        for rows, depth, columns in sizes:
            a, b = whole(rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype, seed=1)
            check_product(a.copy(orders[0]), b.copy(orders[1]), tf32=tf32)

    (report,) = [r for r in assembly.reports(products) if r.name == "contract_tiles"]
    assert not report.faults()
    assert all(usage.stack == 0 for usage in report.usage.values())


def test_tensor_cores_round_their_operands_to_nearest():
    a, out = np.full((4, 4), 1 + 3 * 2**-12, "f4"), np.zeros((4, 4), "f4")
    contract(a, np.eye(4, dtype="f4", order="F"), out, tf32=True)
    assert (out == 1 + 2**-10).all()


def test_what_lies_beyond_the_depth_adds_nothing():
    a, b = whole(8, 20), whole(20, 8)
    a[0, 0] = b[0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        check_product(a, b)


def test_many_bands_of_tiles():
    check_product(whole(700, 8), whole(8, 130))


def test_batches_broadcast_and_strides_may_be_negative():
    a = np.broadcast_to(whole(3, 1, 9, 24)[:, :, ::-1], (3, 2, 9, 24))
    b = np.broadcast_to(whole(2, 24, 12)[::-1, ::-1], (3, 2, 24, 12))
    check_product(a, b, batch_rank=2)


def test_a_long_depth_is_split_and_repeats_bit_for_bit():
    assert len(check_product(whole(2, 5, 3001), whole(2, 3001, 6), batch_rank=1)._launches) > 1
    a, b, results = random(5, 3001), random(3001, 6), [np.zeros((5, 6), "f4") for _ in range(2)]
    for out in results:
        contract(a, b, out)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "channels-last"])
@pytest.mark.parametrize("stride", [1, 2])
def test_convolution(order, stride):
    def laid_out(x):
        return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))

    image, filters = laid_out(whole(2, 8, 19, 19)), whole(12, 8, 3, 3)[:, :, ::-1, ::-1]
    windows = sliding_window_view(image, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    expected = np.einsum("nchwij,ocij->nohw", windows, filters)
    out, patches = laid_out(np.zeros_like(expected)), windows.transpose(0, 2, 3, 1, 4, 5)
    contract(patches, filters.transpose(1, 2, 3, 0), out.transpose(0, 2, 3, 1), row_rank=3)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("depth", "columns"), [(8, 68), (8, 67), (3000, 8)])
def test_an_epilogue_with_operands_and_two_outputs(depth, columns):
    def planner(plan, a, b, bias, scale, out, positive):
        def finish(result, bias, scale):
            return scalar.maximum(result * scale + bias, 0.0), result > 0

        operands = bias.expand(out.shape), scale.expand(out.shape)
        epilogue = Epilogue(finish, operands, (out, positive))
        planning.plan_tiled(plan, Contraction(a, b, epilogue, 0, 1), False)

    a, b, bias, scale = whole(70, depth), whole(depth, columns), whole(columns), whole(70, 1)
    out, positive = np.zeros((70, columns), "f4"), np.zeros((70, columns), bool)
    run(planner, a, b, bias, scale, out, positive)
    np.testing.assert_array_equal(out, np.maximum(a @ b * scale + bias, 0))
    np.testing.assert_array_equal(positive, a @ b > 0)


def planned(rows, depth, columns):
    shapes = (rows, depth), (depth, columns), (rows, columns)
    a, b, out = (Buffer(i, s, (s[1], 1), dtypes.float32) for i, s in enumerate(shapes))
    plan = Plan("test", cuda_backend(), 3)
    planning.plan_tiled(plan, Contraction(a, b, Epilogue.storing(out), 0, 1), True)
    return calls_of(plan)[0]


@pytest.mark.parametrize("sizes", [(4096, 4096, 4096), (64, 50176, 576), (784, 4608, 512)], ids=str)
def test_large_products_fill_the_gpu(sizes):
    assert planned(*sizes).grid[0] >= 0.9 * cuda_backend().workers


def test_offsets_are_64_bit_when_they_must_be():
    a, b, *_ = planned(2**16, 2**16, 64).variant.signature
    assert "int64" in str(a) and "int32" not in str(b)
    assert "int64" not in str(planned(2**15, 2**15, 64).variant.signature[:2])


@full
def test_64_bit_offsets_give_the_same_results(monkeypatch):
    monkeypatch.setattr(planning, "_LARGEST_32_BIT", 0)
    test_convolution((0, 2, 3, 1), 2)
    test_batches_broadcast_and_strides_may_be_negative()


def test_tensor_cores_that_fail_their_trial_are_not_used(monkeypatch):
    honest = functools.partial(selftest._run, cuda_backend())

    def faulty(planner, a, b, out):
        honest(planner, a, b, out)
        out[3, 4] += planner.keywords["tensor_cores"]

    assert planning._tensor_cores_work(honest)
    monkeypatch.setattr(planning.cuda, "passes_trial", lambda plan, trial: trial(faulty))
    a, out = np.full((4, 4), 1 + 2**-12, "f4"), np.zeros((4, 4), "f4")
    with pytest.warns(RuntimeWarning, match="TF32 kernel disagrees"):
        contract(a, np.eye(4, dtype="f4"), out, tf32=True)
    np.testing.assert_array_equal(out, a)


@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_tensor_cores_keep_nan_and_infinity(orders):
    a, b = np.ones((40, 32), "f4"), np.ones((32, 36), "f4")
    a.view("u4")[:3, 5] = 0x7FFFFFFF, 0xFFFFFFFF, 0xFF800000
    with np.errstate(invalid="ignore"):
        check_product(a.copy(orders[0]), b.copy(orders[1]), tf32=True)


@needs_emulator
@pytest.mark.parametrize(
    "architecture", [pytest.param(x, marks=() if x == "sm_75" else full) for x in GPUS]
)
def test_each_gpu_gets_exact_tiles_that_it_has_room_for(monkeypatch, architecture):
    gpu = GPUS[architecture]
    monkeypatch.setattr(cuda_backend().driver, "properties", gpu)
    a, b = np.full((4, 4), 1 + 3 * 2**-12, "f4"), np.eye(4, dtype="f4")
    contract(a, b, out := np.zeros_like(a), tf32=True)
    assert (out == (a if architecture == "sm_75" else 1 + 2**-10)).all()
    for dtype, tf32 in MODES.values():
        a, b = whole(132, 100, dtype=dtype), whole(100, 136, dtype=dtype)
        check_product(a, b, tf32=tf32)
        kind = dtypes.BY_NAME[a.dtype.name]
        a, b, out = (Buffer(i, (256, 16), (16, 1), kind) for i in range(3))
        out = out.strided((256, 256), (256, 1))
        problem = Contraction(a, b.permute((1, 0)), Epilogue.storing(out), 0, 1)
        for choice in planning._choices(problem, tf32 and gpu.capability >= 80, gpu):
            planning._launch(plan := Plan("test", cuda_backend(), 3), problem, choice)
            (call,) = calls_of(plan)
            usage = assembly._report(call.variant, (architecture,)).usage[architecture]
            blocks = min(gpu.blocks_with(call.shared), 65536 // (usage.registers * 128))
            # A T4 holds the sums of only one float64 tile.
            meant = 1 if (architecture, dtype) == ("sm_75", "f8") else choice.tiling.blocks_per_sm
            assert blocks >= meant and not usage.spilled


def test_tuning_keeps_the_fastest_choice_and_times_it_once(monkeypatch, tmp_path):
    timed, seconds = [], tuning._seconds

    def biased(backend, planner, choice):
        timed.append(choice)
        return seconds(backend, planner, choice) + 1000 * (choice.steps != 4)

    def convolve(size, bias=None):
        x = retape.tensor(whole(1, 256, 3, 3), device="cuda")
        y = retape.nn.functional.conv2d(x, x.new_ones(size, 256, 1, 1), bias)
        assert y.tolist() == x.sum(1, keepdim=True).expand_as(y).tolist()

    monkeypatch.setattr(tuning, "_seconds", biased)
    monkeypatch.setattr(tuning.cache, "directory", lambda: tmp_path)
    monkeypatch.setattr(retape.backends.cudnn, "benchmark", True)
    launched = []
    monkeypatch.setattr(linking, "observers", [lambda calls: launched.append(calls[0].grid[0])])
    convolve(4)
    assert len(timed) > 2 and 4 in launched[len(timed) * (1 + tuning._ROUNDS) :]
    timed.clear()
    convolve(4, retape.zeros(4, device="cuda"))  # another plan, of the same product
    monkeypatch.setattr(retape.backends.cudnn, "deterministic", True)
    convolve(8)
    assert not timed


@needs_emulator
@pytest.mark.parametrize("half", ["float16", pytest.param("bfloat16", marks=full)])
@pytest.mark.parametrize(
    "architecture", [pytest.param(x, marks=() if x == "sm_75" else full) for x in GPUS]
)
def test_half_precision_takes_the_tensor_cores_that_there_are(monkeypatch, architecture, half):
    gpu, kind = GPUS[architecture], dtypes.BY_NAME[half]
    monkeypatch.setattr(cuda_backend().driver, "properties", gpu)
    has_them = half == "float16" or gpu.capability >= 80

    def planner(plan, a, b, out):
        plan.copy(a, a := plan.scratch(a.shape, kind))
        plan.copy(b, b := plan.scratch(b.shape, kind))
        planning.plan_tiled(plan, Contraction(a, b, Epilogue.storing(out), 0, 1), False)

    a, b = whole(132, 101), whole(101, 136)
    plan = run(planner, a, b, out := np.zeros_like(a @ b))
    np.testing.assert_array_equal(out, a @ b)
    (tiled,) = (x.variant for x in calls_of(plan) if hasattr(x.variant.kernel, "tile"))
    assert tiled.kernel.tile.startswith(half if has_them else "float32")

    a, b, out = (Buffer(i, (256, 16), (16, 1), dtypes.float32) for i in range(3))
    stores = Epilogue.storing(out.retyped(kind).strided((256, 256), (256, 1)))
    problem = Contraction(a, b.permute((1, 0)), stores, 0, 1)
    for choice in planning._choices(problem, True, gpu, half) if has_them else ():
        planning._launch(plan := Plan("test", cuda_backend(), 3), problem, choice)
        (call,) = calls_of(plan)
        report = assembly._report(call.variant, (architecture,))
        assert architecture in report.usage and not report.faults()


@full
@pytest.mark.parametrize("half", dtypes.HALF_PRECISION, ids=str)
def test_half_precision_passes_its_trial(half):
    assert selftest.verdict(cuda_backend(), planning._trial(half))
