"""Optimizers and schedules follow PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import retape

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "dampening": 0.3, "maximize": True}),
    ("Adam", {"lr": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": True, "maximize": True}),
]


def problem(fw, name, options, device="cpu"):
    rng = np.random.default_rng(0)
    weights = [
        fw.tensor(rng.normal(size=shape).astype(kind), device=device, requires_grad=True)
        for shape, kind in (((3, 7), "float32"), ((5,), "float64"), ((2,), "float32"))
    ]
    groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.01}]
    return weights, getattr(fw.optim, name)(groups, **options)


def train(weights, optimizer, steps):
    for step in range(steps):
        optimizer.zero_grad()
        for weight in weights[: 2 + step % 2]:  # the last one skips steps, so its count lags
            (weight.sin() * weight).sum().backward()
        optimizer.step()
    return np.concatenate([weight.detach().cpu().numpy().ravel() for weight in weights])


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_updates_follow_torch(name, options, device):
    found = train(*problem(retape, name, options, device), 7)
    np.testing.assert_allclose(found, train(*problem(torch, name, options), 7), 1e-5, 1e-6)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[1:], ids=str)
def test_a_loaded_state_continues_exactly(name, options):
    weights, optimizer = problem(retape, name, options)
    train(weights, optimizer, 4)
    twins, resumed = problem(retape, name, {**options, "lr": 5.0})
    resumed.load_state_dict(optimizer.state_dict())
    for twin, weight in zip(twins, weights):
        twin.data = copy.deepcopy(weight.detach())
    np.testing.assert_array_equal(train(twins, resumed, 3), train(weights, optimizer, 3))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("StepLR", (2, 0.5)),
        ("MultiStepLR", ([1, 4, 4], 0.5)),
        ("ExponentialLR", (0.9,)),
        ("CosineAnnealingLR", (4, 0.001)),
        ("LambdaLR", (lambda epoch: 1 / (1 + epoch),)),
    ],
)
def test_schedules_follow_torch(name, arguments):
    def rates(fw):
        _, optimizer = problem(fw, "SGD", {"lr": 0.1})
        schedule = getattr(fw.optim.lr_scheduler, name)(optimizer, *arguments)
        for _ in range(11):
            yield [*schedule.get_last_lr(), optimizer.param_groups[1]["lr"]]
            optimizer.step()
            schedule.step()

    np.testing.assert_allclose(list(rates(retape)), list(rates(torch)), rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: retape.optim.SGD(x), TypeError, r"pass \[tensor\]"),
        (lambda x: retape.optim.SGD([]), ValueError, "empty parameter list"),
        (lambda x: retape.optim.SGD([x * 2]), ValueError, "non-leaf"),
        (lambda x: retape.optim.SGD([x], lr=-1), ValueError, "invalid lr value -1"),
        (lambda x: retape.optim.SGD([x], nesterov=True), ValueError, "requires a momentum"),
        (lambda x: retape.optim.Adam([x], betas=(0.9, 1)), ValueError, "invalid betas"),
        (lambda x: retape.optim.Adam([{"params": x}] * 2), ValueError, "more than one group"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(retape.ones(2, requires_grad=True))
