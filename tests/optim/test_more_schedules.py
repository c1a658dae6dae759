"""Cyclic and joined schedules, and averages of weights, follow PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import retape

pytestmark = pytest.mark.filterwarnings("ignore:.*(optimizer.step|epoch parameter)")
SCHEDULES = {
    "constant": lambda s, o: s.ConstantLR(o, 0.5, 3),
    "linear": lambda s, o: s.LinearLR(o, 0.2, 0.8, 4),
    "polynomial": lambda s, o: s.PolynomialLR(o, 7, 2),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda epoch: 1 - epoch / 50),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.001),
    "even restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3),
    "cyclic": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.1, 2, 3, "triangular2"),
    "decaying cycles": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9),
    "own cycles": lambda s, o: s.CyclicLR(
        o, 0.01, 0.1, 3, scale_fn=lambda x: 1 / x, cycle_momentum=False
    ),
    "one cycle": lambda s, o: s.OneCycleLR(o, [0.5, 0.2], 12),
    "three phases": lambda s, o: s.OneCycleLR(
        o, 0.5, None, 3, 4, anneal_strategy="linear", three_phase=True
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 2), s.ExponentialLR(o, 0.9)]),
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 8)], [3]
    ),
    "three in turn": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o), s.StepLR(o, 2), s.CosineAnnealingWarmRestarts(o, 2)], [2, 7]
    ),
}


def optimizer_of(fw, name):
    groups = [{"params": [fw.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.3)]
    return getattr(fw.optim, name)(groups)


def settings(optimizer):
    return [
        [x["lr"], x["betas"][0] if "betas" in x else x["momentum"]] for x in optimizer.param_groups
    ]


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("kind", SCHEDULES)
def test_rates_and_momenta_across_checkpoints(kind, name):
    def history(fw):
        schedule = SCHEDULES[kind](fw.optim.lr_scheduler, optimizer := optimizer_of(fw, name))
        for _ in range(12):
            assert schedule.get_last_lr() == [x["lr"] for x in optimizer.param_groups]
            yield settings(optimizer)
            if fw is retape:
                saved = copy.deepcopy([optimizer.state_dict(), schedule.state_dict()])
                schedule = SCHEDULES[kind](
                    fw.optim.lr_scheduler, optimizer := optimizer_of(fw, name)
                )
                optimizer.load_state_dict(saved[0]), schedule.load_state_dict(saved[1])
            schedule.step()

    np.testing.assert_allclose([*history(retape)], [*history(torch)], 1e-12, 1e-15)


def test_restarts_take_fractional_epochs():
    def history(fw):
        schedule = SCHEDULES["restarts"](fw.optim.lr_scheduler, optimizer_of(fw, "SGD"))
        return [
            schedule.step(epoch) or schedule.get_last_lr()
            for epoch in (0.5, 3, 8.75, 2, None, None)
        ]

    np.testing.assert_allclose(history(retape), history(torch), 1e-12)


@pytest.mark.parametrize("decay", [None, 0.9])
@pytest.mark.parametrize("strategy", ["cos", "linear"])
def test_averaged_weights(decay, strategy):
    def run(fw):
        swa, model = fw.optim.swa_utils, fw.nn.BatchNorm1d(2)
        optimizer, x = fw.optim.SGD(model.parameters(), 0.1), fw.arange(8.0).view(4, 2).sin()
        average = swa.AveragedModel(model, multi_avg_fn=decay and swa.get_ema_multi_avg_fn(decay))
        schedule = swa.SWALR(optimizer, 0.01, 3, strategy)
        for _ in range(5):
            optimizer.zero_grad()
            model(x).cos().sum().backward()
            optimizer.step(), schedule.step(), average.update_parameters(model)
        swa.update_bn([x, [2 * x]], average)
        return average.eval()(x).detach().numpy()

    np.testing.assert_allclose(run(retape), run(torch), 1e-5, 1e-6)
