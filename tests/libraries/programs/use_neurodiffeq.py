"""Laplace's equation on a square, with its boundary values built into the network."""

import numpy as np
import torch
from common import report, seed_weights
from neurodiffeq import diff
from neurodiffeq.conditions import DirichletBVP2D
from neurodiffeq.generators import Generator2D
from neurodiffeq.networks import FCNN
from neurodiffeq.solvers import Solver2D

zero, wave = (lambda s: 0 * s), (lambda s: torch.sin(np.pi * s))
grid = Generator2D((16, 16), (0, 0), (1, 1), method="equally-spaced")
solver = Solver2D(
    lambda u, x, y: [diff(u, x, order=2) + diff(u, y, order=2)],
    [DirichletBVP2D(0, wave, 1, zero, 0, zero, 1, zero)],
    nets=[seed_weights(FCNN(2, 1, hidden_units=(32, 32)))],
    train_generator=grid,
    valid_generator=grid,
)
solver.fit(max_epochs=60, tqdm_file=None)
report(solver.metrics_history["train_loss"])
