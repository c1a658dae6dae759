"""A Fourier neural operator on fields of 32 x 32: `use_neuraloperator.py dense|tucker [time]`."""

import sys

import torch
from common import descend, normal, report, seed_weights
from neuralop import H1Loss
from neuralop.models import FNO
from neuralop.training import AdamW

options = {"factorization": "tucker", "rank": 0.4} if sys.argv[1] == "tucker" else {}
model = FNO(n_modes=(12, 12), in_channels=1, out_channels=1, hidden_channels=32, **options)
optimizer, distance = AdamW(seed_weights(model, 0.3).parameters(), 2e-3), H1Loss(d=2)
fields = normal(1, 16, 1, 32, 32)
smoothed = torch.nn.functional.avg_pool2d(fields, 5, 1, 2)


def train(steps=50):
    return descend(optimizer, lambda: distance(model(fields), smoothed), steps)


report(train(8), "time" in sys.argv and train)
