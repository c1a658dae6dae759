"""Counts a network's weights and multiplications."""

import torchinfo
from common import report
from torch import nn

model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
summary = torchinfo.summary(model, (1, 1, 4, 4), verbose=0)
report([summary.total_mult_adds, summary.total_params])
