"""`compile` takes any Python, and gives what eager mode gives."""

import argparse
import dataclasses
import gc
import itertools
import weakref

import numpy as np
import pytest

import retape as rt
from retape import nn
from retape.nn import functional as F
from retape.utils.data import DataLoader, TensorDataset


def assert_follows_eager(make):
    """`make()` gives a function of a tensor, and a change to make after each call."""

    def run(wrap):
        function, change = make()
        function, results = wrap(function), []
        for call in range(12):
            results.append(function(rt.ones(1)).tolist())
            change(call + 2.0)
        return results

    expected = run(lambda function: function)
    assert expected[0] != expected[1]
    np.testing.assert_allclose(run(rt.compile), expected, rtol=1e-6)


def batches_by_islice():  # gradient accumulation over two batches
    batches = iter(DataLoader(TensorDataset(rt.arange(100.0)), batch_size=2))
    return lambda x: sum(x * b for (b,) in itertools.islice(batches, 2)), lambda _: None


def scipy_sampler():  # collocation points
    from scipy.stats import qmc

    sampler = qmc.LatinHypercube(1, seed=0)
    return lambda x: x * rt.tensor(sampler.random(2), dtype=rt.float32), lambda _: None


def large_array_refilled():  # a replay buffer
    buffer = np.ones(20_000, np.float32)
    return lambda x: x * rt.tensor(buffer)[:1], buffer.fill


def schedulers_last_lr():
    optimizer = rt.optim.SGD([nn.Parameter(rt.ones(1))], 1.0)
    schedule = rt.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return lambda x: x * schedule.get_last_lr()[0], lambda _: schedule.step()


def option_with_a_computed_name():
    options = argparse.Namespace(w_pde=1.0)
    return (
        lambda x: sum(x * getattr(options, f"w_{term}") for term in ("pde",)),
        lambda value: setattr(options, "w_pde", value),
    )


def a_branch_and_a_mask():
    limit = rt.tensor([5.0])

    def f(x):
        y = rt.arange(20.0) * x
        assert not y.isnan().any()
        return y[y < limit].sum() if limit.sum() > 4 else -y.sum()

    return f, limit.fill_


def a_counter_and_a_memo():
    state = argparse.Namespace(calls=0, memo={})

    def f(x):
        state.calls += 1
        state.memo["y"] = y = x * 0.99**state.calls
        state.memo = {}
        return y

    return f, lambda _: None


def points_made_outside():
    points = rt.tensor(np.ones(3), requires_grad=True).float()
    weight = rt.ones(1, requires_grad=True)

    def f(x):
        (slope,) = rt.autograd.grad((weight * points**2).sum(), points, create_graph=True)
        slope.sum().backward()
        return weight.grad * x

    return f, lambda _: None


@pytest.mark.parametrize(
    "make",
    [
        batches_by_islice,
        scipy_sampler,
        large_array_refilled,
        schedulers_last_lr,
        option_with_a_computed_name,
        a_branch_and_a_mask,
        a_counter_and_a_memo,
        points_made_outside,
    ],
)
def test_compiled_follows_python_state(make):
    assert_follows_eager(make)


def test_side_effects_and_results_are_those_of_eager_mode():
    Output, sizes = dataclasses.make_dataclass("Output", ["y"]), []
    step = rt.compile(lambda x: sizes.append(len(x)) or Output(x * 2))
    assert [step(rt.ones(1) * n).y.item() for n in range(12)] == list(range(0, 24, 2))
    assert sizes == [1] * 12


def test_a_pure_function_is_seldom_run_and_reads_its_tensors_afresh():
    weight, calls = rt.ones(1), []
    scaled = rt.compile(lambda x: calls.append(None) or x * weight, pure=True)
    for n in range(100):
        weight.fill_(n)
        assert scaled(rt.ones(1) * 2).item() == 2 * n
    assert len(calls) <= 10


def test_a_function_wrongly_called_pure_is_found_out():
    counter = itertools.count()
    scaled = rt.compile(lambda x: x * next(counter), pure=True)
    with pytest.raises(RuntimeError, match="pure"):
        for _ in range(4):
            scaled(rt.ones(1))


def test_model_with_a_compiled_forward_is_freed():
    class Model(nn.Linear):
        @rt.compile
        def forward(self, x):
            return x * self.bias

    model = Model(1, 1)
    model(rt.ones(1))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_failed_step_keeps_the_previous_gradient():
    model, x = nn.Linear(3, 3), rt.ones(2, 3)

    @rt.compile
    def step(labels):
        loss = F.cross_entropy(model(x), labels)
        model.zero_grad()
        loss.backward()

    step(rt.tensor([0, 1]))
    with pytest.raises(IndexError):
        step(rt.tensor([0, 7]))
    assert model.weight.grad is not None  # as in eager mode


_INTERRUPTING = """
import random, signal, time, retape as rt
signal.signal(signal.SIGINT, signal.default_int_handler)
from retape import nn
model = nn.Sequential(*[m for _ in range(4) for m in (nn.Linear(8, 8), nn.Tanh())])
optimizer, x = rt.optim.Adam(model.parameters()), rt.randn(8, 8)
def step(x):
    optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()
def idle():
    with rt.no_grad(): pass
step(x), rt.compile(step)(x), (rt.ones(1) + 1).item()
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
for trial in range(1000):
    try:
        end = time.time() + 0.5
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, %s))
        while time.time() < end: %s
    except KeyboardInterrupt:
        pass
    %s
print("sound")
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "parts",
    [
        (0.04, "rt.compile(step)(x)", "(rt.ones(1) + 1).item()"),
        (0.002, "idle()", "assert rt.is_grad_enabled()"),
        (0.004, "step(x)", "assert len({s['step'].item() for s in optimizer.state.values()}) == 1"),
    ],
    ids=["tracing-ends", "gradients-stay-on", "step-is-whole"],
)
def test_ctrl_c(python, parts):
    result = python("-c", _INTERRUPTING % parts)
    assert result.stdout == "sound\n", result.stderr[-300:]
