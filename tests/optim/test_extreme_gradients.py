"""Huge, tiny, zero and infinite gradients spoil no weight that PyTorch keeps finite."""

import itertools

import numpy as np
import pytest
import torch

import retape

FINITE = [0, 1, 1e-45, -1e-30, 1e-20, 3e19, -1e20, 1e22, 1e30, -3e38, 3e38]
HISTORIES = np.float32([*itertools.product([*FINITE, np.inf, np.nan], repeat=3)]).T
OPTIMIZERS = [
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
    ("Adam", {"lr": 0.1}),
    ("AdamW", {"lr": 10, "betas": (0.3, 0.9), "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {}),
]


def trained(fw, name, options, gradients, device="cpu", jit=lambda f: f):
    x = fw.ones(gradients.shape[1], device=device, requires_grad=True)
    step = jit(getattr(fw.optim, name)([x], **options).step)
    for gradient in gradients:
        x.grad = fw.tensor(gradient, device=device)
        step()
    return x.detach().cpu().numpy()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_updates_follow_torch_wherever_it_is_finite(name, options, compiled, device):
    gradients = np.concatenate([HISTORIES, np.ones_like(HISTORIES[:2])])
    found = trained(retape, name, options, gradients, device, retape.compile(disable=not compiled))
    expected = trained(torch, name, options, gradients)
    finite = np.isfinite(expected)
    # Sums of momentum cancel, so an error is relative to the largest gradient.
    scale = np.nan_to_num(np.abs(gradients).max(0), nan=1) if name == "SGD" else 1
    np.testing.assert_allclose((found / scale)[finite], (expected / scale)[finite], 1e-5, 1e-5)
    assert np.isnan(found[np.isnan(gradients).any(0)]).all()
    assert name == "SGD" or np.isfinite(found[np.isfinite(gradients).all(0)]).all()


def test_centered_rmsprop_survives_a_constant_gradient():
    gradients = np.tile(np.random.default_rng(0).normal(size=64).astype("float32"), (60, 1))
    assert np.isfinite(
        trained(retape, "RMSprop", {"alpha": 0.6, "centered": True}, gradients)
    ).all()


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("scale", [3e19, 1e30])
def test_lbfgs_minimises_a_hugely_scaled_loss(scale, search):
    x = retape.tensor([1.0, -2.0, 0.5], requires_grad=True)
    optimizer = retape.optim.LBFGS([x], max_iter=15, line_search_fn=search)

    def closure():
        optimizer.zero_grad()
        loss = (x * x * retape.tensor([1.0, 2.0, 5.0])).sum() * scale
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.abs().max() < 1e-3


@pytest.mark.parametrize("order", [1, 2, np.inf])
@pytest.mark.parametrize("size", [0, 1e-40, 1e-25, 1, 3e19, 1e30, 1e36, np.inf, np.nan])
def test_clipping_follows_torch_in_float64(size, order, device):
    def clipped(fw, dtype, device):
        weights = [fw.zeros(n, dtype=dtype, device=device) for n in (3, 2)]
        for x, values in zip(weights, ([size, -size, 0], [size, size / 2])):
            x.grad = fw.tensor(np.float32(values), device=device).to(dtype)
        total = fw.nn.utils.clip_grad_norm_(weights, 0.01, order)
        return total.float().item(), fw.cat([x.grad for x in weights]).tolist()

    total, found = clipped(retape, retape.float32, device)
    expected_total, expected = clipped(torch, torch.float64, "cpu")
    np.testing.assert_allclose(found, expected, 1e-5, 1e-44)
    np.testing.assert_allclose(total, expected_total, 1e-5, 1e-20)
