"""`autocast` and `GradScaler`."""

import numpy as np
import pytest
import torch

import retape
from retape import amp, bfloat16, float16, float32
from retape.nn import functional as F
from retape.utils.checkpoint import checkpoint

full = pytest.mark.full


def normal(fw, *shape, seed=0, **options):
    return fw.tensor(np.random.default_rng(seed).normal(size=shape).astype("f4"), **options)


def test_each_device_has_its_own_switch_and_lists():
    on_cpu, on_gpu = (normal(retape, 2, 2, device=place) for place in ("cpu", "cuda"))
    with retape.autocast("cuda"):
        assert (on_cpu @ on_cpu).dtype is float32 and (low := on_gpu @ on_gpu).dtype is float16
        assert {x.dtype for x in (low.exp(), low**2, low.sum(), F.softmax(low, 0))} == {float32}
        assert low.tanh().dtype is low.exp_().dtype is float16
        with retape.autocast("cpu"), retape.autocast("cuda", enabled=False):
            assert (low := on_cpu @ on_cpu).dtype is low.exp().dtype is bfloat16
            assert (on_gpu @ on_gpu).dtype is F.mse_loss(low, on_cpu).dtype is float32
            assert (on_cpu.double() @ on_cpu.double()).dtype is retape.float64
        assert retape.is_autocast_enabled() and not retape.is_autocast_enabled("cpu")
    assert (on_gpu @ on_gpu).dtype is float32


def test_a_switch_for_another_device_may_be_present_if_it_is_off():
    with retape.autocast("cpu"), retape.autocast("mps", enabled=False):
        assert retape.is_autocast_enabled("cpu")
    with pytest.raises(RuntimeError, match="got device_type='mps'"):
        retape.autocast("mps")


def test_a_backward_pass_keeps_the_dtypes_of_its_forward_pass():
    x = (normal(retape, 3, 3) + 3 * retape.eye(3)).requires_grad_()
    (expected,) = retape.autograd.grad(retape.linalg.inv(x).sum(), x)
    with retape.autocast("cpu"):
        (found,) = retape.autograd.grad(retape.linalg.inv(x).sum(), x)
    assert retape.equal(found, expected)


def test_what_runs_later_remembers_the_switch():
    class Product(retape.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type="cpu")
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(retape.is_autocast_enabled("cpu"))
            return grad

    x, seen = normal(retape, 2, 2, requires_grad=True), []
    with retape.autocast("cpu"):
        plain, lean = ((x @ x).tanh(), checkpoint(lambda x: (x @ x).tanh(), x))
        custom = Product.apply(x)
    assert retape.equal(*(retape.autograd.grad(y.sum(), x)[0] for y in (plain, lean)))
    custom.sum().backward()
    assert seen == [True]


def test_a_pure_function_follows_the_switch():
    square, x = retape.compile(lambda x: x @ x, pure=True), normal(retape, 2, 2)
    for enabled in [False] * 6 + [True] * 6 + [False]:
        with retape.autocast("cpu", enabled=enabled):
            assert square(x).dtype is (bfloat16 if enabled else float32)


def test_the_scale_follows_pytorchs():
    def history(fw):
        weight = fw.ones(2, requires_grad=True)
        optimizer, found = fw.optim.SGD([weight], lr=0.5), []
        scaler = fw.amp.GradScaler("cpu", init_scale=2.0**126, growth_interval=2)
        for step, slope in enumerate([1, 1, 1, 1, 2, 8, 1, float("nan"), 1, 1]):
            optimizer.zero_grad()
            scaler.scale((weight * slope).sum()).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            found.append((weight.tolist(), scaler.state_dict()))
        return found

    assert history(retape) == history(torch)


def test_a_scaler_refuses_calls_out_of_order_and_resumes():
    weight, scaler = retape.ones(1, requires_grad=True), amp.GradScaler("cpu", 8.0)
    optimizer = retape.optim.SGD([weight], lr=1)
    with pytest.raises(RuntimeError, match=r"call step\(\) first"):
        scaler.update()
    scaler.scale(weight).backward()
    scaler.step(optimizer)
    for again in scaler.step, scaler.unscale_:
        with pytest.raises(RuntimeError, match=r"call update\(\) first"):
            again(optimizer)
    (resumed := amp.GradScaler("cpu")).load_state_dict(scaler.state_dict())
    assert (weight.item(), resumed.scale(retape.ones(())).item()) == (0, 8)
    with pytest.raises(RuntimeError, match="switched off saves nothing"):
        resumed.load_state_dict({})


def losses(fw, device, dtype, wrap=lambda step: step, steps=6):
    nn = fw.nn
    model = nn.ModuleList(
        [
            nn.Sequential(nn.Conv1d(2, 16, 3), nn.BatchNorm1d(16), nn.ReLU(), nn.MaxPool1d(2)),
            nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True),
            nn.LSTM(16, 8, batch_first=True),
        ]
    ).to(device)
    with fw.no_grad():
        for seed, (name, weight) in enumerate(model.named_parameters()):
            is_gain = weight.ndim == 1 and name.endswith("weight")
            weight.copy_(normal(fw, *weight.shape, seed=seed) * 0.2 + is_gain)
    x, labels = normal(fw, 8, 2, 10, device=device), fw.arange(8, device=device)
    optimizer = fw.optim.SGD(model.parameters(), lr=0.1)
    scaler = fw.amp.GradScaler(device, 1024.0, growth_interval=2)

    @wrap
    def gradients():
        optimizer.zero_grad()
        with fw.autocast(device, dtype, enabled=dtype is not None):
            features = model[2](model[1](model[0](x).transpose(1, 2)))[0][:, -1]
            loss = nn.functional.cross_entropy(features * 3, labels)
        scaler.scale(loss).backward()
        return loss.detach()

    found = []
    for _ in range(steps):
        found.append(gradients().item())
        scaler.step(optimizer)
        scaler.update()
    return found


@full
@pytest.mark.parametrize("dtype", [bfloat16, float16], ids=str)
@pytest.mark.parametrize("pure", [None, False, True])
def test_training_follows_that_in_float32(device, dtype, pure):
    wrap = (lambda f: f) if pure is None else (lambda f: retape.compile(f, pure=pure))
    found, expected = losses(retape, device, dtype, wrap), losses(torch, "cpu", None)
    assert expected[-1] < 0.8 * expected[0]
    np.testing.assert_allclose(found, expected, rtol=2e-2)
    assert not np.allclose(found, expected, rtol=1e-6)
