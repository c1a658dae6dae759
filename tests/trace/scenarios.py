"""A scenario is a generator of observations. It is run once eagerly and once compiled."""

import numpy as np
import pytest

import retape
from retape import Tensor, nn


def eager(function):
    return function


def pure(function):
    return retape.compile(function, pure=True)


either_way = pytest.mark.parametrize("jit", [retape.compile, pure])


def snapshot(thing):
    """What a user can see of a nest of tensors now."""
    if isinstance(thing, Tensor):
        strides = [step for size, step in zip(thing.shape, thing.stride()) if size > 1]
        traits = type(thing), thing.dtype, thing.device, thing.shape, strides, thing.requires_grad
        return [(traits, thing.numpy(force=True).copy())]
    if isinstance(thing, dict):
        return [((type(thing), list(thing)), None), *snapshot(list(thing.values()))]
    if isinstance(thing, tuple | list):
        return [((type(thing), len(thing)), None), *(x for item in thing for x in snapshot(item))]
    return [(thing, None)]


def assert_same(found, expected, tolerance=1e-4):
    assert [traits for traits, _ in found] == [traits for traits, _ in expected]
    for (_, ours), (_, theirs) in zip(found, expected):
        if theirs is not None:
            scale = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


def observations(scenario, jit, **arguments):
    retape.manual_seed(0)
    return [snapshot(seen) for seen in scenario(jit, **arguments)]


def agree(scenario, jit=retape.compile, **arguments):
    expected = observations(scenario, eager, **arguments)
    found = observations(scenario, jit, **arguments)
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected):
        assert_same(ours, theirs)


def like_eager(scenario):
    """A test that `scenario(jit)` sees the same with `compile` as without."""

    def test():
        agree(scenario)

    return test


def like_eager_even_if_pure(scenario):
    @either_way
    def test(jit):
        agree(scenario, jit)

    return test


def like_eager_on_each_device(scenario):
    @either_way
    def test(jit, device):
        agree(scenario, jit, device=device)

    return test


def data(*shape, **options):
    return retape.randn(shape or (4, 3), **options)


def network(*middle):
    return nn.Sequential(nn.Linear(3, 3), *middle, nn.Tanh(), nn.Linear(3, 3))


def weights_and_grads(*modules):
    return [(m.state_dict(), [p.grad for p in m.parameters()]) for m in modules]


def graph_count(compiled):
    return len(retape.compiler.graphs(compiled))


CALLS = range(12)  # enough for a pure function to be replayed, checked and replayed again
