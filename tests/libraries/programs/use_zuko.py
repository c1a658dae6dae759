"""Conditional flows, trained by maximum likelihood: `use_zuko.py NSF|NAF|CNF`."""

import sys

import torch
import zuko
from common import descend, normal, report, seed_weights

flow = seed_weights(getattr(zuko.flows, sys.argv[1])(3, 2, hidden_features=(16, 16)), scale=0.5)
points, context = normal(1, 64, 3) ** 2 - 1, normal(2, 64, 2)
optimizer = torch.optim.Adam(flow.parameters(), 1e-3)
losses = descend(optimizer, lambda: -flow(context).log_prob(points).mean(), 6)
assert flow(context[0]).sample((5,)).isfinite().all()
report(losses)
