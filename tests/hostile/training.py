"""A small training run that owes nothing to the default generator, so threads can each have one."""

import numpy as np

import retape
from retape import nn, optim
from retape.nn import functional as F


class Training:
    """`step(x)` trains a network with a gradient penalty, and returns the loss.

    `compiled` is False, True or "pure".
    """

    def __init__(self, *, compiled, seed=0, device="cpu"):
        self._numbers, self._device = np.random.default_rng(seed), device
        self.weights = [nn.Parameter(self._normal(*shape)) for shape in ((8, 3), (8,), (2, 8))]
        self.optimizer = optim.SGD(self.weights, lr=1e-3, momentum=0.5)
        self.step = retape.compile(self._step, pure=compiled == "pure", disable=not compiled)

    def batch(self, rows=4):
        return self._normal(rows, 3)

    def values(self):
        return [weight.tolist() for weight in self.weights]

    def _normal(self, *shape):
        return retape.tensor(
            self._numbers.normal(size=shape).astype("float32"), device=self._device
        )

    def _step(self, x):
        self.optimizer.zero_grad()
        x = x.detach().requires_grad_()
        y = F.linear(F.linear(x, *self.weights[:2]).tanh(), self.weights[2])
        (slope,) = retape.autograd.grad(y.sum(), x, create_graph=True)
        loss = (slope * slope).sum() + (y * y).sum()
        loss.backward()
        self.optimizer.step()
        return loss.detach()
