"""Graphs that run on one chunk of the batch's rows at a time give what eager mode gives."""

import itertools
import re

import numpy as np
import pytest

import retape
from retape import nn
from retape._runtime.device import CPU, backend_of
from retape.nn import functional as F

WIDTH = 6


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(backend_of(CPU), "workers", 3)


def chunks(compiled):
    (graph,) = retape.compiler.graphs(compiled)
    return [tuple(map(int, x)) for x in re.findall(r"in (\d+) chunks of (\d+) rows", graph.text())]


def network(width=WIDTH, device="cpu"):
    retape.manual_seed(0)
    layers = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*layers).double().to(device)


def slope(y, x):
    return retape.autograd.grad(y.sum(), x, create_graph=True)[0]


def transposed(model, x):
    y = x.T
    for layer in model[::2]:
        y = (layer.weight @ y + layer.bias[:, None]).sin()
    return model(y.T)


OUTPUTS = {
    "derivatives": lambda model, x: slope(slope(model(x)[:, :1], x)[:, 1], x),
    "rows along another axis": transposed,
    "reshaped rows": lambda model, x: model(x.view(-1, 1, WIDTH).expand(-1, 2, -1)).flatten(1),
    "reductions of each row": lambda model, x: F.layer_norm(model(x), (WIDTH,)).softmax(1),
    "a statistic of the batch": lambda model, x: model(model(x) - model(x).mean(0)),
    "rows that meet": lambda model, x: model(x) @ model(x).T,
    "some of the rows": lambda model, x: model(x)[1::2] * model(x).flip(0)[1::2],
}


QUICK = [(case, 97, "cpu") for case in OUTPUTS] + [("reductions of each row", 97, "cuda")]


@pytest.mark.parametrize(
    ("case", "rows", "device"),
    [
        pytest.param(*x, marks=() if x in QUICK else pytest.mark.full)
        for x in itertools.product(OUTPUTS, [97, 3001], ["cpu", "cuda"])
    ],
)
def test_results_and_gradients_are_eager_modes(case, rows, device):
    def run(x):
        y = OUTPUTS[case](model, x)
        return y.detach(), *retape.autograd.grad(y.sin().mean(), [x, *model.parameters()])

    model, compiled = network(), retape.compile(run)
    for _ in range(2):
        x, model = retape.randn(rows, WIDTH, dtype=retape.float64), model.cpu()
        expected = run(x.requires_grad_())
        model.to(device)
        for found, wanted in zip(
            compiled(x.detach().to(device).requires_grad_()), expected, strict=True
        ):
            np.testing.assert_allclose(found.cpu().numpy(), wanted.numpy(), rtol=1e-9, atol=1e-13)
            assert found.stride() == wanted.stride()
    (count, size), *others = chunks(compiled)
    assert (count - 1) * size < rows < count * size and (device == "cuda" or not others)


@pytest.mark.parametrize("groups", [1, pytest.param(10, marks=pytest.mark.full)])
def test_a_loss_on_groups_of_rows_stays_in_the_chunks(groups):
    def run(x):
        y = model(x)
        loss = (slope(y[:, :1], x)[30:, 1:2] - 1).square().mean()
        for start in range(
            0, 3 * groups, 3
        ):  # outside its window, the root is of a negative number
            loss = loss + (y[start : start + 3] + shifts[start : start + 3]).sqrt().sum()
        return retape.autograd.grad(loss, [x, *model.parameters()])

    model, compiled = network(), retape.compile(run)
    x = retape.randn(97, WIDTH, dtype=retape.float64, requires_grad=True)
    shifts = retape.full((30, WIDTH), 2.0)
    for found, expected in zip(compiled(x), run(x), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-13)
    (graph,) = retape.compiler.graphs(compiled)
    assert chunks(compiled) and not re.search(
        r"^(    )?v\d+: float64\[97, .* = matmul", graph.text(), re.M
    )


def test_a_bad_label_in_any_chunk_stops_the_step_before_the_weights(device):
    @retape.compile(pure=True)  # or the label is checked before any graph runs
    def step(labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels, reduction="sum").backward()
        optimizer.step()

    model, x = network(device=device), retape.ones(97, WIDTH).double().to(device)
    optimizer, labels = (
        retape.optim.SGD(model.parameters(), 0.1),
        retape.zeros(97).long().to(device),
    )
    step(labels)
    before, labels[-1] = [p.tolist() for p in model.parameters()], WIDTH
    with pytest.raises(IndexError, match=f"Target {WIDTH} is out of bounds"):
        step(labels)
        x.tolist()  # a GPU raises it at the next copy
    assert chunks(step) and [p.tolist() for p in model.parameters()] == before


def test_weights_that_outweigh_a_chunk_are_left_alone(device):
    with retape.no_grad():
        (compiled := retape.compile(network(256, device)))(
            retape.ones(128, 256).double().to(device)
        )
    assert not chunks(compiled)
