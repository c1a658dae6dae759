"""Random programs of views and in-place writes give PyTorch's values, strides and gradients."""

import random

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
