"""A loop whose gradients are accumulated and clipped by an Accelerator, which then saves it."""

import tempfile

import accelerate
import torch
from common import normal, report, seed_weights
from torch import nn
from torch.utils.data import DataLoader

accelerator, losses = accelerate.Accelerator(gradient_accumulation_steps=2), []
model = seed_weights(nn.Linear(4, 1))
optimizer, loader = torch.optim.NAdam(model.parameters(), 0.05), DataLoader(normal(1, 64, 4), 16)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for _ in range(3):
    for x in loader:
        with accelerator.accumulate(model):
            accelerator.backward(loss := (model(x) - x[:, :1]).square().mean())
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    with tempfile.TemporaryDirectory() as folder:
        accelerator.load_state(accelerator.save_state(folder))
report(losses)
