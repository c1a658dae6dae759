"""A classifier with metrics is trained, saved, reloaded and trained on: `use_lightning.py BITS`."""

import sys
import tempfile

import lightning
import torch
import torchmetrics
from common import normal, report, seed_weights
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

losses = []


class Classifier(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.net = seed_weights(nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3)))
        self.example_input_array = torch.ones(2, 4)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        losses.append((loss := nn.functional.cross_entropy(self.net(batch[0]), batch[1])).item())
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.accuracy(self.net(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.05)
        return [optimizer], [torch.optim.lr_scheduler.LinearLR(optimizer)]


x = normal(1, 64, 4)
loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), 32)
with tempfile.TemporaryDirectory() as folder:
    options = {"default_root_dir": folder, "gradient_clip_val": 1.0, "precision": sys.argv[1]}
    (trainer := lightning.Trainer(max_epochs=2, **options)).fit(Classifier(8), loader, loader)
    saved = trainer.checkpoint_callback.best_model_path
    model, trainer = (
        Classifier.load_from_checkpoint(saved),
        lightning.Trainer(max_epochs=4, **options),
    )
    trainer.fit(model, loader, loader, ckpt_path=saved)
    accuracy = trainer.validate(model, loader, verbose=False)[0]["accuracy"]
report([*losses[:-1], accuracy, losses[-1]])
