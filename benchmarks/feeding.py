"""What runs in a loader's process, in any environment that has its framework."""

from __future__ import annotations

import importlib
import time
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

BATCH = 32
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
VISION = {"retape": "retape_vision", "torch": "torchvision"}

_loader: Any


def recipe(transforms: Any) -> list[Any]:
    """How Swin Transformers are trained (Liu et al., arXiv:2103.14030)."""
    return [
        transforms.RandomResizedCrop(224, interpolation=transforms.InterpolationMode.BICUBIC),
        transforms.RandomHorizontalFlip(),
        transforms.RandAugment(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
        transforms.RandomErasing(0.25, value="random"),
    ]


def traits(image: NDArray[Any]) -> dict[str, float]:
    """Numbers that describe one output. Each step of the recipe moves some of them."""
    levels = 255 * (image * np.reshape(STD, (3, 1, 1)) + np.reshape(MEAN, (3, 1, 1)))
    grey, half = levels.mean(0), image.shape[2] // 2
    found = {
        **{f"mean of channel {index}": plane.mean() for index, plane in enumerate(levels)},
        "contrast": grey.std(),
        "saturation": np.ptp(levels, axis=0).mean(),
        "fine detail": np.abs(np.diff(grey, 2)).mean(),
        "left against right": grey[:, :half].mean() - grey[:, half:].mean(),
        "share left black": (grey < 0.5).mean(),
        "share erased": (np.abs(levels - levels.round()) > 0.01).any(0).mean(),
    }
    return {name: float(value) for name, value in found.items()}


def prepare(name: str, folder: str, workers: int) -> list[dict[str, float]]:
    """Start the workers, and give the traits of one epoch's images."""
    global _loader
    framework, vision = map(importlib.import_module, (name, VISION[name]))
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    framework.manual_seed(0)
    transform = vision.transforms.Compose(recipe(vision.transforms))
    dataset = vision.datasets.ImageFolder(folder, transform)
    # A real epoch is so long that starting the workers counts for nothing.
    _loader = framework.utils.data.DataLoader(
        dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=True
    )
    return [traits(image) for images, _ in _loader for image in images.numpy()]


def seconds_per_batch() -> float:
    start = time.perf_counter()
    for images, _ in _loader:
        images.numpy().ravel()[::1024].sum()  # memory is not delivered until it has been read
    return (time.perf_counter() - start) / len(_loader)
