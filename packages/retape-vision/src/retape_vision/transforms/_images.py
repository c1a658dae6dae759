"""What all transforms share: the two kinds of image, and checks of arguments."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from PIL import Image

import retape
from retape import Tensor

Picture: TypeAlias = Any  # a PIL image, or a tensor of shape (..., channels, height, width)
Size = int | Sequence[int]
Box = tuple[int, int, int, int]  # top, left, height and width
Fill = float | Sequence[float] | None


class InterpolationMode(enum.Enum):
    """How a value between pixels is found."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | int  # or one of Pillow's constants
PIL_FILTERS = {m: Image.Resampling[m.name.removesuffix("_EXACT")] for m in InterpolationMode}


def mode_of(name: str, interpolation: Interpolation) -> InterpolationMode:
    for mode, constant in PIL_FILTERS.items():
        if interpolation is mode or interpolation == constant:
            return mode
    raise TypeError(
        f"{name}: interpolation must be an InterpolationMode or one of Pillow's constants, "
        f"got {interpolation!r}"
    )


def is_pil(name: str, img: Picture) -> bool:
    """Whether this is a PIL image and not a tensor. Anything else is refused."""
    if isinstance(img, Image.Image):
        return True
    if isinstance(img, Tensor) and img.ndim >= 2:
        return False
    found = f"shape {list(img.shape)}" if isinstance(img, Tensor) else type(img).__name__
    raise TypeError(
        f"{name}: expected a PIL image or a tensor of shape (..., height, width), got {found}; "
        "ToTensor and ToPILImage convert NumPy arrays"
    )


def check_tensor(name: str, img: Picture) -> None:
    if is_pil(name, img):
        raise TypeError(f"{name}: expected a tensor, got a PIL image; put ToTensor before it")


def dimensions(name: str, img: Picture) -> tuple[int, int, int]:
    """Channels, height and width."""
    if is_pil(name, img):
        return len(img.getbands()), img.height, img.width
    channels, height, width = (1, *img.shape)[-3:]
    return channels, height, width


def repeated(name: str, option: str, value: Any, count: int) -> tuple[Any, ...]:
    """`count` values, from as many or from one."""
    values = (value,) if isinstance(value, numbers.Real) else tuple(value)
    if len(values) not in (1, count):
        raise ValueError(f"{name}: {option} must be one number or {count}, got {value!r}")
    return values * (count // len(values))


def sides(name: str, size: Size) -> tuple[int, int]:
    """A height and a width."""
    height, width = repeated(name, "size", size, 2)
    if not all(side == int(side) > 0 for side in (height, width)):
        raise ValueError(f"{name}: a size is in whole pixels, and at least 1; got {size!r}")
    return int(height), int(width)


def colour(name: str, fill: Fill, img: Picture) -> Any:
    """`fill` as Pillow takes it, or as a tensor that broadcasts over the image."""
    values = repeated(name, "fill", 0 if fill is None else fill, dimensions(name, img)[0])
    if isinstance(img, Tensor):
        return img.new_tensor(values).view(-1, *[1] * min(img.ndim - 1, 2))
    values = values if img.mode == "F" else tuple(map(int, values))
    return values if len(values) > 1 else values[0]


def white(dtype: retape.dtype) -> int:
    """The brightest value of an image of this type."""
    return 1 if dtype.is_floating_point or dtype is retape.bool else retape.iinfo(dtype).max


def floating(img: Tensor) -> Tensor:
    return img if img.is_floating_point() else img.float()


def rounded(values: Tensor, dtype: retape.dtype) -> Tensor:
    """Back from `floating`."""
    if dtype is retape.uint8:
        values = values.clamp(0, 255)
    return values if dtype.is_floating_point else values.round().to(dtype)
