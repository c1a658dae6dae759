"""Functions that move pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import integers, warn
from retape_vision.transforms import _resampling
from retape_vision.transforms._images import (
    PIL_FILTERS,
    Box,
    Fill,
    Interpolation,
    InterpolationMode,
    Picture,
    Size,
    colour,
    dimensions,
    floating,
    is_pil,
    mode_of,
    repeated,
    rounded,
    sides,
)

NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def get_dimensions(img: Picture) -> list[int]:
    """Channels, height and width."""
    return list(dimensions("get_dimensions", img))


def get_image_size(img: Picture) -> list[int]:
    """Width and height."""
    return list(dimensions("get_image_size", img)[:0:-1])


def get_image_num_channels(img: Picture) -> int:
    """The number of channels."""
    return dimensions("get_image_num_channels", img)[0]


def hflip(img: Picture) -> Picture:
    """Swap left and right."""
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_pil("hflip", img) else img.flip(-1)


def vflip(img: Picture) -> Picture:
    """Swap top and bottom."""
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_pil("vflip", img) else img.flip(-2)


def _window(name: str, img: Picture, box: Box, fill: Fill) -> Picture:
    """The part of the image in `box`, with `fill` where the box reaches outside it."""
    (top, left, height, width), (_, rows, columns) = box, dimensions(name, img)
    if height < 0 or width < 0:
        raise ValueError(f"{name}: the result would be {height} by {width} pixels; cut off less")
    if is_pil(name, img):
        window = img.crop((left, top, left + width, top + height))
        if fill:
            window.paste(colour(name, fill, img), (0, 0, width, height))
            window.paste(img, (-left, -top))
        return window
    inside = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[-2:] == (height, width):
        return inside
    window = colour(name, fill, img).expand(*img.shape[:-2], height, width).clone()
    y, x, (rows, columns) = max(-top, 0), max(-left, 0), inside.shape[-2:]
    window[..., y : y + rows, x : x + columns] = inside
    return window


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle of the image. Whatever lies outside the image is black."""
    return _window("crop", img, (top, left, height, width), 0)


def center_crop(img: Picture, output_size: Size) -> Picture:
    """The middle of the image, with black margins if it is too small."""
    size = sides("center_crop", output_size)
    spare = [have - want for have, want in zip(dimensions("center_crop", img)[1:], size)]
    top, left = (round(n / 2) if n > 0 else -(-n // 2) for n in spare)
    return crop(img, top, left, *size)


def five_crop(img: Picture, size: Size) -> tuple[Picture, ...]:
    """The four corners, row by row, and the middle."""
    (height, width), (_, rows, columns) = sides("five_crop", size), dimensions("five_crop", img)
    if height > rows or width > columns:
        raise ValueError(f"five_crop: size {size} exceeds the image's {rows, columns}; resize it")
    corners = [
        crop(img, y, x, height, width) for y in (0, rows - height) for x in (0, columns - width)
    ]
    return (*corners, center_crop(img, size))


def ten_crop(img: Picture, size: Size, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def pad(img: Picture, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add margins: one width, (left and right, top and bottom), or (left, top, right, bottom)."""
    widths = integers("pad", padding)
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"pad: padding must be 1, 2 or 4 widths, got {padding!r}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"pad: padding_mode {padding_mode!r} is not one of {_PADDING_MODES}")
    left, top, right, bottom = widths * (4 // len(widths))
    _, height, width = dimensions("pad", img)
    if padding_mode == "constant":
        return _window("pad", img, (-top, -left, top + height + bottom, left + width + right), fill)

    def sources(length: int, before: int, after: int) -> Any:
        kept = np.arange(max(-before, 0), length + min(after, 0))
        return np.pad(kept, (max(before, 0), max(after, 0)), padding_mode)  # type: ignore[call-overload]

    rows, columns = sources(height, top, bottom), sources(width, left, right)
    if isinstance(img, Tensor):
        rows, columns = (retape.tensor(cells, device=img.device) for cells in (rows, columns))
        return img.index_select(-2, rows).index_select(-1, columns)
    padded = img.crop((0, 0, len(columns), len(rows)))  # for its mode and palette
    values = np.asarray(img)[rows][:, columns]
    padded.frombytes(values.tobytes(), "raw", "1;8" if img.mode == "1" else img.mode)
    return padded


def _new_size(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    if min(height, width) < 1:
        raise ValueError(f"resize: the image is {height} by {width} pixels; it needs at least one")
    wanted = sides("resize", size)
    if np.size(size) == 2:
        if max_size is not None:
            raise ValueError(f"resize: max_size goes with one size, not with size={size}")
        return wanted
    short = wanted[0]
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ValueError(f"resize: max_size={max_size} must be greater than size={size}")
    if max_size is not None and long > max_size:
        short, long = max(int(max_size * short / long), 1), max_size
    return (long, short) if width <= height else (short, long)


def _resized(
    img: Picture,
    box: Box,
    size: tuple[int, int],
    interpolation: Interpolation,
    antialias: bool | None,
) -> Picture:
    mode = mode_of("resize", interpolation)
    if box[2:] == size:
        return crop(img, *box)
    if is_pil("resize", img):
        if antialias is False and mode in _resampling.FILTERS:
            warn("resize: PIL images are always antialiased")
        if img.mode == "RGB" and mode in _resampling.FILTERS:
            return _resampling.resize_photo(img, box, size, mode)
        return crop(img, *box).resize(size[::-1], PIL_FILTERS[mode])
    img = crop(img, *box)
    if mode is InterpolationMode.BICUBIC or (antialias and mode is BILINEAR):
        return _resampling.resize_tensor(img, size, mode, bool(antialias))
    planes = F.interpolate(floating(img).reshape(1, -1, *box[2:]), size, mode=mode.value)
    return rounded(planes.reshape(*img.shape[:-2], *size), img.dtype)


def resize(
    img: Picture,
    size: Size,
    interpolation: Interpolation = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Resize to (height, width), or the shorter side to `size` and the longer to `max_size`."""
    _, height, width = dimensions("resize", img)
    size = _new_size(height, width, size, max_size)
    return _resized(img, (0, 0, height, width), size, interpolation, antialias)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, then `resize`."""
    size = _new_size(height, width, size, None)
    return _resized(img, (top, left, height, width), size, interpolation, antialias)


def _inverse(
    angle: float, shear: Sequence[float], scale: float, start: Sequence[float], end: Sequence[float]
) -> list[float]:
    """Two rows that find each new point's source, for a map that takes `start` to `end`."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    lean_x, lean_y = (math.tan(math.radians(degrees)) for degrees in shear)
    a, c = cos + sin * lean_y, sin - cos * lean_y
    b, d = -a * lean_x - sin, cos - c * lean_x  # the determinant is 1
    rows = (d / scale, -b / scale, start[0]), (-c / scale, a / scale, start[1])
    return [n for x, y, origin in rows for n in (x, y, origin - (x * end[0] + y * end[1]))]


def _warped(
    name: str,
    img: Tensor,
    matrix: Sequence[float],
    size: tuple[int, int],
    mode: InterpolationMode,
    fill: Fill,
) -> Tensor:
    """Sample a tensor at the points that `_inverse` finds."""
    if mode not in (NEAREST, BILINEAR):
        raise ValueError(f"{name}: a tensor takes NEAREST or BILINEAR interpolation, not {mode}")
    values, (height, width) = floating(img), img.shape[-2:]
    ys, xs = (retape.arange(n, dtype=values.dtype, device=img.device) + 0.5 for n in size)
    x, y = (a * xs + b * ys[:, None] + (c - 0.5) for a, b, c in (matrix[:3], matrix[3:]))
    background, flat = colour(name, fill, values), values.flatten(-2)

    def inside(row: Tensor, column: Tensor) -> Tensor:
        return (row >= 0) & (row < height) & (column >= 0) & (column < width)

    def at(row: Tensor, column: Tensor, outside: Tensor | float = 0) -> Tensor:
        known = inside(row, column)
        cells = retape.where(known, row.long() * width + column.long(), 0)
        return retape.where(known, flat[..., cells], outside)

    def blended(sample: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        top, left = y.floor(), x.floor()
        upper, lower = (sample(r, left).lerp(sample(r, left + 1), x - left) for r in (top, top + 1))
        return upper.lerp(lower, y - top)

    if mode is NEAREST:  # rounding ties to even would drop every other row of a quarter turn
        return rounded(at((y + 0.5).floor(), (x + 0.5).floor(), background), img.dtype)
    result = blended(at)
    if fill is not None:  # torchvision fades the edge into black, and then into the fill
        share = blended(lambda row, column: inside(row, column).to(values.dtype))
        result = result * share + background * (1 - share)
    return rounded(result, img.dtype)


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear, turn clockwise and scale about `center`, then move. Angles are in degrees."""
    if not scale > 0:
        raise ValueError(f"affine: scale must be positive, got {scale}")
    mode, (_, height, width) = mode_of("affine", interpolation), dimensions("affine", img)
    shear = repeated("affine", "shear", shear if isinstance(shear, Sequence) else (shear, 0), 2)
    (x, y), (right, down) = (width / 2, height / 2) if center is None else center, translate
    matrix = _inverse(angle, shear, scale, (x, y), (x + right, y + down))
    if isinstance(img, Tensor):
        return _warped("affine", img, matrix, (height, width), mode, fill)
    how = Image.Transform.AFFINE, matrix, PIL_FILTERS[mode]
    return img.transform(img.size, *how, fillcolor=colour("affine", fill, img))


def rotate(
    img: Picture,
    angle: float,
    interpolation: Interpolation = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Turn anticlockwise by `angle` degrees. With `expand`, the result holds the whole image."""
    mode = mode_of("rotate", interpolation)
    if is_pil("rotate", img):
        background = colour("rotate", fill, img)
        return img.rotate(angle, PIL_FILTERS[mode], expand, center, fillcolor=background)
    if not expand:
        return affine(img, -angle, (0, 0), 1, 0, mode, fill, center)
    height, width = img.shape[-2:]
    cos, sin = (abs(f(math.radians(angle))) for f in (math.cos, math.sin))
    rows, columns = (
        side + 2 * math.ceil(round((side * cos + other * sin - side) / 2, 4))
        for side, other in ((height, width), (width, height))
    )
    matrix = _inverse(-angle, (0, 0), 1, (width / 2, height / 2), (columns / 2, rows / 2))
    return _warped("rotate", img, matrix, (rows, columns), mode, fill)
