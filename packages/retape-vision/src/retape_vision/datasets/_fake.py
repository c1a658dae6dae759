"""Random images, for trying a program without its data."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from retape_vision.datasets._base import Transform, VisionDataset


class FakeData(VisionDataset):
    """Images of noise with random labels. An index gives the same ones each time."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes = size, image_size, num_classes
        self.random_offset = random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Any:
        rng = np.random.default_rng(range(self.size)[index] + self.random_offset)
        channels, *size = self.image_size
        pixels = rng.integers(256, size=(*size, channels), dtype=np.uint8)
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        return self._transformed(image, int(rng.integers(self.num_classes)))
