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
    ("AdamW", {"lr": 0.1}),
    ("RMSprop", {}),
    ("Adadelta", {}),
    ("RAdam", {"lr": 0.1, "betas": (0.5, 0.9), "weight_decay": 0.1}),
    *(
        pytest.param(name, options, marks=pytest.mark.full)
        for name, options in [
            ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
            ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
            ("RAdam", {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": True}),
            ("NAdam", {"lr": 0.1, "maximize": True, "weight_decay": 0.1, "momentum_decay": 0.5}),
            ("Adafactor", {"lr": 0.6, "weight_decay": 0.1}),
            ("Adafactor", {"beta2_decay": -0.3, "eps": (0.5, 2.0), "d": 1.1, "maximize": True}),
            ("Adagrad", {"lr": 0.1}),
            ("Adagrad", {"lr_decay": 0.3, "initial_accumulator_value": 2, "weight_decay": 0.1}),
            ("Adamax", {"lr": 0.1, "betas": (0.0, 0.5), "weight_decay": 0.1, "maximize": True}),
            ("Adamax", {"lr": 0.1}),
            ("Rprop", {"lr": 0.4, "etas": (0.3, 2), "step_sizes": (0.05, 1)}),
            ("ASGD", {"lr": 0.1, "lambd": 0.5, "t0": 2, "weight_decay": 0.1}),
            ("RMSprop", {"eps": 0.1, "centered": True, "maximize": True}),
            ("Adadelta", {"lr": 5, "rho": 0.5, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
        ]
    ),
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


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon_follows_torch_if_that_keeps_its_precision(monkeypatch, options):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)

    def trained(fw):
        weights = [
            fw.arange(12.0).square().sin().view(shape).requires_grad_()
            for shape in ((3, 4), (6, 2))
        ]
        return train(weights, fw.optim.Muon(weights, 0.1, **options), 3)

    np.testing.assert_allclose(trained(retape), trained(torch), 1e-4, 1e-5)


@pytest.mark.full
@pytest.mark.parametrize("name", ["NAdam", "RAdam", "Adafactor", "Muon"])
def test_a_pure_step_reads_each_new_rate(name):
    def trained(compile):
        weight = retape.arange(6.0).view(2, 3).sin().requires_grad_()
        optimizer = getattr(retape.optim, name)([weight], 0.1)
        schedule = retape.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

        @compile
        def step():
            optimizer.zero_grad()
            weight.cos().sum().backward()
            optimizer.step()

        for _ in range(12):
            step(), schedule.step()
        return weight.tolist()

    np.testing.assert_allclose(trained(retape.compile(pure=True)), trained(lambda f: f), 1e-4, 1e-5)


@pytest.mark.full
def test_asgd_averages_as_torch_does():
    ours, theirs = (problem(fw, "ASGD", {"lr": 0.1, "t0": 2}) for fw in (retape, torch))
    train(*ours, 7), train(*theirs, 7)
    found, expected = (optimizer.state[weights[0]]["ax"] for weights, optimizer in (ours, theirs))
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-5)


def test_parameters_go_to_a_vector_and_back():
    layer, vector = retape.nn.Linear(2, 2), retape.arange(6.0)
    retape.nn.utils.vector_to_parameters(vector, layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    assert retape.nn.utils.parameters_to_vector(layer.parameters()).tolist() == vector.tolist()
    with pytest.raises(RuntimeError, match="parameters' 6 elements"):
        retape.nn.utils.vector_to_parameters(vector[1:], layer.parameters())


@pytest.mark.parametrize("name", ["AdamW", "RMSprop", "Adadelta"])
def test_state_has_torchs_names_and_values(name):
    ours, theirs = (problem(fw, name, {}) for fw in (retape, torch))
    train(*ours, 3), train(*theirs, 3)
    found, expected = (optimizer.state_dict()["state"][2] for _, optimizer in (ours, theirs))
    assert list(found) == list(expected)
    for key in found:
        np.testing.assert_allclose(found[key].numpy(), expected[key].numpy(), 1e-5, strict=True)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", {}), ("RMSprop", {"momentum": 0.5}), ("Adadelta", {})]
)
def test_a_compiled_step_follows_a_plateau_schedule(name, options):
    def trained(fw, compile):
        weight = fw.tensor([1.0, -2.0, 3.0], requires_grad=True)
        optimizer = getattr(fw.optim, name)([weight], lr=0.5, **options)
        schedule = fw.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=1)

        @compile
        def step():
            optimizer.zero_grad()
            loss = weight.square().sum()
            loss.backward()
            optimizer.step()
            return loss.detach()

        for _ in range(6):
            schedule.step(step())
        assert schedule.get_last_lr()[0] < 0.5
        return weight.tolist()

    np.testing.assert_allclose(trained(retape, retape.compile), trained(torch, lambda f: f), 1e-4)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"patience": 0, "factor": 0.5, "cooldown": 2, "threshold": 0.3, "min_lr": [0.02, 0]},
        {"patience": 2, "threshold": 0.5, "threshold_mode": "abs", "eps": 1e-3},
    ],
    ids=str,
)
def test_plateaus_follow_torch_across_a_checkpoint(mode, options):
    metrics = 3 + np.random.default_rng(0).normal(size=30).cumsum() / 2
    metrics[7] = np.nan

    def rates(fw):
        _, optimizer = problem(fw, "SGD", {"lr": 0.1})
        schedule = fw.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, **options)
        for metric in metrics:
            schedule.step(fw.tensor(metric))
            saved, schedule = schedule.state_dict(), type(schedule)(optimizer)
            schedule.load_state_dict(saved)
            yield schedule.get_last_lr()

    assert list(rates(retape)) == list(rates(torch))


def plateau(x, **options):
    return retape.optim.lr_scheduler.ReduceLROnPlateau(retape.optim.SGD([x]), **options)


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
        (lambda x: retape.optim.AdamW([x], eps=-1), ValueError, "AdamW: invalid eps"),
        (lambda x: retape.optim.RMSprop([x], alpha=-1), ValueError, "invalid alpha"),
        (lambda x: retape.optim.Adadelta([x], rho=2), ValueError, "invalid rho"),
        (lambda x: plateau(x, factor=1), ValueError, "invalid factor"),
        (lambda x: plateau(x, mode="low"), ValueError, "invalid mode"),
        (lambda x: plateau(x, min_lr=[0, 0]), ValueError, "expected 1 min_lrs"),
        (
            lambda x: retape.nn.Graph().add_optimizer((s := plateau(x)).optimizer, s),
            TypeError,
            "needs a metric",
        ),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(retape.ones(2, requires_grad=True))
