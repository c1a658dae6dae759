"""Values and derivatives where a formula could overflow, cancel or divide zero by zero."""

import math

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F

INF, NAN = math.inf, math.nan
full = pytest.mark.full


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=full)])
def device(request):
    return request.param


def host(x):
    return x.detach().cpu().clone().numpy()


def close(found, expected, rtol=1e-5, atol=0.0):
    np.testing.assert_allclose(host(found), expected, rtol, atol)


def leaf(data, device):
    return retape.tensor(np.array(data, "float32"), device=device, requires_grad=True)


def slopes(y, *inputs):
    return retape.autograd.grad(y, inputs, retape.ones_like(y), create_graph=True)


def derivatives(fw, function, x, order):
    """The value, and then pull-backs along fixed directions."""
    found = [function(fw, x.requires_grad_())]
    for seed in range(order):
        direction = np.random.default_rng(seed).uniform(0.5, 1.5, tuple(found[-1].shape))
        direction = fw.tensor(direction, dtype=x.dtype, device=x.device)
        found += fw.autograd.grad(found[-1], x, direction, create_graph=True)
    return [host(y).reshape(len(x), -1) for y in found]


def matches_float64(device, function, rows, order):
    """Each row is as PyTorch's in float64, to within 1e-5 of the row's largest element."""
    rows = np.array(rows, "float32")
    ours = derivatives(retape, function, retape.tensor(rows, device=device), order)
    theirs = derivatives(torch, function, torch.tensor(rows).double(), order)
    for found, expected in zip(ours, theirs):
        for row, exact in zip(found, expected):
            np.testing.assert_allclose(row, exact, 0, 1e-5 * abs(exact).max() + 1e-43)


# Spread and normalisation

NORMAL = np.random.default_rng(0).normal(size=11)
LOPSIDED = np.array([-3e38, *np.linspace(1e38, 3e38, 10)])  # further from its mean than can be held
NORMALISATIONS = {
    "layer_norm": lambda fw, x: fw.nn.functional.layer_norm(x, x.shape[1:]),
    "group_norm": lambda fw, x: fw.nn.functional.group_norm(x[:, None], 1)[:, 0],
    "batch_norm": lambda fw, x: fw.nn.functional.batch_norm(x.T, None, None, training=True).T,
    "instance_norm": lambda fw, x: fw.nn.functional.instance_norm(x[None])[0],
}
SCALE_FREE = {
    **NORMALISATIONS,
    "rms_norm": lambda fw, x: fw.nn.functional.rms_norm(x, x.shape[1:], eps=1e-6),
    "std": lambda fw, x: x.std(1),
}


@pytest.mark.parametrize("name", SCALE_FREE)
def test_spread_is_right_at_every_scale(device, name):
    rows = [NORMAL * scale for scale in (1e-30, 1, 1e19, 1e30, 1e38)]
    matches_float64(device, SCALE_FREE[name], [*rows, LOPSIDED], order=1)


@pytest.mark.parametrize("power", [2, *(pytest.param(p, marks=full) for p in (0.5, 3, 7, -2))])
def test_vector_norms_are_right_at_every_scale(device, power):
    rows = [NORMAL * scale for scale in (1e-30, 1, 1e19, 1e30)]
    matches_float64(device, lambda fw, x: x.norm(power, dim=1), rows, order=1)


@full
def test_a_negative_norm_passes_over_an_infinity(device):
    x = leaf([3, INF, 6], device)
    (slope,) = slopes(x.norm(-1), x)
    close(slope, [4 / 9, 0, 1 / 9])
    close(slopes(slope[0], x)[0], [-8 / 81, 0, 4 / 81])


@pytest.mark.parametrize("name", NORMALISATIONS)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=full)])
def test_a_constant_row_is_normalised_to_exactly_zero(device, name, dtype):
    largest = np.finfo(dtype).max
    rows = np.repeat(np.array([[0.1], [1000000.1], [-1.1e10], [1e30], [largest]], dtype), 11, 1)
    x = retape.tensor(rows, device=device, requires_grad=True)
    y = NORMALISATIONS[name](retape, x)
    close(y, np.zeros(rows.shape))
    (slope,) = retape.autograd.grad(y, x, x.new_tensor(NORMAL).expand_as(y))
    close(slope, np.tile(NORMAL - NORMAL.mean(), (5, 1)) / math.sqrt(1e-5), 1e-4)


@pytest.mark.parametrize("name", NORMALISATIONS)
def test_one_step_from_a_constant_is_normalised_like_any_other_step(device, name):
    rows = np.full((2, 768), 1.1e10, "float32")
    rows[0, 0] = rows[1, 500] = np.nextafter(rows[0, 1], np.float32(INF))
    steps = (rows > rows[0, 1]).astype("float64")
    y = NORMALISATIONS[name](retape, retape.tensor(rows, device=device))
    close(y, (steps - 1 / 768) / steps.std(1, keepdims=True))


def test_variance_and_mean_near_the_largest_float(device):
    rows = [[3e38] * 11, NORMAL * 1e19]
    exact = np.array(rows, "float32").astype("float64")
    var, mean = retape.var_mean(leaf(rows, device), 1)
    close(var, exact.var(1, ddof=1))
    close(mean, exact.mean(1))


@pytest.mark.parametrize("dim", [0, 1])
def test_variance_of_long_rows_that_start_with_an_outlier(device, dim):
    data = np.random.default_rng(0).normal(size=(100_000, 3)).astype("float32")
    data[0] = -1e4, 1e9, 3e20
    data = np.ascontiguousarray(data.T) if dim else data
    close(
        retape.tensor(data, device=device).std(dim), data.astype("float64").std(dim, ddof=1), 1e-6
    )


def test_statistics_of_a_fused_expression(device):
    def f(x, shift):
        y = F.layer_norm(x * 3 + shift, (11,))
        return F.layer_norm(y.exp(), (11,)), (x + shift).var(1)

    x, shift = (
        leaf(np.outer([1, 2, 3], NORMAL), device).detach(),
        leaf(NORMAL[::-1], device).detach(),
    )
    for compiled, eager in zip(retape.compile(f)(x, shift), f(x, shift)):
        close(compiled, host(eager), atol=1e-6)


def test_normalize_over_all_elements():
    close(F.normalize(retape.tensor([[3.0, 0], [0, -4]]), dim=None), [[0.6, 0], [0, -0.8]])


# Products


def test_cumprod_and_its_gradient_after_a_zero(device):
    x = leaf([3, 0, *[1e30] * 62], device)
    y = x.cumprod(0)
    close(y, [3] + [0] * 63)
    close(slopes(y[:3], x)[0], [1, 3e30] + [0] * 62)


def test_cumprod_keeps_the_nan_of_zero_times_infinity(device):
    rows = [[2, 0, 5, INF, 1], [INF, 2, 0, 1, 1], [0, NAN, 1, 1, 1], [2, INF, -1, 1, 1]]
    close(leaf(rows, device).cumprod(1), host(torch.tensor(rows).cumprod(1)))


def test_products_whose_parts_leave_the_range_of_float32(device):
    x = leaf([1e-30, 1e30, 1e30, 1e-30] * 4, device)
    close(x.cumprod(0), [1e-30, 1, 1e30, 1] * 4)
    close(x.prod(), 1)
    close(slopes(x.prod(), x)[0], 1 / host(x))


def test_prod_with_a_zero(device):
    x = leaf([[0] + [1e30] * 63, [0, INF] + [1] * 62], device)
    close(x.prod(1), [0, NAN])
    close(slopes(x.prod(1), x)[0][0], [INF] + [0] * 63)


# Exponentials


def test_logsumexp_derivatives_do_not_depend_on_a_shift(device):
    rows = np.array([[0, 0, 0, -64], [0, -64, 0, -128]])

    def at(shift):
        x = leaf(rows + shift, device)
        return derivatives(retape, lambda fw, x: x.logsumexp(1), x, 2)[1:]

    np.testing.assert_array_equal(at(1e9), at(0))


def test_logsumexp_of_infinities(device):
    x = leaf([[INF, 1, 100], [-INF] * 3, [-INF, 0, 0], [NAN, INF, 1]], device)
    close(x.logsumexp(1), [INF, -INF, math.log(2), NAN])
    close(slopes(x.logsumexp(1), x)[0], [[NAN, 0, 0], [NAN] * 3, [0, 0.5, 0.5], [NAN] * 3])


@pytest.mark.parametrize("function", [F.elu, retape.expm1], ids=["elu", "expm1"])
def test_derivatives_far_below_zero_do_not_cancel(device, function):
    x = leaf([-9, -17, -30, -80], device)
    (slope,) = slopes(function(x), x)
    for derivative in slope, *slopes(slope, x):
        close(derivative, np.exp(host(x)))


def test_tanh_gelu_has_finite_derivatives_far_from_zero(device):
    x = leaf([1e13, 3e38, -1e13, -3e38], device)
    (slope,) = slopes(F.gelu(x, approximate="tanh"), x)
    close(slope, [1, 1, 0, 0])
    close(slopes(slope, x)[0], [0] * 4)


def test_binary_cross_entropy_slope_in_its_target(device):
    x, target = leaf([1e-20, -1e-8, 30], device), leaf([0, 0.3, 1], device)
    loss = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    close(slopes(loss, target)[0], -host(x))


# Other elementwise functions


def test_atan2_derivatives_at_the_origin_and_at_every_scale(device):
    scales = np.array([1e-30, 1, 1e30])
    y, x = leaf([0, -0.0, 1, *3 * scales], device), leaf([0, 0, INF, *4 * scales], device)
    of_y, of_x = slopes(retape.atan2(y, x), y, x)
    close(of_y, [0, 0, 0, *4 / 25 / scales])
    close(of_x, [0, 0, 0, *-3 / 25 / scales])
    close(slopes(of_y, y)[0][[0, 1, 2, 4]], [0, 0, 0, -24 / 625])


@pytest.mark.parametrize("name", ["asin", "acos"])
def test_inverse_sines_near_one(device, name):
    rows = [[0.9999], [-0.999999], [1e-8]]
    matches_float64(device, lambda fw, x: getattr(x, name)(), rows, order=2)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes_share_their_gradient_as_in_torch(device, name):
    def results(fw, device):
        values = fw.tensor([-INF, -1, 0, 3e38, INF, NAN], device=device)
        x, y = (v.clone().requires_grad_() for v in (values.expand(6, 6), values.expand(6, 6).T))
        out = getattr(fw, name)(x, y)
        return out, *fw.autograd.grad(out, (x, y), fw.ones_like(out))

    for ours, theirs in zip(results(retape, device), results(torch, "cpu")):
        close(ours, host(theirs))


def test_lerp_between_ends_whose_gap_is_not_finite(device):
    start, end = leaf([3e38, INF, INF, 1], device), leaf([-3e38, 1, INF, -INF], device)
    close(retape.lerp(start, end, 0.25), [1.5e38, INF, INF, -INF])
    close(retape.lerp(start, end, 0.75), [-1.5e38, INF, INF, -INF])


def test_scaled_terms_do_not_overflow_on_the_way(device):
    x, y, z = leaf([-3e38], device), leaf([3e38], device), leaf([0.25], device)
    close(retape.add(x, y, alpha=2), [3e38])
    close(retape.addcmul(x, y, z * 8), [3e38])
    close(slopes(retape.addcdiv(x, y, z, value=0.01), z)[0], [-4.8e37])


def test_rounding_a_huge_number_to_decimals_keeps_it(device):
    close(leaf([3e38, -1e37, 1.23456], device).round(decimals=3), [3e38, -1e37, 1.235])


def test_floor_division_gives_zero_its_sign(device):
    x, y = np.float32([-0.5, 0.5, -0.0, 0, -2]), np.float32([-3, 3, 3, -3, -INF])
    quotient = host(leaf(x, device) // leaf(y, device))
    assert not quotient.any() and np.signbit(quotient).tolist() == np.signbit(x / y).tolist()


# Attention


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_with_no_key_gets_no_weight(device, additive):
    retape.manual_seed(0)
    layer = retape.nn.MultiheadAttention(4, 2, device=device)
    x = retape.randn(3, 4, device=device, requires_grad=True)
    mask = retape.tensor([[1, 1, 1], [0, 1, 0], [0, 0, 0]], device=device).bool()
    mask = x.new_zeros(3, 3).masked_fill(mask, -INF) if additive else mask
    y, weights = layer(x, x, x, attn_mask=mask)
    close(weights.sum(1), [0, 1, 1])
    plain, _ = layer(x, x, x, attn_mask=mask, need_weights=False)
    for ours, expected in (y, plain), (*slopes(y, x), *slopes(plain, x)):
        assert expected.isfinite().all()
        close(ours, host(expected), atol=1e-6)


def test_clamp_gives_nan_no_gradient(device):
    x = retape.tensor([float("nan"), 0.5, 2], device=device, requires_grad=True)
    (y := x.clamp(0, 1)).sum().backward()
    assert y[0].isnan() and x.grad.tolist() == [0, 1, 0]
