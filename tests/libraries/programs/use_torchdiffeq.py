"""A neural ODE that learns a spiral: `use_torchdiffeq.py odeint|odeint_adjoint`."""

import sys

import torch
import torchdiffeq
from common import normal, report, seed_weights


class Field(torch.nn.Sequential):
    def forward(self, t, y):
        return super().forward(y)


field = seed_weights(Field(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2)))
optimizer, solve = torch.optim.RMSprop(field.parameters(), 1e-3), getattr(torchdiffeq, sys.argv[1])
starts, times = normal(1, 16, 2), torch.linspace(0, 1, 5)
spiral = torch.tensor([[-0.1, 2], [-2, -0.1]])
with torch.no_grad():
    paths = torchdiffeq.odeint(lambda t, y: y @ spiral, starts, times, method="rk4")


def step():
    optimizer.zero_grad()
    loss = (solve(field, starts, times, rtol=1e-5, atol=1e-7) - paths).abs().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


report([step() for _ in range(10)], "time" in sys.argv and (lambda: [step() for _ in range(50)]))
