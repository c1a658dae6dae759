"""A scenario is a generator of observations. It is run once eagerly and once compiled."""

import warnings

import numpy as np

import retape
from retape import Tensor, nn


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


def agree(scenario, **arguments):
    expected = observations(scenario, lambda function: function, **arguments)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "compile")  # of constant retracing
        found = observations(scenario, retape.compile, **arguments)
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected):
        assert_same(ours, theirs)


def like_eager(scenario):
    """A test that `scenario(jit)` sees the same either way, and settles on a few graphs."""

    def test():
        agree(scenario)

    return test


def like_eager_on_each_device(scenario):
    def test(device):
        agree(scenario, device=device)

    return test


def data(*shape, **options):
    return retape.randn(shape or (4, 3), **options)


def network(*middle):
    return nn.Sequential(nn.Linear(3, 3), *middle, nn.Tanh(), nn.Linear(3, 3))


def weights_and_grads(*modules):
    return [(m.state_dict(), [p.grad for p in m.parameters()]) for m in modules]


def graph_count(compiled):
    return len(retape.compiler.graphs(compiled))


CALLS = range(12)  # more than it takes for constant retracing to be reported
