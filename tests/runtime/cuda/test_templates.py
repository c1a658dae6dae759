"""The map and reduce kernels, on shapes that take each of their paths."""

import numpy as np
import pytest

from retape._codegen.cuda import addressing
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.calls import calls_of
from retape._runtime.plan import Plan
from retape.plugin import cuda, scalar
from tests.runtime.cuda.plans import cuda_backend, random, run

full = pytest.mark.full


def in_order(order, array):
    """The same values, with the axes in this order in memory."""
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


MAPS = {
    "one element": lambda: (random(1), random(1, seed=1)),
    "vectors": lambda: (random(4100), random(4100, seed=1)),
    "vectors and a tail": lambda: (random(2**20 + 3), random(2**20 + 3, seed=1)),
    "off a boundary": lambda: (random(4101)[1:], random(4100)),
    "by channel": lambda: (random(3, 7, 16, 12), random(7, 1, 1)),
    "transposed": lambda: (random(52, 64), random(64, 52).T),
    "in patches": lambda: (in_order((0, 2, 1), random(3, 250, 48))[:, ::-1], random(48)),
    "backwards": lambda: (random(60, 64)[::-1], random(60, 128)[:, ::-2]),
    "five axes": lambda: (random(3, 1, 5, 1, 7), random(4, 1, 6, 1)),
    "float64": lambda: (random(70, 66, dtype="f8"), random(66, dtype="f8")),
    "bytes": lambda: (np.abs(random(64, 40) * 9).astype("u1"), np.arange(40, dtype="u1")),
}


@pytest.mark.parametrize("name", MAPS)
def test_map(name):
    x, y = MAPS[name]()
    out, less = np.zeros_like(x + y, order="C"), np.zeros_like(x < y, order="C")
    run(lambda plan, *b: plan.map(lambda p, q: (p - q, p < q), b[:2], b[2:]), x, y, out, less)
    np.testing.assert_array_equal(out, x - y)
    np.testing.assert_array_equal(less, x < y)


def reduced(function, x, dims, *, keep=False):
    out = np.zeros_like(x if keep else x.sum(dims, keepdims=True), x.dtype)
    run(lambda plan, source, target: plan.reduce(function, [source], [target], dims=dims), x, out)
    return out


def total(over, x):
    return over.sum(x)


def softmax(over, x):
    powers = scalar.exp(x - over.max(x))
    return powers / over.sum(powers)


SHAPES = [
    ((5, 1), (1,)),
    ((300, 3), (1,)),
    ((7, 1000), (1,)),
    ((1000, 7), (0,)),
    ((130, 260), (0,)),
    ((6, 5, 28, 28), (0, 2, 3)),
    ((300_001,), (0,)),
    ((40_000, 3), (0,)),
]


@pytest.mark.parametrize(("shape", "dims"), SHAPES, ids=str)
def test_sum(shape, dims):
    x = random(*shape) + 1
    expected = x.sum(dims, np.float64, keepdims=True)
    np.testing.assert_allclose(reduced(total, x, dims), expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dims"), [*SHAPES[2:4], *(pytest.param(*s, marks=full) for s in SHAPES[4:])], ids=str
)
def test_stages_and_a_sweep(shape, dims):
    x = random(*shape)
    powers = np.exp(x.astype(np.float64))
    expected = powers / powers.sum(dims, keepdims=True)
    np.testing.assert_allclose(reduced(softmax, x, dims, keep=True), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=full) for n in range(4, 60))])
def test_integer_sums_are_exact_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 8, 33, 64], rng.integers(1, 4))
    dims = tuple(sorted(rng.permutation(len(shape))[: rng.integers(1, 4)].tolist()))
    x = rng.integers(-99, 99, shape, rng.choice(["i4", "i8"]))
    x = in_order(rng.permutation(len(shape)), x)[:: rng.choice([1, -1, 2])]
    np.testing.assert_array_equal(reduced(total, x, dims), x.sum(dims, keepdims=True))


def test_indices_are_64_bit_when_they_must_be():
    for size, kind in (2**30, "int32"), (2**32, "int64"):
        plan = Plan("test", cuda_backend(), 1)
        plan.fill(Buffer(0, (size,), (1,), dtypes.float32), 1)
        ((_, axes, *_),) = [call.variant.signature for call in calls_of(plan)]
        assert axes[0][0] == (kind,)


def test_64_bit_indices_give_the_same_results(monkeypatch):
    monkeypatch.setattr(addressing, "_LARGEST_32_BIT", 0)
    test_map("by channel")
    test_sum(*SHAPES[5])


@cuda.jit
def look_up(axes, positions, offsets):
    offsets[cuda.threadIdx.x] = addressing.locate(axes, positions[cuda.threadIdx.x])[0]


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((1, 1, 2**31 - 1), (0, 0, 1)),
        ((1, 2**30 - 1, 2), (7, 1, -(2**30))),
        ((2, 1, 2**30 - 1), (1, 5, 2)),
        ((715_827_882, 3, 1), (1, 715_827_882, 9)),
        ((1289, 1290, 1291), (1, 1289, 1289 * 1290)),
        ((3, 2**14 + 1, 2**15), (-1, 0, 2**15)),
    ],
    ids=str,
)
def test_offsets_are_exact_up_to_the_largest_32_bit_index(shape, strides, index):
    count, run_length = np.prod(shape), shape[-1]
    ends = [0, run_length - 1, run_length % count, count - run_length, count - 1]
    positions = np.array([*ends, *np.random.default_rng(0).integers(count, size=250)])
    axes, offsets = addressing.axes_argument(shape, [strides], 1, index), np.zeros_like(positions)
    run(lambda plan, *b: plan.launch(look_up, axes, *b, grid=1, block=255), positions, offsets)
    np.testing.assert_array_equal(offsets, np.dot(strides, np.unravel_index(positions, shape)))
