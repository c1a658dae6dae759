"""On a GPU, a small network's whole step is one kernel, and gives what the CPU gives."""

import functools

import numpy as np
import pytest

import retape
from benchmarks import workloads
from retape import nn
from retape._compiler import chunked_on_gpu
from retape._runtime.cuda import linking, selftest
from retape_testing import assembly
from retape_testing.emulator import GPUS
from tests.runtime.cuda.plans import cuda_backend, needs_emulator

full = pytest.mark.full


@pytest.fixture
def launched(monkeypatch):
    """The calls of each plan that has run."""
    monkeypatch.setattr(linking, "observers", [(plans := []).append])
    return plans


def names(calls):
    return [call.variant.name for call in calls]


class Residual(nn.Module):
    def __init__(self, width, activation):
        super().__init__()
        self.linear, self.activation = nn.Linear(width, width), activation

    def forward(self, x):
        return x + self.activation(self.linear(x))


def gradients(device, width, activation, dtype, rows=64, compile=lambda function: function):
    """Of a loss on a network's slope."""
    retape.manual_seed(0)
    layers = nn.Linear(3, width), *(Residual(width, activation) for _ in range(2))
    model = nn.Sequential(*layers, nn.Linear(width, 2)).to(device, dtype)

    def run(x):
        (slope,) = retape.autograd.grad((y := model(x))[:, 0].sum(), x, create_graph=True)
        loss = (slope.square().sum(1) - y[:, 1]).square().mean()
        return retape.autograd.grad(loss, [x, *model.parameters()])

    x = retape.randn(rows, 3, dtype=dtype).to(device).requires_grad_()
    return [gradient.cpu().numpy() for gradient in compile(run)(x)]


def check(*options, tolerance=1e-10, **settings):
    found = gradients("cuda", *options, **settings, compile=retape.compile)
    for ours, expected in zip(found, gradients("cpu", *options, **settings), strict=True):
        assert np.linalg.norm(ours - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("width", "activation", "dtype", "rows"),
    [
        (16, retape.sin, retape.float32, 64),
        pytest.param(53, nn.functional.silu, retape.float64, 67, marks=full),
        pytest.param(50, nn.functional.gelu, retape.float32, 1100, marks=full),
        pytest.param(100, retape.tanh, retape.float32, 256, marks=full),
        pytest.param(20, retape.relu, retape.float64, 9000, marks=full),
    ],
)
def test_any_network_that_fits_is_one_kernel(launched, width, activation, dtype, rows):
    tolerance = 1e-5 if dtype is retape.float32 else 1e-12
    check(width, activation, dtype, rows=rows, tolerance=tolerance)
    (graph,) = [names(calls) for calls in launched if "run_chunks" in names(calls)][-1:]
    assert "contract_tiles" not in graph and len(graph) <= 8


@needs_emulator
@pytest.mark.parametrize(("kilobytes", "fits"), [(16, True), (4, False)])
def test_values_overflow_until_too_few_fit(monkeypatch, launched, kilobytes, fits):
    limit, backend = kilobytes << 10, cuda_backend()
    gpu = GPUS["sm_75"]._replace(multiprocessors=2, shared_per_block=limit)
    monkeypatch.setattr(backend, "traits", gpu)
    check(16, retape.tanh, retape.float64)
    (kernel,) = [x for calls in launched for x in calls if x.variant.name == "run_chunks"] or [None]
    assert (kernel is not None) == fits
    if fits:
        assert kernel.shared <= limit and retape.uint8 in [x.dtype for x in kernel.buffers]


def test_a_kernel_that_fails_its_trial_is_not_used(monkeypatch, launched):
    honest = functools.partial(selftest._run, cuda_backend())

    def faulty(planner, *arrays):
        honest(planner, *arrays)
        arrays[-1][1, 2, 3] += planner.__name__ == "in_blocks"

    assert chunked_on_gpu._blocks_work(honest)
    monkeypatch.setattr(selftest, "passes_trial", lambda plan, trial: trial(faulty))
    with pytest.warns(RuntimeWarning, match="whole small network disagrees"):
        check(16, retape.tanh, retape.float64)
    assert "contract_tiles" in names(max(launched, key=len))


@full
@pytest.mark.parametrize(
    ("name", "most"), [("beam", 8), ("burgers", 8), ("poisson", 8), ("navier_stokes", 12)]
)
def test_a_step_is_a_few_launches_that_train_as_the_cpu_does(launched, name, most):
    def losses(device):
        workload = workloads.WORKLOADS[name](retape, device)
        step = retape.compile(workload.step)
        found.append([step(*workload.batch).item() for _ in range(3)])

    found = []
    assembly.check(lambda: losses("cuda"), ["sm_90"])
    losses("cpu")
    np.testing.assert_allclose(*found, rtol=1e-4)
    assert "run_chunks" in names(launched[-1]) and len(launched[-1]) <= most


def through_nothing(h):
    return h + (h @ h.new_ones(7, 0)) @ h.new_ones(0, 7)


def doubled_again_and_again(h):
    total = h.T @ h
    for _ in range(25):
        total = total + total.T
    return total


@pytest.mark.parametrize("middle", [through_nothing, doubled_again_and_again])
def test_regions_that_one_kernel_cannot_serve_stay_as_they_are(launched, middle):
    def run(x, w):
        return middle((x @ w).sin() @ w) @ w

    x, w = (retape.arange(7.0 * rows).double().reshape(rows, 7).cos() for rows in (64, 7))
    found = retape.compile(run)(x.cuda(), w.cuda())
    np.testing.assert_allclose(found.cpu().numpy(), run(x, w).numpy(), rtol=1e-9)
    assert "run_chunks" not in names(launched[-1])
