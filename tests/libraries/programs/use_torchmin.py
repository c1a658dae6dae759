"""Second-order minimisers on Rosenbrock's function: `use_torchmin.py METHOD`."""

import sys

import torch
from common import report
from torchmin import minimize


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


start, losses = torch.linspace(-1, 0.5, 6, dtype=torch.float64), []
minimize(
    rosenbrock, start, sys.argv[1], max_iter=8, callback=lambda x: losses.append(rosenbrock(x))
)
report(losses)
