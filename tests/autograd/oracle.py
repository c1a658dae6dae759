"""A program is a function of a framework, `t`. It is run on PyTorch and on retape."""

import numpy as np
import pytest
import torch

import retape


def data(t, *shape, seed=0, device="cpu", grad=True):
    values = np.random.default_rng(seed).uniform(0.2, 1, shape or (3,))
    return t.tensor(values, dtype=t.float64, device=device, requires_grad=grad)


def plain(thing):
    """A nest of tensors of either framework, as it is now."""
    if isinstance(thing, torch.Tensor | retape.Tensor):
        return thing.numpy(force=True).copy()
    return [plain(x) for x in thing] if isinstance(thing, tuple | list) else thing


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        tolerance = 1e-5 if expected.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for ours, theirs in zip(found, expected):
            assert_same(ours, theirs)
    else:
        assert found == expected


def eagerly(function):
    return function


def agree(program, jit=eagerly, device="cpu"):
    """`program(t, jit, device)` yields the same on both."""
    expected = [plain(x) for x in program(torch, eagerly, "cpu")]
    assert expected
    assert_same([plain(x) for x in program(retape, jit, device)], expected)


def like_pytorch(program):
    """A test that `program(t, jit)` yields what PyTorch's eager mode does, compiled or not."""

    @pytest.mark.parametrize("jit", [eagerly, retape.compile], ids=["eager", "compiled"])
    def test(jit):
        agree(lambda t, jit, device: program(t, jit), jit)

    return test


def fail_alike(program, message):
    """`program(t)` raises PyTorch's class of exception, with this message."""
    with pytest.raises(Exception) as theirs:
        program(torch)
    with pytest.raises(theirs.type, match=message):
        program(retape)


def differentiated(t, y, inputs):
    """A scalar that depends on every element of the gradients of `y`, and those gradients."""
    grads = t.autograd.grad(y, inputs, create_graph=True, materialize_grads=True)
    return sum((grad * grad * x).sum() for grad, x in zip(grads, inputs)) / 4, grads


def to_third_order(model, inside):
    """A program that differentiates `model(t)(x, w)` three times, `inside` of them compiled."""

    def program(t, jit, device):
        function, w = model(t), data(t, seed=9, device=device)

        def differentiate(y, x, orders):
            seen = []
            for order in orders:
                if order == 3:
                    y.backward()
                else:
                    y, grads = differentiated(t, y, (x, w))
                    seen += grads
            return y, seen

        first = jit(lambda x: differentiate(function(x, w).square().sum(), x, range(1, inside + 1)))
        for seed in range(3):
            x, w.grad = data(t, seed=seed, device=device), None
            y, seen = first(x)
            yield y, seen, differentiate(y, x, range(inside + 1, 4)), x.grad, w.grad

    return program


def ways(models, quick):
    """Parametrizes over models, devices and how much is compiled. `quick` ones go on every run."""
    cases = [
        pytest.param(
            to_third_order(model, inside or 0),
            eagerly if inside is None else retape.compile,
            device,
            id=f"{model.__name__}-{'eager' if inside is None else f'{inside} inside'}-{device}",
            marks=() if is_quick else pytest.mark.full,
        )
        for model in models
        for inside in (None, 0, 1, 2, 3)
        for device in ("cpu", "cuda")
        for is_quick in [device == "cpu" and (inside in (None, 0) or model in quick)]
    ]
    return pytest.mark.parametrize(("program", "jit", "device"), cases)
