"""A derivative that is zero is a tensor with a history, and takes neither memory nor kernels."""

import random
import weakref

import numpy as np
import pytest
import torch

import retape
from autograd.oracle import assert_same, data, eagerly, like_pytorch, plain
from retape._compiler.executable import Segment
from retape._core.op import Op
from retape_testing._reach import reach


def pooled(name):
    return lambda t, x, w: getattr(t.nn.functional, name)(x.view(1, 1, 2, 2), 3, 1, 1).view(4)


STEPS = [
    pooled("max_pool2d"),
    pooled("avg_pool2d"),
    lambda t, x, w: x.relu(),
    lambda t, x, w: x.floor(),
    lambda t, x, w: x.abs(),
    lambda t, x, w: x.exp(),
    lambda t, x, w: x**2,
    lambda t, x, w: x * w,
    lambda t, x, w: x + w,
    lambda t, x, w: x + (x * w).sign(),
    lambda t, x, w: x.clone().copy_(w),
    lambda t, x, w: t.cat([x[2:], (x * w)[:2].round()]),
]


def random_model(t, seed):
    """Two results, of which the second is computed from the first."""
    steps = random.Random(seed).choices(STEPS, k=3)

    def model(x, w):
        first = steps[0](t, x, w)
        return [first, steps[2](t, steps[1](t, first, w), w)]

    return model


def derivatives(t, seed, inside=eagerly, through=eagerly):
    x, w = data(t, 4), data(t, 4, seed=1)
    model = through(random_model(t, seed))
    return set(inside(lambda: reach(t, model(x, w)[1:], [x, w]))())


@pytest.mark.parametrize(
    ("way", "seeds"),
    [
        (None, range(25)),
        ("inside", range(25)),
        ("through", range(3)),
        pytest.param("through", range(3, 40), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_random_programs_have_the_derivatives_of_pytorch(way, seeds):
    for seed in seeds:
        found = derivatives(retape, seed, **({way: retape.compile} if way else {}))
        expected = derivatives(torch, seed)
        assert expected <= found, seed
        assert found == derivatives(retape, seed), seed


@like_pytorch
def test_a_zero_reaches_only_what_it_would_have_been_computed_from(t, jit):
    @jit
    def model(x, weight, bias):
        return (x * weight).floor() + x * 2 + bias

    x, weight, bias = (data(t, seed=seed) for seed in range(3))
    (slope,) = t.autograd.grad(model(x, weight, bias).sum(), x, create_graph=True)
    slope.sum().backward()
    yield slope, x.grad, weight.grad, bias.grad


@like_pytorch
def test_a_zero_is_differentiated_again(t, jit):
    x = data(t)
    y = jit(lambda x: x.relu() * x**2)(x)
    for _ in range(4):
        (y,) = t.autograd.grad(y.sum(), x, create_graph=True)
        yield y


@pytest.mark.parametrize("materialize", [False, True])
def test_the_users_code_gets_a_zero_as_a_tensor(materialize):
    def seen(t):
        grads = []

        class Watched(t.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.set_materialize_grads(materialize)
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                grads.append(grad)
                return grad

        x, w = data(t), data(t, seed=1)
        hooked = Watched.apply(x)
        hooked.register_hook(grads.append)
        y = (hooked * w).floor() + (Watched.apply(x) * w).floor()
        (slope,) = t.autograd.grad(y.sum(), x, create_graph=True)
        return plain(
            [grads, [grad.requires_grad for grad in grads], t.autograd.grad(slope.sum(), w)]
        )

    assert_same(seen(retape), seen(torch))


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_keeps_the_edge_but_not_the_image(name):
    x = data(retape, 1, 2, 4, 4)
    image = x + 1
    memory = weakref.ref(image._storage)
    y = getattr(retape.nn.functional, name)(image, 2)
    del image
    (slope,) = retape.autograd.grad(y.sum(), x, create_graph=True)
    assert memory() is None
    np.testing.assert_array_equal(retape.autograd.grad(slope.sum(), x)[0], np.zeros(x.shape))


def penalty(x, w):
    y = retape.nn.functional.avg_pool1d((x @ w).relu(), 2)
    (slope,) = retape.autograd.grad(y.sum(), x, create_graph=True)
    (slope * slope).sum().backward(inputs=[w])


@pytest.mark.cold
def test_no_product_is_computed_with_a_zero(monkeypatch):
    """Forward, the slope, and that product's two gradients. Only zeros reach the forward one."""
    x, w, names = data(retape, 6, 4), data(retape, 4, 8), []
    run = Op._run
    monkeypatch.setattr(Op, "_run", lambda op, *rest: names.append(op.name) or run(op, *rest))
    penalty(x, w)
    assert names.count("matmul") + names.count("linear") == 4


def test_a_graph_spends_no_kernel_on_a_zero(monkeypatch):
    segments, link = [], Segment.__init__
    monkeypatch.setattr(Segment, "__init__", lambda *args: segments.append(args[0]) or link(*args))
    retape.compile(penalty)(data(retape, 6, 4), data(retape, 4, 8))
    heavy = [getattr(call.op, "head", None) or call for call in segments[0].graph.calls]
    assert [call.op.name for call in heavy].count("matmul") == 3


@like_pytorch
def test_an_empty_vector_among_matrices_has_a_gradient(t, jit):
    empty, x = data(t, 0), data(t, 2, 3)
    yield t.autograd.grad(jit(lambda *parts: t.cat(parts, 1))(empty, x).sum(), (empty, x))
