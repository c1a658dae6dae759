"""Transforms that draw from the CPU's default generator. A batch gets one draw for all images."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape.plugin import ceil_div
from retape_random.host import host_stream
from retape_vision.transforms import functional as F
from retape_vision.transforms._fixed import Compose, Sized, Transform
from retape_vision.transforms._geometry import BILINEAR, NEAREST
from retape_vision.transforms._images import (
    Box,
    Fill,
    Interpolation,
    Picture,
    Size,
    check_tensor,
    dimensions,
    repeated,
    sides,
)

Range = Any  # as given, one number or (least, most); once checked, always the pair

_TRIES = 10  # at finding a rectangle that fits
_TINY = math.ulp(0)


def _range(
    owner: Transform,
    option: str,
    least: float = -math.inf,
    most: float = math.inf,
    *,
    around: float | None = None,
) -> tuple[float, float]:
    """An option as (low, high). If there is an `around`, one number is a distance from it."""
    given = pair = getattr(owner, option)
    if isinstance(given, numbers.Real) and around is not None:
        reach = float(given)
        pair = max(around - reach, least) if around else -reach, around + reach
    if not isinstance(pair, Sequence) or len(pair) != 2 or not least <= pair[0] <= pair[1] <= most:
        raise ValueError(
            f"{type(owner).__name__}: {option}={given!r} must give a range (low, high) within "
            f"[{least:.3g}, {most:.3g}]".replace(f"[{_TINY:.3g}", "(0")
        )
    return float(pair[0]), float(pair[1])


def _happens(owner: Transform, p: float) -> bool:
    if not 0 <= p <= 1:
        raise ValueError(f"{type(owner).__name__}: p must be from 0 to 1, got {p}")
    return host_stream().random() < p


def _rectangles(chance: Random, area: int, scale: Range, ratio: Range) -> Iterator[tuple[int, int]]:
    """Pairs of sides, whose share of `area` is uniform and whose ratio is log-uniform."""
    for _ in range(_TRIES):
        part, stretch = (
            area * chance.uniform(*scale),
            math.exp(chance.uniform(*map(math.log, ratio))),
        )
        yield round(math.sqrt(part * stretch)), round(math.sqrt(part / stretch))


def _placed(chance: Random, height: int, width: int, rows: int, columns: int) -> Box:
    return chance.randint(0, rows - height), chance.randint(0, columns - width), height, width


@dataclass(eq=False)
class RandomApply(Compose):
    """Apply all the transforms with probability `p`, or none."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return super().forward(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomChoice(Compose):
    """Apply one of the transforms. `p` holds their weights."""

    p: Sequence[float] | None = None

    def forward(self, *img: Any) -> Any:
        return host_stream().choices(self.transforms, self.p)[0](*img)


class RandomOrder(Compose):
    """Apply the transforms in a random order."""

    def forward(self, img: Any) -> Any:
        for step in host_stream().sample(list(self.transforms), len(self.transforms)):
            img = step(img)
        return img


@dataclass(eq=False)
class RandomHorizontalFlip(Transform):
    """Swap left and right, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.hflip(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomVerticalFlip(Transform):
    """Swap top and bottom, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.vflip(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomGrayscale(Transform):
    """Take the colour out, with probability `p`. The number of channels stays."""

    p: float = 0.1

    def forward(self, img: Picture) -> Picture:
        channels = F.get_image_num_channels(img)
        return F.rgb_to_grayscale(img, channels) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomInvert(Transform):
    """Take the negative, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.invert(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomAutocontrast(Transform):
    """Stretch each channel from black to white, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.autocontrast(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomEqualize(Transform):
    """Flatten each channel's histogram, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.equalize(img) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomPosterize(Transform):
    """Keep the highest `bits` of each byte, with probability `p`."""

    bits: int
    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.posterize(img, self.bits) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomSolarize(Transform):
    """Invert the values from `threshold` up, with probability `p`."""

    threshold: float
    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.solarize(img, self.threshold) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomAdjustSharpness(Transform):
    """Sharpen by this factor, with probability `p`."""

    sharpness_factor: float
    p: float = 0.5

    def forward(self, img: Picture) -> Picture:
        return F.adjust_sharpness(img, self.sharpness_factor) if _happens(self, self.p) else img


@dataclass(eq=False)
class RandomCrop(Sized):
    """A rectangle of this size, from anywhere in the padded image."""

    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    @staticmethod
    def get_params(img: Picture, output_size: Size) -> Box:
        """Top, left, height and width."""
        size, (_, rows, columns) = sides("RandomCrop", output_size), dimensions("RandomCrop", img)
        if size[0] > rows or size[1] > columns:
            raise ValueError(
                f"RandomCrop: size {size} exceeds the image's {rows, columns}; "
                "resize it first, or pass pad_if_needed=True"
            )
        return _placed(host_stream(), *size, rows, columns)

    def forward(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            both = zip(sides("RandomCrop", self.size)[::-1], F.get_image_size(img))
            if any(lacking := [max(want - have, 0) for want, have in both]):
                img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


@dataclass(eq=False)
class RandomResizedCrop(Sized):
    """A rectangle with a share `scale` of the area and a width-to-height `ratio`, resized."""

    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: Interpolation = BILINEAR
    antialias: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scale, self.ratio = _range(self, "scale", 0), _range(self, "ratio", _TINY)

    @staticmethod
    def get_params(img: Picture, scale: Range, ratio: Range) -> Box:
        """Top, left, height and width. If none fits, the largest that `ratio` allows, centred."""
        chance, (_, rows, columns) = host_stream(), dimensions("RandomResizedCrop", img)
        for width, height in _rectangles(chance, rows * columns, scale, ratio):
            if 0 < height <= rows and 0 < width <= columns:
                return _placed(chance, height, width, rows, columns)
        height = min(rows, max(round(columns / min(ratio)), 1))
        width = min(columns, max(round(rows * max(ratio)), 1))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Picture) -> Picture:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


@dataclass(eq=False)
class RandomRotation(Transform):
    """Turn anticlockwise by an angle in the range `degrees`, or up to `degrees` either way."""

    degrees: Range
    interpolation: Interpolation = NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        self.degrees = _range(self, "degrees", around=0)

    @staticmethod
    def get_params(degrees: Range) -> float:
        """The angle."""
        return host_stream().uniform(*degrees)

    def forward(self, img: Picture) -> Picture:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


@dataclass(eq=False)
class RandomAffine(Transform):
    """Turn, move, scale and shear. `translate` holds the largest shares of width and height."""

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Range = None
    shear: Range = None  # along x; four numbers are the ranges along x and y
    interpolation: Interpolation = NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.degrees = _range(self, "degrees", around=0)
        if self.translate is not None and [0 <= share <= 1 for share in self.translate] != [1, 1]:
            raise ValueError(f"RandomAffine: translate={self.translate} must be two shares of 1")
        if self.scale is not None:
            self.scale = _range(self, "scale", _TINY)
        if self.shear is not None and not (
            isinstance(self.shear, Sequence) and len(self.shear) == 4
        ):
            self.shear = _range(self, "shear", around=0)

    @staticmethod
    def get_params(
        degrees: Range,
        translate: Sequence[float] | None,
        scale_ranges: Range,
        shears: Range,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, float]]:
        """The angle, the translation, the scale and the shear."""
        uniform, leans = host_stream().uniform, (*(shears or (0, 0)), 0, 0)
        reaches = [share * side for share, side in zip(translate or (0, 0), img_size)]
        moves = tuple(round(uniform(-reach, reach)) for reach in reaches)
        shear = uniform(*leans[:2]), uniform(*leans[2:4])
        return uniform(*degrees), moves, uniform(*scale_ranges or (1, 1)), shear

    def forward(self, img: Picture) -> Picture:
        size = F.get_image_size(img)
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, size)
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)


@dataclass(eq=False)
class ColorJitter(Transform):
    """Adjust four things in a random order, each within a range or a distance from no change."""

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0

    def __post_init__(self) -> None:
        for option in "brightness", "contrast", "saturation", "hue":
            neutral, limits = (0, (-0.5, 0.5)) if option == "hue" else (1, (0, math.inf))
            factors = _range(self, option, *limits, around=neutral)
            setattr(self, option, None if factors == (neutral, neutral) else factors)

    @staticmethod
    def get_params(brightness: Range, contrast: Range, saturation: Range, hue: Range) -> Any:
        """The order of the four, as a list, and then each one's factor or None."""
        chance, ranges = host_stream(), (brightness, contrast, saturation, hue)
        return chance.sample(range(4), 4), *(x and chance.uniform(*x) for x in ranges)

    def forward(self, img: Picture) -> Picture:
        steps = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for index in order:
            img = img if factors[index] is None else steps[index](img, factors[index])
        return img


@dataclass(eq=False)
class GaussianBlur(Transform):
    """Blur with a deviation in the range `sigma`."""

    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        self.sigma = repeated("GaussianBlur", "sigma", self.sigma, 2)
        self.sigma = _range(self, "sigma", _TINY)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """The deviation."""
        return host_stream().uniform(sigma_min, sigma_max)

    def forward(self, img: Picture) -> Picture:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))


@dataclass(eq=False)
class RandomErasing(Transform):
    """With probability `p`, cover a rectangle of a tensor (Zhong et al., arXiv:1708.04896).

    `value` is a number, one for each channel, or "random" for standard normal noise.
    """

    p: float = 0.5
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    inplace: bool = False

    def __post_init__(self) -> None:
        self.scale, self.ratio = _range(self, "scale", 0, 1), _range(self, "ratio", _TINY)
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f"RandomErasing: value={self.value!r} must be numbers or 'random'")

    @staticmethod
    def get_params(
        img: Tensor, scale: Range, ratio: Range, value: float | Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Tensor]:
        """Top, left, height, width and what to write there. If none fits, the image itself."""
        chance, (channels, rows, columns) = host_stream(), dimensions("RandomErasing", img)
        for height, width in _rectangles(chance, rows * columns, scale, ratio):
            if height < rows and width < columns:
                if value is None:
                    cover = retape.randn(channels, height, width, device=img.device)
                else:
                    cover = img.new_tensor(repeated("RandomErasing", "value", value, channels))
                    cover = cover.view(-1, 1, 1)
                return *_placed(chance, height, width, rows, columns), cover
        return 0, 0, rows, columns, img

    def forward(self, img: Tensor) -> Tensor:
        check_tensor("RandomErasing", img)
        if not _happens(self, self.p):
            return img
        noisy = isinstance(self.value, str)
        drawn = self.get_params(img, self.scale, self.ratio, 0 if noisy else self.value)  # type: ignore[arg-type]
        top, left, height, width, cover = drawn
        if cover is img:
            return img
        # Masking a window of a rounded size, unlike writing a slice, needs only a few plans.
        rows, columns = _around(top, height, img.shape[-2]), _around(left, width, img.shape[-1])
        mask = np.zeros(img.shape[-2:], bool)
        mask[top : top + height, left : left + width] = True
        img = img if self.inplace else img.clone()
        window = img[..., rows, columns]
        if noisy:
            cover = retape.randn(window.shape[-3:], device=img.device).to(img.dtype)
        inside = retape.from_numpy(mask[rows, columns]).to(img.device)
        window.copy_(retape.where(inside, cover, window).view(window.shape))
        return img


def _around(start: int, length: int, limit: int) -> slice:
    """A range that holds the given one, and takes whole quarters of `limit`."""
    quarter = ceil_div(limit, 4)
    length = min(ceil_div(length, quarter) * quarter, limit)
    return slice(first := min(start, limit - length), first + length)
