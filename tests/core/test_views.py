"""Random programs of views and in-place writes give PyTorch's values, strides and gradients."""

import random
import tracemalloc

import numpy as np
import pytest
import torch

import retape


def random_view(rng, shape):
    """A function from a tensor of this shape to a view of it, where the strides allow one."""
    rank = len(shape)
    choices = [lambda x: x.unsqueeze(0), lambda x: x.unsqueeze(-1), lambda x: x.squeeze()]
    if rank:
        dim, order = rng.randrange(rank), rng.sample(range(rank), rank)
        start, step = rng.randrange(shape[dim]), rng.randint(1, 2)
        choices += 2 * [
            lambda x: x.permute(order),
            lambda x: x.transpose(dim, -1),
            lambda x: x.select(dim, start),
            lambda x: x.narrow(dim, start // 2, shape[dim] - start),
            lambda x: x[(slice(None),) * dim + (slice(start, None, step),)],
            lambda x: x.reshape(-1),
            lambda x: x.reshape(shape[::-1]),
        ]
    return rng.choice(choices)


WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.sub_(y.sum()),
    lambda x, y: x.mul_(-0.5),
    lambda x, y: x.fill_(3),
    lambda x, y: x.add_(x * 2),
]


def run_program(fw, device, seed):
    """Every tensor that the program made, and the gradients of its leaves to second order."""
    rng, numbers, leaves = random.Random(seed), np.random.default_rng(seed), []

    def leaf(shape):
        values = numbers.uniform(0.5, 1.5, tuple(shape))
        leaves.append(fw.tensor(values, device=device, requires_grad=True))
        return leaves[-1]

    first = leaf([rng.randint(2, 4) for _ in range(3)])
    tensors = [first.clone() if rng.random() < 0.7 else first.detach().clone()]
    for _ in range(8):
        x = rng.choice(tensors)
        if rng.random() < 0.6:
            tensors.append(random_view(rng, tuple(x.shape))(x))
        else:
            if fw is torch:  # which takes a view for a leaf until its history is asked for
                _ = x.grad_fn
            rng.choice(WRITES)(x, leaf(x.shape[rng.randint(0, x.ndim) :]))
    grads, level = [], [*tensors, first]
    for _ in range(2):
        loss = sum((x * x).sum() for x in level if x.requires_grad)
        level = fw.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
        grads += level
    return tensors, grads


def steps_that_matter(x):
    return [step for size, step in zip(x.shape, x.stride()) if size > 1]


@pytest.mark.parametrize(
    ("device", "seeds"),
    [
        ("cpu", range(60)),
        ("cuda", range(3)),
        pytest.param("cpu", range(60, 600), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_programs_follow_pytorch(device, seeds):
    for seed in seeds:
        (tensors, grads), (expected, expected_grads) = (
            run_program(retape, device, seed),
            run_program(torch, "cpu", seed),
        )
        for ours, theirs in zip(tensors, expected, strict=True):
            assert steps_that_matter(ours) == steps_that_matter(theirs), seed
            assert ours.storage_offset() == theirs.storage_offset(), seed
            assert ours.requires_grad == theirs.requires_grad, seed
        for ours, theirs in zip(tensors + grads, expected + expected_grads, strict=True):
            found, wanted = ours.numpy(force=True), theirs.numpy(force=True)
            np.testing.assert_allclose(found, wanted, 1e-9, 1e-9, err_msg=seed, strict=True)


def long_chain(fw, jit, seed):
    """A write at the end of many views, and the derivatives that pass through it."""
    numbers = np.random.default_rng(seed)
    first, factor = (
        fw.tensor(numbers.uniform(0.5, 1.5, shape), requires_grad=True) for shape in ((6, 4, 8), ())
    )

    @jit
    def chain(x):
        rng = random.Random(seed)
        for _ in range(70):
            view = random_view(rng, tuple(x.shape))(x)
            if view.ndim < 6 and (view.numel() == x.numel() or rng.random() < 0.15):
                x = view
        return x

    base = first.permute(2, 0, 1) * 2
    if seed % 3 == 0:  # a base with gaps
        base = fw.zeros(8, 7, 9, dtype=fw.float64)[:, 1:, 1::2].detach().copy_(base)
    view = base
    for _ in range(20 * (seed % 2)):
        view = view.permute(1, 2, 0)
    view = chain(view)
    spread = view.expand(3, *view.shape)
    for _ in range(20):
        spread = spread.transpose(0, -1)
    view.mul_(factor)
    base.mul_(first.permute(2, 0, 1))
    grads, level = [], [base, view, spread]
    for _ in range(2):
        loss = sum((x * x).sum() for x in level)
        level = fw.autograd.grad(loss, (first, factor), create_graph=True)
        grads += level
    return [base, view, *grads]


@pytest.mark.parametrize(
    ("jit", "seeds"),
    [(lambda f: f, range(18)), (retape.compile, range(3))],
    ids=["eager", "compiled"],
)
def test_long_chains_follow_pytorch(jit, seeds):
    for seed in seeds:
        for ours, theirs in zip(
            long_chain(retape, jit, seed), long_chain(torch, lambda f: f, seed)
        ):
            found, wanted = ours.numpy(force=True), theirs.numpy(force=True)
            np.testing.assert_allclose(found, wanted, 1e-9, 1e-9, err_msg=seed, strict=True)


ENDLESS = {
    "slice": lambda x: x[1:],
    "slice and transpose": lambda x: x.t()[:, 1:].t(),
    "in place": lambda x: x.t_().unsqueeze_(0).squeeze_(0),
    "expand": lambda x: x.expand(2, *x.shape)[1],
    "flatten": lambda x: x.view(-1)[2:].view(-1, 2),
}


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", ENDLESS)
def test_a_view_forgets_the_views_that_it_was_taken_through(name, gaps):
    x = retape.zeros(2000, 4)[:, ::2].detach() if gaps else retape.zeros(2000, 2)
    tracemalloc.start()
    for _ in range(1000):
        x = ENDLESS[name](x)
    before = tracemalloc.get_traced_memory()[0]
    del x
    freed = before - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert freed < 20_000
