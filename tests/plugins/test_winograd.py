"""3x3 convolutions that the CPU does by Winograd's method."""

import numpy as np
import pytest
import torch

import retape
from retape_conv import winograd
from retape_conv.winograd import planning, repair


@pytest.fixture
def passes(monkeypatch):
    """Uses the method even where it is slower, in chunks of few tiles; lists what it planned."""
    planned = []

    def noting(function):
        return lambda *args, **kwargs: (planned.append(function), function(*args, **kwargs))

    for name in "plan_correlation", "plan_weights":
        monkeypatch.setattr(winograd, name, noting(getattr(winograd, name)))
    monkeypatch.setattr(planning, "_WORTHWHILE", np.inf)
    for size in "_CHUNK_BYTES", "_FEWEST_TILES", "_SLAB_FILTERS":
        monkeypatch.setattr(planning, size, 1)
    return planned


def results(fw, dtype, wrap, shape, outputs, padding, orders):
    rng = np.random.default_rng(0)

    def tensor(shape, order):
        values = rng.normal(size=shape).astype(np.float32).transpose(order)
        stored = fw.tensor(np.ascontiguousarray(values), dtype=dtype)
        return stored.permute(*np.argsort(order).tolist()).requires_grad_()

    def run(x, weight, bias):
        out = fw.nn.functional.conv2d(x, weight, bias, padding=padding)
        dx, dweight = fw.autograd.grad(out, (x, weight), out.detach())
        return out.detach() + 1, dx + x.detach(), dweight - weight.detach()

    operands = map(tensor, [shape, (outputs, shape[1], 3, 3), (outputs,)], [*orders, (0,)])
    return [x.numpy() for x in wrap(run)(*operands)]


FIRST, LAST, ODD = (0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "orders", "compiled"),
    [
        ((2, 70, 13, 9), 33, 1, (FIRST, FIRST), False),
        ((1, 131, 7, 7), 150, 1, (FIRST, FIRST), True),  # chunks of columns
        ((3, 17, 61, 43), 19, (0, 2), (FIRST, FIRST), False),  # chunks of strips
        ((2, 19, 3, 200), 17, (0, 1), (FIRST, FIRST), False),
        ((2, 20, 1, 1), 21, 1, (FIRST, FIRST), False),
        ((3, 67, 30, 33), 18, 2, (LAST, LAST), False),
        ((2, 18, 9, 1), 80, 1, (LAST, FIRST), False),
        pytest.param((2, 23, 10, 11), 24, 1, (ODD, ODD), True, marks=pytest.mark.full),
        pytest.param((1, 16, 5, 680), 16, 2, (FIRST, FIRST), False, marks=pytest.mark.full),
    ],
)
@pytest.mark.cold
def test_all_three_passes_are_within_float32_tolerances(
    passes, shape, outputs, padding, orders, compiled
):
    case, plainly = (shape, outputs, padding, orders), lambda function: function
    found = results(retape, retape.float32, retape.compile if compiled else plainly, *case)
    assert len(passes) == 3 + compiled  # a deferred call is also planned to see if it can fault
    for ours, exact in zip(found, results(torch, torch.float64, plainly, *case), strict=True):
        tolerance = 50 * np.finfo(np.float32).eps * np.abs(exact).max()
        np.testing.assert_allclose(ours, exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("width", "dtype"), [(700, retape.float32), (8, retape.float64)])
def test_wide_images_and_float64_are_convolved_directly(passes, width, dtype):
    x, weight = retape.ones(1, 16, 3, width, dtype=dtype), retape.ones(16, 16, 3, 3, dtype=dtype)
    assert retape.conv2d(x, weight).flatten().tolist() == [144] * 16 * (width - 2)
    assert not passes


def no_data(value, channels=slice(None)):
    """One odd pixel, which the loss leaves out with all that it touches."""

    def change(x, weight, grad):
        x[0, channels, 6, 5] = value
        grad[0, :, 5:8, 4:7] = 0

    return change


def spike_in_the_gradient(x, weight, grad):
    grad[1, :, 3, 8], x[1, :, 2:5, 7:10] = 1e5, 0


def mask(x, weight, grad):
    x[:], weight[:], grad[:] = 1, 1, 0
    x[:, :, 2:7, 3:9], grad[0, :, 2, 3] = 0, 1


def shifts(x, weight, grad):
    """Each result has one term, so a channel's neighbours say nothing about it."""
    weight[:] = 0
    for channel in range(len(weight)):
        weight[channel, channel, channel % 3, channel // 3 % 3] = 1
    x[:], grad[:] = x > 1.5, grad > 2.5


def causal_filters(x, weight, grad):
    weight[:, :, 2], weight[:, :, 1, 1:] = 0, 0
    x[:, :, 7:] *= 1e5
    grad[:, :, :5], grad[:, :, 6:] = 0, 0


def filters_that_cancel_the_pixel(x, weight, grad):
    weight[:, 1::2] = -weight[:, ::2]
    no_data(1e6)(x, weight, grad)


def scaled(factor):
    def change(x, weight, grad):
        no_data(1e6)(x, weight, grad)
        x *= factor

    return change


def one_large_tap(x, weight, grad):
    weight[:, :, 0, 0] = 1e6  # the first row and column of results meet it only in the padding


AWKWARD = {
    **{f"a pixel of {x}": no_data(x) for x in (30, 300, -9999, 1e6, -1e30, np.inf, np.nan)},
    **{f"one channel of {x}": no_data(x, 3) for x in (300, -9999, 1e6, -3e38, -np.inf, np.nan)},
    **{f"all scaled by {x}": scaled(x) for x in (1e-30, 1e-15, 1e25)},
    **{
        change.__name__: change
        for change in (
            *(spike_in_the_gradient, mask, shifts, causal_filters),
            *(filters_that_cancel_the_pixel, one_large_tap),
        )
    },
}


def three_passes(fw, x, weight, grad):
    x, weight = (fw.tensor(array, requires_grad=True) for array in (x, weight))
    out = fw.conv2d(x, weight, padding=1)
    return [y.detach().numpy() for y in (out, *fw.autograd.grad(out, (x, weight), fw.tensor(grad)))]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("width", "cost"), [(12, 1), (13, 10**9)], ids=["one by one", "all at once"]
)
@pytest.mark.parametrize("case", AWKWARD)
def test_a_result_depends_only_on_its_own_terms(passes, monkeypatch, case, width, cost):
    """Its error is small beside the sum of their sizes, so it is zero if they all are."""
    monkeypatch.setattr(repair, "_COST_OF_ONE", cost)  # each cost has a shape, as plans are kept
    rng, shapes = np.random.default_rng(0), [(2, 32, 11, width), (32, 32, 3, 3), (2, 32, 11, width)]
    operands = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    operands[1] /= 16
    AWKWARD[case](*operands)
    exact, sizes = (
        three_passes(torch, *(size(x).astype(np.float64) for x in operands))
        for size in (np.asarray, np.abs)
    )
    for found, wanted, size in zip(three_passes(retape, *operands), exact, sizes):
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite])
        assert (np.abs(found - wanted) <= 1e-4 * size)[finite].all()


def test_few_results_of_ordinary_data_are_computed_again(passes, monkeypatch):
    def leave_them(plan, *_):
        plan.fill(too_many := plan.scratch((1,), retape.int64), 0)
        return too_many

    monkeypatch.setattr(planning, "plan_repair", leave_them)
    rng, shapes = np.random.default_rng(0), [(2, 96, 20, 20), (96, 96, 3, 3), (2, 96, 20, 20)]
    x, weight, grad = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    found = three_passes(retape, np.maximum(x, 0), weight, grad * 1e-9)
    assert 0 < max(np.isnan(y).mean() for y in found) < 1 / 5000
