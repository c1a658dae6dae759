"""What the conformance kit cannot see of batch norm and the losses: state, strides and extremes."""

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F


def host(x):
    return x.detach().cpu().numpy()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"momentum": 1.0}, {"track_running_stats": False}], ids=str
)
def test_running_statistics_follow_torch(device, options):
    def results(fw, device):
        layer = fw.nn.BatchNorm2d(3, **options).to(device)
        for seed in range(3):
            layer(fw.tensor(seed + normal(4, 3, 5, 7, seed=seed), device=device))
        y = layer.eval()(fw.tensor(normal(4, 3, 5, 7), device=device))
        return y, *layer.state_dict().values()

    for ours, theirs in zip(results(retape, device), results(torch, "cpu"), strict=True):
        np.testing.assert_allclose(host(ours), host(theirs), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.full
def test_running_instance_statistics_follow_torch():
    def results(fw):
        layer = fw.nn.InstanceNorm1d(3, track_running_stats=True)
        for seed in range(3):
            layer(fw.tensor(seed + normal(4, 3, 5, seed=seed)))
        return layer.eval()(fw.tensor(normal(4, 3, 5))), *layer.state_dict().values()

    for ours, theirs in zip(results(retape), results(torch), strict=True):
        np.testing.assert_allclose(host(ours), host(theirs), rtol=1e-5, atol=1e-6, strict=True)


def test_running_statistics_stay_off_the_tape_and_ignore_an_empty_batch():
    layer = retape.nn.BatchNorm1d(3)
    losses = [layer(retape.tensor(normal(4, 3), requires_grad=True)).sum() for _ in range(2)]
    before = layer.running_var.tolist()
    losses.append(layer(retape.ones(0, 3)).sum())
    sum(losses).backward()
    assert layer.running_var.tolist() == before and not layer.running_var.requires_grad
    assert layer.bias.grad.tolist() == [8, 8, 8] and np.isfinite(host(layer.weight.grad)).all()


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(("dtype", "centre"), [("float32", 1e4), ("float64", 1e12)])
def test_a_large_batch_far_from_zero(layout, dtype, centre):
    data, seed = centre + normal(8, 3, 96, 96).astype(dtype), normal(8, 3, 96, 96, seed=1)
    data[0, :, 0, 0] += 300  # would spoil a method that measures from the first element

    def results(fw, data):
        x = fw.tensor(data).contiguous(memory_format=getattr(fw, layout)).requires_grad_()
        mean, var = x.new_zeros(3), x.new_zeros(3)
        y = fw.nn.functional.batch_norm(x, mean, var, training=True, momentum=1.0)
        return var, y, *fw.autograd.grad(y, x, fw.tensor(seed).to(x.dtype))

    found, exact = results(retape, data), results(torch, data.astype(np.float64) - centre)
    np.testing.assert_allclose(host(found[0]), host(exact[0]), rtol=1e-5)
    for ours, theirs in zip(found[1:], exact[1:]):
        np.testing.assert_allclose(host(ours), host(theirs), atol=2e-3)
        assert ours.is_contiguous(memory_format=getattr(retape, layout))


def test_a_constant_channel_gives_the_bias():
    x, bias = retape.full((64, 2, 9), 3000.1), retape.tensor([1.0, -2.0])
    y = F.batch_norm(x, None, None, None, bias, training=True)
    assert np.unique(host(y)).tolist() == [-2, 1]


def test_binary_cross_entropy_is_smooth_at_zero_and_finite_far_from_it():
    x = retape.tensor([0.0, 200.0, -200.0], requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(x, retape.tensor([0.0, 0.0, 0.0]), reduction="none")
    (slope,) = retape.autograd.grad(loss.sum(), x, create_graph=True)
    (curvature,) = retape.autograd.grad(slope.sum(), x)
    expected = [[np.log(2), 200, 0], [0.5, 1, 0], [0.25, 0, 0]]
    np.testing.assert_allclose([host(y) for y in (loss, slope, curvature)], expected, atol=1e-7)


def test_a_batch_of_only_ignored_labels_has_a_zero_gradient():
    x = retape.ones(2, 3, requires_grad=True)
    loss = F.cross_entropy(x, retape.tensor([-100, -100]))
    loss.backward()
    assert np.isnan(loss.item()) and not host(x.grad).any()


def test_a_target_that_broadcasts_gets_a_warning():
    with pytest.warns(UserWarning, match=r"shape \[3\] differs from the input's \[3, 1\]"):
        assert F.mse_loss(retape.ones(3, 1), retape.zeros(3), reduction="sum").item() == 9


def test_the_mean_squared_error_has_a_gradient_wherever_that_fits(device):
    x = retape.tensor([3e38, -3e38, 1.5], device=device, requires_grad=True)
    F.mse_loss(x, retape.zeros_like(x)).backward()
    assert x.grad.tolist() == pytest.approx([2e38, -2e38, 1])


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss"])
def test_a_weighted_mean_follows_torch(name):
    def loss(fw):
        x, target, weight = (fw.tensor(normal(2, 3, seed=seed)) for seed in range(3))
        return getattr(fw.nn.functional, name)(x, target, weight=weight.abs()).item()

    assert loss(retape) == pytest.approx(loss(torch), rel=1e-5)


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss", "binary_cross_entropy"])
def test_a_bad_target_is_noticed_in_a_graph_that_never_reads_the_loss(name, device):
    @retape.compile
    def slope(x, target):
        loss = getattr(retape.nn.functional, name)(x, target, reduction="sum")
        return retape.autograd.grad(loss, x)[0]

    x = retape.full((2,), 0.5, device=device, requires_grad=True)
    target = retape.tensor([7.0, 0.0] if name.startswith("binary") else 7, device=device)
    with pytest.raises((IndexError, RuntimeError), match=f"{name}: (Target 7|all elements)"):
        slope(x, target).tolist()
