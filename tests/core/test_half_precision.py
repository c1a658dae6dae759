"""Arithmetic in float16 and bfloat16: it is done in float32, and rounded once."""

import itertools

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F
from retape.plugin import op

full = pytest.mark.full


@pytest.fixture(params=["bfloat16", pytest.param("float16", marks=full)])
def half(request):
    return getattr(retape, request.param)


def normal(*shape, seed=0, **options):
    return retape.tensor(np.random.default_rng(seed).normal(size=shape), **options)


def test_numbers_are_rounded_as_in_pytorch(half):
    values = [0.1, -1 / 3, 1 + 2**-8, 1 + 3 * 2**-8, 65519.0, 3.4e38, 1e-40, 6e-8, -0.0, np.nan]
    expected = torch.tensor(values).to(getattr(torch, half.name)).tolist()
    found = [retape.where(retape.tensor(True), x, retape.zeros((), dtype=half)) for x in values]
    assert repr([x.item() for x in found]) == repr(expected)


def test_a_factor_keeps_its_precision_but_a_compared_number_does_not(half, device):
    x = retape.tensor([0.1, 3.0], dtype=half, device=device)
    for function in (lambda x: x * 1.003 - 1e-3), (lambda x: x / 1e5):
        step, result = function(x.float()), function(x)
        assert result.dtype is half
        np.testing.assert_allclose(result.tolist(), step.tolist(), retape.finfo(half).eps, 1e-7)
    assert (x * 1.003)[1] == retape.tensor(3 * 1.003, dtype=half)
    assert (x == 0.1).tolist() == [True, False]


def test_long_sums_neither_stall_nor_overflow(half, device):
    x = retape.full((3000,), 30.0, dtype=half, device=device)
    assert x.mean().item() == 30
    ones, index = x / 30, retape.zeros(3000, dtype=retape.int64, device=device)
    totals = ones.sum(), ones @ ones, ones.cumsum(0)[-1], x.new_zeros(1).index_add(0, index, ones)
    assert {total.item() for total in totals} == {retape.tensor(3000, dtype=half).item()}


def test_a_kernel_that_knows_only_float32_serves(half):
    @op()
    def doubled(x):
        return x.like()

    @doubled.planner()
    def _(plan, x, out):
        assert x.dtype is out.dtype is retape.float32
        plan.map(lambda value: value * 2, [x], [out])

    x = normal(3, 1, dtype=half).expand(3, 4)
    assert retape.equal(doubled(x), x * 2) and retape.equal(retape.compile(doubled)(x), x * 2)


def whole(*shape, seed=0, **options):
    return retape.tensor(np.random.default_rng(seed).integers(-9, 10, shape), **options)


def check_rounded_once(function, half, device, *shapes):
    """Sums of small integers are exact in float32, so there is only one right answer."""

    def results(dtype, device):
        given = [whole(*x, seed=n, dtype=dtype, device=device) for n, x in enumerate(shapes)]
        out = function(*(x.requires_grad_() for x in given))
        seed = whole(*out.shape, dtype=dtype, device=device)
        return [x.to(half).tolist() for x in (out, *retape.autograd.grad(out, given, seed))]

    assert results(half, device) == results(retape.float64, "cpu")


def test_a_linear_layer_rounds_once(half, device):
    check_rounded_once(F.linear, half, device, (37, 70), (20, 70), (20,))


@full
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (retape.matmul, [(2, 1, 33, 17), (3, 17, 40)]),
        (lambda a, b: a[1:, 1:].T @ b[::2], [(65, 40), (128, 24)]),
        (lambda a, b: a @ b, [(8, 3000), (3000, 9)]),
        (lambda a, b: a @ b, [(130, 64), (64, 136)]),
        (lambda x, w, b: F.conv2d(x, w, b, padding=1), [(2, 16, 7, 6), (18, 16, 3, 3), (18,)]),
        (lambda x, w: F.conv2d(x, w, stride=2), [(2, 3, 9, 9), (5, 3, 3, 3)]),
        (lambda x, w: F.conv2d(x, w), [(2, 8, 5, 5), (6, 8, 1, 1)]),
        (lambda x, w: F.conv1d(x, w, groups=4), [(2, 4, 30), (4, 1, 4)]),
        (lambda x, w: F.conv_transpose2d(x, w, stride=2), [(2, 16, 4, 4), (16, 3, 4, 4)]),
    ],
)
def test_products_round_once(half, device, function, shapes):
    check_rounded_once(function, half, device, *shapes)


@pytest.mark.parametrize("training", [True, pytest.param(False, marks=full)])
def test_a_norm_keeps_float32_weights_and_statistics(half, training):
    x = (normal(64, 3) + 20).to(half)

    def results(x):
        layer = retape.nn.BatchNorm1d(3).train(training)
        (out := layer(x)).backward(normal(64, 3, seed=1).to(half).to(x.dtype))
        return out, layer.running_mean, layer.running_var, layer.weight.grad

    (out, *found), (exact, *expected) = results(x), results(x.float())
    assert out.dtype is half and retape.equal(out, exact.to(half))
    retape.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "name", ["Adam", *(pytest.param(x, marks=full) for x in ("SGD", "AdamW", "RMSprop", "NAdam"))]
)
def test_an_optimizers_options_are_not_rounded(name):
    """0.999 would be 1 in bfloat16."""

    def moved(dtype):
        weight = retape.zeros(4, dtype=dtype, requires_grad=True)
        optimizer = getattr(retape.optim, name)([weight], lr=0.1)
        for _ in range(3):
            weight.grad = whole(4, dtype=dtype)
            optimizer.step()
        return weight.tolist()

    np.testing.assert_allclose(moved(retape.bfloat16), moved(retape.float32), rtol=2e-2)


def test_random_numbers_stay_below_one(half):
    assert 0.99 < retape.rand(20000, dtype=half).max() < 1


@full
def test_ranges_and_defaults(half, device):
    for name, args in ("arange", (0, 3000, 7)), ("linspace", (0, 1, 3000)), ("eye", (3,)):
        found = getattr(retape, name)(*args, dtype=half, device=device)
        assert found.tolist() == getattr(retape, name)(*args).to(half).tolist()
    retape.set_default_dtype(half)
    try:
        layer = retape.nn.Linear(3, 2, device=device)
        assert layer(retape.randn(4, 3, device=device)).dtype is half
        assert (retape.arange(3) / 2).dtype is retape.tensor(0.5).dtype is half
    finally:
        retape.set_default_dtype(retape.float32)


@full
def test_a_graph_rounds_where_eager_calls_do(half, device):
    def step(x, *weights):
        for weight, _ in itertools.product(weights, range(2)):
            x = F.layer_norm(F.gelu(x @ weight * 0.3), [16]) + x
        return retape.autograd.grad(x.square().mean(), weights)

    given = [normal(n, 16, seed=n, dtype=half, device=device) for n in (256, 16, 16)]
    given = [x.requires_grad_() for x in given]
    for found, expected in zip(retape.compile(step)(*given), step(*given)):
        limit = retape.finfo(half).eps * expected.abs().max().item()  # sums may take other orders
        np.testing.assert_allclose(found.tolist(), expected.tolist(), atol=limit)


ROUNDED_ONCE = {
    "prod": lambda fw, x: x.prod(1),
    "polygamma": lambda fw, x: x.polygamma(3),
    "matrix_exp": lambda fw, x: fw.linalg.matrix_exp(x),
    "hardswish": lambda fw, x: fw.nn.functional.hardswish(x),
    "hardsigmoid": lambda fw, x: fw.nn.functional.hardsigmoid(x),
    "mish": lambda fw, x: fw.nn.functional.mish(x),
    "celu": lambda fw, x: fw.nn.functional.celu(-x, 0.7),
}


@pytest.mark.full
@pytest.mark.parametrize("name", ROUNDED_ONCE)
def test_a_function_of_many_steps_is_rounded_once(name):
    values = np.random.default_rng(0).uniform(0.3, 1, (2, 5, 5)).astype(np.float16)
    exact = ROUNDED_ONCE[name](torch, torch.tensor(values).double()).numpy()
    found = ROUNDED_ONCE[name](retape, retape.tensor(values)).numpy()
    np.testing.assert_array_equal(found, exact.astype(np.float16))


@pytest.mark.parametrize("jit", [lambda function: function, retape.compile])
def test_a_second_derivative_of_tanh_does_not_overflow_on_the_way(jit, device):
    def curvature(x, seed):
        (slope,) = retape.autograd.grad(x.tanh(), x, seed, create_graph=True)
        return retape.autograd.grad(slope, x, seed)[0]

    x = retape.tensor([0.01, 0], dtype=retape.float16, device=device, requires_grad=True)
    found = jit(curvature)(x, retape.full_like(x, 300))
    assert found.tolist() == pytest.approx([-2 * 300 * 300 * 0.01, 0], rel=2e-3)
