"""A Kolmogorov-Arnold network, trained by its library's own L-BFGS after a change of grid."""

import torch
from common import normal, report, seed_weights
from kan import KAN

model = KAN([2, 3, 1], grid=4, k=3, auto_save=False)
for layer in model.act_fun:
    seed_weights(layer, 0.5)
    layer.grid.data = torch.linspace(-2.5, 2.5, 11).repeat(layer.in_dim, 1)
    layer.mask.data = torch.ones_like(layer.mask)
x = normal(1, 200, 2).tanh()
y = (x[:, :1].sin() + x[:, 1:] ** 2).exp()
data = {"train_input": x, "train_label": y, "test_input": x, "test_label": y}
first = model.fit(data, opt="Adam", lr=0.01, steps=8, lamb=1e-3, update_grid=False)["train_loss"]
assert model.fit(data, opt="LBFGS", steps=2)["train_loss"][-1] < first[-1] / 2
report(first)
