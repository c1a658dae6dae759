"""What makes a program start from the same numbers on PyTorch and on retape."""

import json
import time

import numpy as np
import torch


def seed_weights(module, scale=1.0):
    rng = np.random.default_rng(0)
    with torch.no_grad():
        for weight in module.parameters():
            spread = scale / np.sqrt(weight.shape[-1]) if weight.ndim > 1 else 0.1 * scale
            parts = torch.view_as_real(weight) if weight.is_complex() else weight
            parts.copy_(torch.tensor(spread * rng.standard_normal(tuple(parts.shape))))
    return module


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def descend(optimizer, loss, steps):
    """The values of `loss()` on the way."""
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    return losses


def report(losses, train=None):
    """Print the first losses, and how long `train` takes once it has run before."""
    seconds = None
    if train:
        train()
        start = time.perf_counter()
        train()
        seconds = time.perf_counter() - start
    print(json.dumps({"losses": [float(x) for x in losses], "seconds": seconds}))
