"""A neural SDE on one fixed path of noise: `use_torchsde.py sdeint|sdeint_adjoint`."""

import sys

import numpy as np
import torch
import torchsde
from common import descend, normal, report, seed_weights
from torch import nn


class Equation(nn.Module):
    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self):
        super().__init__()
        self.drift = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
        self.spread = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid())

    def f(self, t, y):
        return self.drift(y)

    def g(self, t, y):
        return 0.2 * self.spread(y)


class Noise(torchsde.BaseBrownian):
    """The frameworks draw other numbers, so this path is NumPy's."""

    dtype, device, shape, levy_area_approximation = torch.float32, "cpu", (8, 2), "none"
    path = normal(2, 11, 8, 2).cumsum(0) * np.sqrt(0.1)

    def __call__(self, start, end, return_U=False, return_A=False):
        return self.path[round(float(end) * 10)] - self.path[round(float(start) * 10)]

    def __repr__(self):
        return "Noise()"


equation, start, times = seed_weights(Equation()), normal(1, 8, 2), torch.tensor([0, 0.5, 1])
solve = getattr(torchsde, sys.argv[1])
own_noise = torchsde.sdeint(equation, start, times, method="midpoint", dt=0.1)
assert own_noise.isfinite().all()


def loss():
    return solve(equation, start, times, Noise(), method="midpoint", dt=0.1).square().mean()


report(descend(torch.optim.Adam(equation.parameters(), 1e-2), loss, 8))
