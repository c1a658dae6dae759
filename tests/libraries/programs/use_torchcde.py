"""A neural controlled differential equation, driven by a cubic spline through a series."""

import torch
import torchcde
from common import descend, normal, report, seed_weights
from torch import nn

field = seed_weights(nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Unflatten(1, (4, 3))))
series = normal(1, 8, 6, 3)
series[0, 2, 1] = torch.nan
path = torchcde.CubicSpline(torchcde.natural_cubic_coeffs(series))


def loss():
    options = {"adjoint": False, "method": "rk4", "options": {"step_size": 0.5}}
    states = torchcde.cdeint(path, lambda t, z: field(z), normal(2, 8, 4), path.interval, **options)
    return states[:, 1].square().mean()


report(descend(torch.optim.Adam(field.parameters(), 1e-2), loss, 6))
