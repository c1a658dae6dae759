"""Fine-tuning a model of timm's: `use_timm.py MODEL`."""

import sys

import timm.optim
import torch
from common import descend, normal, report, seed_weights

name = sys.argv[1]
options = {"img_size": 64} if name.startswith("vit") else {}
model = timm.create_model(name, pretrained="." in name, num_classes=5, **options)
seed_weights(model.get_classifier() if "." in name else model, 0.3)
images, labels = normal(1, 4, 3, 64, 64), torch.arange(4)
optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=1e-4)
report(descend(optimizer, lambda: torch.nn.functional.cross_entropy(model(images), labels), 3))
