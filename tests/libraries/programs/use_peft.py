"""Low-rank adaptation of a small network."""

import peft
import torch
from common import descend, normal, report, seed_weights
from torch import nn

base = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
model = seed_weights(peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["0", "2"])))
x, optimizer = normal(1, 16, 4), torch.optim.Adam(model.parameters(), 0.01)
losses = descend(optimizer, lambda: model(x).square().mean(), 5)
report([*losses, model.merge_and_unload()(x).square().mean().item()])
