"""Second-order MAML on sine waves."""

import sys

import higher
import torch
from common import normal, report, seed_weights
from torch import nn

layers = nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1)
model = seed_weights(nn.Sequential(*layers))
outer, inner = torch.optim.Adam(model.parameters(), 1e-3), torch.optim.SGD(model.parameters(), 0.01)
points = 2 * normal(1, 4, 20, 1)
waves = (points + normal(2, 4, 1, 1)).sin()


def step():
    outer.zero_grad()
    total = 0
    for x, y in zip(points, waves):
        with higher.innerloop_ctx(model, inner, copy_initial_weights=False) as (learner, optimizer):
            for _ in range(3):
                optimizer.step(nn.functional.mse_loss(learner(x[:10]), y[:10]))
            loss = nn.functional.mse_loss(learner(x[10:]), y[10:])
            loss.backward()
            total += loss.detach()
    outer.step()
    return total.item()


report([step() for _ in range(40)], "time" in sys.argv and (lambda: [step() for _ in range(100)]))
