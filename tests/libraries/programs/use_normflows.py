"""A flow of rational-quadratic splines, trained by maximum likelihood."""

import normflows as nf
import torch
from common import descend, normal, report, seed_weights

layers = [
    nf.flows.AutoregressiveRationalQuadraticSpline(2, 1, 16),
    nf.flows.Permute(2, mode="swap"),
    nf.flows.CoupledRationalQuadraticSpline(2, 1, 16),
]
model = seed_weights(nf.NormalizingFlow(nf.distributions.DiagGaussian(2), layers), scale=0.5)
optimizer, points = torch.optim.Adam(model.parameters(), 1e-3), normal(1, 128, 2) ** 2 - 1
report(descend(optimizer, lambda: model.forward_kld(points), 10))
