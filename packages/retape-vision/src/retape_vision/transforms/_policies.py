"""Augmentations that pick among fourteen operations, each at a level from 0 to 1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import retape
from retape_random.host import host_stream
from retape_vision.transforms import functional as F
from retape_vision.transforms._fixed import Transform
from retape_vision.transforms._geometry import NEAREST
from retape_vision.transforms._images import Fill, Interpolation, Picture, dimensions


class _Limits(NamedTuple):
    """What the operations do at level 1."""

    slope: float
    right: float
    down: float
    degrees: float
    enhancement: float
    lost_bits: int


def _operate(
    img: Picture, chance: Random, level: float, limits: _Limits, how: Interpolation, fill: Fill
) -> Picture:
    signed = chance.choice((level, -level))
    lean, factor = math.degrees(math.atan(signed * limits.slope)), 1 + signed * limits.enhancement
    operations = (
        lambda: img,
        lambda: F.affine(img, 0, (0, 0), 1, (lean, 0), how, fill, center=(0, 0)),
        lambda: F.affine(img, 0, (0, 0), 1, (0, lean), how, fill, center=(0, 0)),
        lambda: F.affine(img, 0, (int(signed * limits.right), 0), 1, 0, how, fill),
        lambda: F.affine(img, 0, (0, int(signed * limits.down)), 1, 0, how, fill),
        lambda: F.rotate(img, signed * limits.degrees, how, fill=fill),
        lambda: F.adjust_brightness(img, factor),
        lambda: F.adjust_saturation(img, factor),
        lambda: F.adjust_contrast(img, factor),
        lambda: F.adjust_sharpness(img, factor),
        lambda: F.posterize(img, 8 - round(level * limits.lost_bits)),
        lambda: F.solarize(img, round(255 * (1 - level), 6)),
        lambda: F.autocontrast(img),
        lambda: F.equalize(img),
    )
    return chance.choice(operations)()


def _check(name: str, img: Picture) -> tuple[int, int]:
    """Refuse at once what only some of the operations would. Gives the height and the width."""
    _, height, width = dimensions(name, img)
    kind = img.dtype if isinstance(img, retape.Tensor) else img.mode
    if kind not in (retape.uint8, "RGB", "L"):
        raise TypeError(
            f"{name}: expected an RGB or grey PIL image, or a uint8 tensor, got {kind}; "
            "put it before ToTensor, and after convert('RGB')"
        )
    return height, width


@dataclass(eq=False)
class RandAugment(Transform):
    """`num_ops` random operations at one magnitude (Cubuk et al., arXiv:1909.13719)."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        if not 0 <= self.magnitude < self.num_magnitude_bins or self.num_magnitude_bins < 2:
            raise ValueError(
                "RandAugment: needs 2 or more bins, and a magnitude from 0 to one less; got "
                f"magnitude={self.magnitude} and num_magnitude_bins={self.num_magnitude_bins}"
            )

    def forward(self, img: Picture) -> Picture:
        height, width = _check("RandAugment", img)
        limits = _Limits(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)
        chance, level = host_stream(), self.magnitude / (self.num_magnitude_bins - 1)
        for _ in range(self.num_ops):
            img = _operate(img, chance, level, limits, self.interpolation, self.fill)
        return img


@dataclass(eq=False)
class TrivialAugmentWide(Transform):
    """One random operation at a random magnitude (Müller and Hutter, arXiv:2103.10158)."""

    num_magnitude_bins: int = 31
    interpolation: Interpolation = NEAREST
    fill: Fill = None

    def __post_init__(self) -> None:
        if self.num_magnitude_bins < 2:
            raise ValueError(f"TrivialAugmentWide: needs 2 or more bins, got {self}")

    def forward(self, img: Picture) -> Picture:
        _check("TrivialAugmentWide", img)
        chance, limits = host_stream(), _Limits(0.99, 32, 32, 135, 0.99, 6)
        level = chance.randrange(self.num_magnitude_bins) / (self.num_magnitude_bins - 1)
        return _operate(img, chance, level, limits, self.interpolation, self.fill)
