"""Differentiating the results of a compiled call from outside it."""

import pytest

import retape
import retape.nn.functional as F
from retape import autograd, nn
from tests.trace.scenarios import (
    CALLS,
    agree,
    data,
    like_eager,
    like_eager_on_each_device,
    network,
    weights_and_grads,
)


@pytest.mark.parametrize("used", [(0,), (1,), (2,), (0, 1, 2)])
def test_a_module_is_differentiated_from_outside_with_outputs_unused(used):
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = network(nn.BatchNorm1d(3), nn.Dropout(0.3)), nn.Linear(3, 3)

        def forward(self, x):
            features = self.body(x)
            return features, self.head(features).sin(), x.cos(), features.argmax()

    def scenario(jit):
        model = jit(Heads().double())
        for i in range(4):
            model.train(i != 2).zero_grad()
            x = data(dtype=retape.float64, requires_grad=True)
            outputs = model(x)
            y = sum(outputs[at] for at in used)
            for _ in range(2):
                (y,) = autograd.grad(y.square().sum(), x, create_graph=True)
            y.square().sum().backward()
            yield outputs, y, x.grad, weights_and_grads(model)

    agree(scenario)


@like_eager
def test_a_module_is_called_twice_before_backward(jit):
    model = jit(network(nn.BatchNorm1d(3), nn.Dropout()))
    for _ in CALLS:
        model(model(data())).square().sum().backward()
        yield weights_and_grads(model)


@like_eager
def test_one_result_is_freed_inside_and_another_is_differentiated_outside(jit):
    model = network()

    @jit
    def step(x):
        loss = model(x).square().sum()
        loss.backward()
        return loss, F.dropout(model(x * 2)).sin()

    for _ in range(3):
        loss, other = step(data())
        other.sum().backward()
        yield loss, weights_and_grads(model)
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()


@like_eager_on_each_device
def test_gradients_cross_devices_from_outside(jit, device):
    moved = jit(lambda x: (x.t().to(device) * 2).square())
    for _ in range(3):
        x = data(requires_grad=True)
        yield (y := moved(x)), autograd.grad(y.sum(), x)


@like_eager
def test_a_buffer_that_is_written_inside_is_differentiated_through_outside(jit):
    weight, vector = data(3, 3, requires_grad=True), data(3)

    @jit
    def normalized(x):
        with retape.no_grad():
            vector.copy_(weight @ vector / (weight @ vector).norm())
        return x @ (weight / (weight @ vector.clone()).norm())

    for _ in range(3):
        x = data(requires_grad=True)
        (slope,) = autograd.grad((normalized(x) * normalized(x)).sum(), x, create_graph=True)
        slope.square().sum().backward()
        yield weight.grad
