"""Training a model of the installed torchvision's: `use_torchvision.py MODEL`."""

import sys

import torch
from common import descend, normal, report, seed_weights
from torchvision import models

model = seed_weights(models.get_model(sys.argv[1], num_classes=5), 0.3).eval()  # with no dropout
images, labels = normal(1, 2, 3, 64, 64), torch.arange(2)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
report(descend(optimizer, lambda: torch.nn.functional.cross_entropy(model(images), labels), 3))
