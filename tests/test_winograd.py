"""3x3 convolutions that the CPU does by Winograd's method."""

import numpy as np
import pytest
import torch

import retape
from retape_conv import winograd
from retape_conv.winograd import planning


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
def test_all_three_passes_are_within_float32_tolerances(
    passes, shape, outputs, padding, orders, compiled
):
    case, plainly = (shape, outputs, padding, orders), lambda function: function
    found = results(retape, retape.float32, retape.compile if compiled else plainly, *case)
    assert len(passes) == 3
    for ours, exact in zip(found, results(torch, torch.float64, plainly, *case), strict=True):
        tolerance = 50 * np.finfo(np.float32).eps * np.abs(exact).max()
        np.testing.assert_allclose(ours, exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("width", "dtype"), [(700, retape.float32), (8, retape.float64)])
def test_wide_images_and_float64_are_convolved_directly(passes, width, dtype):
    x, weight = retape.ones(1, 16, 3, width, dtype=dtype), retape.ones(16, 16, 3, 3, dtype=dtype)
    assert retape.conv2d(x, weight).flatten().tolist() == [144] * 16 * (width - 2)
    assert not passes
