"""Pooling against PyTorch, over seeded random options, layouts and ties."""

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F

KINDS = ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]


def host(x):
    return x.detach().cpu().numpy()


def draw_options(rng, kind, sizes, varied):
    def each(low, high):
        return tuple(int(n) for n in rng.integers(low, high, len(sizes), endpoint=True))

    options = {"return_indices": not varied or bool(rng.integers(2))} if "max" in kind else {}
    if kind.startswith("adaptive"):
        counts = [None if varied and len(sizes) > 1 and n == 7 else n for n in each(2, 9)]
        return options | {"output_size": 1 if rng.random() < 0.15 else counts}
    kernel, strides = each(1, 5), each(1, 5) if varied else (*each(1, 3)[1:], 2)
    options |= {
        "kernel_size": kernel,
        "stride": None if varied and rng.random() < 0.2 else strides,
        "padding": each(0, np.array(kernel) // 2),
        "ceil_mode": bool(rng.integers(2)),
    }
    if kind == "max_pool":
        return options | {"dilation": each(1, 4 if rng.integers(2) else 1)}
    if len(sizes) > 1 and rng.random() < 0.3:
        options["divisor_override"] = int(rng.choice([-3, 1, 7]))
    return options | {"count_include_pad": bool(rng.integers(2))}


def draw_input(rng, kind, rank, dtype, varied):
    """Sizes that cross a vector's width, and few distinct values, so that windows have ties."""
    sizes = (*rng.integers(5, 9, rank - 1), rng.choice([5, 8, 16, 37, 70] if varied else [83]))
    leading = (2, rng.choice([1, 3, 4, 20] if varied else [20]))[rng.random() < 0.2 :]
    data = rng.integers(-3, 3, (*leading, *sizes)).astype(dtype)
    if "max" in kind:
        for special in np.nan, -np.inf, np.inf:
            data[rng.random(data.shape) < rng.choice([0, 0.05, 0.7], p=[0.6, 0.3, 0.1])] = special
    if len(leading) == 2 and rank > 1 and rng.integers(2):
        data = np.moveaxis(np.moveaxis(data, 1, -1).copy(), -1, 1)
    return data


def derivatives(fw, device, name, data, options):
    """The results, the gradient and the double grad."""
    x = fw.from_numpy(data).to(device).requires_grad_()
    results = getattr(fw.nn.functional, name)(x, **options)
    results = results if isinstance(results, tuple) else (results,)
    seed, direction = (
        fw.tensor(np.random.default_rng(0).normal(size=like.shape), dtype=x.dtype, device=device)
        for like in (results[0], x)
    )
    (grad,) = fw.autograd.grad(results[0], x, seed.requires_grad_(), create_graph=True)
    return *results, grad, *fw.autograd.grad(grad, seed, direction)


def compare(device, kind, rank, dtype, seeds, *, varied=False):
    """Only if `varied` do the calls reach every vector width and stride, each its own kernel."""
    name, compared = f"{kind}{rank}d", 0
    for seed in seeds:
        rng = np.random.default_rng([rank, seed])
        data = draw_input(rng, kind, rank, dtype, varied)
        options = draw_options(rng, kind, data.shape[-rank:], varied)
        label = f"{name} of {data.shape}, strides {data.strides}, {options}"
        try:
            expected = derivatives(torch, "cpu", name, data.copy(), options)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="too small"):
                derivatives(retape, device, name, data, options)
            continue
        found, compared = derivatives(retape, device, name, data, options), compared + 1
        tolerance = 1e-5 if dtype == "float32" else 1e-12
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(
                host(ours), host(theirs), tolerance, tolerance, err_msg=label, strict=True
            )
    assert compared >= len(seeds) / 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_options_follow_torch(device, kind, rank):
    compare(device, kind, rank, "float32", range(12 if device == "cpu" else 3))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_many_options_follow_torch(device, kind, rank, dtype):
    varied = dtype == "float32"
    seeds = range(100, 200 if device == "cpu" and varied else 115)
    compare(device, kind, rank, dtype, seeds, varied=varied)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_results_and_gradients_keep_the_layout(device, kind, layout):
    memory_format = getattr(retape, layout)
    x = retape.ones(2, 20, 6, 6, device=device).contiguous(memory_format).requires_grad_()
    y = getattr(F, f"{kind}2d")(x, 2)
    (grad,) = retape.autograd.grad(y, x, retape.ones(y.shape, device=device))
    assert y.is_contiguous(memory_format) and grad.stride() == x.stride()


def test_an_unbatched_volume_is_never_taken_for_channels_last():
    x = retape.ones(3, 4, 6, 6).contiguous(retape.channels_last)
    assert F.max_pool3d(x, 2).is_contiguous()


def test_a_window_that_dilation_leaves_empty_takes_no_gradient(device):
    x = retape.ones(1, 3, 1, device=device, requires_grad=True)
    y, indices = F.max_pool2d(x, (1, 2), 1, (0, 1), 2, return_indices=True)
    assert y.flatten().tolist() == [-np.inf] * 3 and indices.flatten().tolist() == [-1] * 3
    y.sum().backward()
    assert not host(x.grad).any()


def test_indices_overwritten_behind_the_tape_are_ignored():
    x = retape.ones(1, 2, 4, 4, requires_grad=True)
    y, indices = F.max_pool2d(x, 2, return_indices=True)
    indices.numpy().fill(10**9)
    seed = retape.ones_like(y, requires_grad=True)
    (grad,) = retape.autograd.grad(y, x, seed, create_graph=True)
    (again,) = retape.autograd.grad(grad, seed, retape.ones_like(x))
    assert not host(grad).any() and not host(again).any()


@pytest.mark.parametrize("kind", ["adaptive_max_pool", "adaptive_avg_pool"])
def test_an_empty_output_gives_a_zero_gradient(device, kind):
    x = retape.ones(2, 3, 5, 4, device=device, requires_grad=True)
    y = getattr(F, f"{kind}2d")(x, (0, 2))
    y.backward(retape.ones_like(y))
    assert y.shape == (2, 3, 0, 2) and not host(x.grad).any()


@pytest.mark.full
@pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("shape", [(1, 2, 70_001), (700, 3, 30)])
def test_work_that_is_shared_out_follows_torch(device, kind, shape):
    data = np.random.default_rng(0).normal(size=shape).astype("float32")
    options = {"kernel_size": 3, "stride": 2, "padding": 1}
    found = derivatives(retape, device, f"{kind}1d", data, options)
    for ours, theirs in zip(found, derivatives(torch, "cpu", f"{kind}1d", data, options)):
        np.testing.assert_allclose(host(ours), host(theirs), atol=1e-6)


def test_a_huge_padded_window_costs_only_its_cells(device):
    x = retape.tensor([[1.0, 3.0, 2.0]], device=device)
    assert F.max_pool1d(x, 2**30 - 1, 1, 2**29 - 1).tolist() == [[3, 3, 3]]
