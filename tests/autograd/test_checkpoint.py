"""`utils.checkpoint` gives the same derivatives, and holds less memory."""

import pytest

import retape
from retape import nn
from retape._runtime.device import CPU, backend_of
from retape.utils.checkpoint import checkpoint, checkpoint_sequential


def network():
    retape.manual_seed(0)
    return nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(8, 8), nn.Tanh(), nn.Dropout())))


@pytest.mark.parametrize("wrap", [lambda f: f, retape.compile], ids=["eager", "compiled"])
def test_second_derivatives_and_random_numbers_are_the_same(device, wrap):
    def results(apply):
        model = network().to(device)
        x = retape.rand(5, 8, device=device, requires_grad=True)
        (slope,) = retape.autograd.grad(apply(model, x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return slope, model[0].weight.grad, retape.rand(2, device=device)

    found = wrap(results)(lambda model, x: checkpoint_sequential(model, 3, x))
    for ours, plain in zip(found, results(lambda model, x: model(x))):
        assert ours.allclose(plain, atol=1e-6)


@pytest.mark.cold
def test_only_the_input_and_the_result_are_held():
    allocator, x, model = backend_of(CPU).allocator, retape.rand(10_000, 8), network()

    def held(apply):
        before = allocator.reserved - allocator.cached
        result = apply(x)
        return (allocator.reserved - allocator.cached - before) / (4 * result.numel())

    assert held(lambda x: checkpoint(model, x)) < 1.2 and held(model) > 8


def test_a_change_before_the_backward_pass_is_an_error():
    x, model = retape.rand(5, 8), network()
    first, second = checkpoint(model, x).sum(), checkpoint(model, x.clone()).sum()
    x.add_(1)
    with pytest.raises(RuntimeError, match="an input has been modified"):
        first.backward()
    with retape.no_grad():
        model[3].weight.mul_(2)
    with pytest.raises(RuntimeError, match="saved other tensors"):
        second.backward()
