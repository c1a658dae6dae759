"""Functions that change pixels where they are. PIL images go to Pillow, and tensors to ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import retape
from retape import Tensor
from retape_vision.transforms._geometry import pad
from retape_vision.transforms._images import (
    Picture,
    Size,
    floating,
    is_pil,
    repeated,
    rounded,
    white,
)
from retape_vision.transforms._values import convert_image_dtype, pil_to_tensor, to_pil_image


def _channels(img: Tensor) -> int:
    return img.shape[-3] if img.ndim > 2 else 1


def _for_pillow(name: str, img: Picture, factor: float = 0, *, only_bytes: bool = False) -> bool:
    """`is_pil`, for a function of grey or RGB images."""
    if not factor >= 0:
        raise ValueError(f"{name}: expected a factor of 0 or more, got {factor}")
    if is_pil(name, img):
        return True
    if _channels(img) not in (1, 3):
        raise TypeError(
            f"{name}: expected shape (..., 1 or 3, height, width), got {list(img.shape)}"
        )
    if only_bytes and img.dtype is not retape.uint8:
        raise TypeError(f"{name}: expected a uint8 tensor, got {img.dtype}; use PILToTensor")
    return False


def _away_from(plain: Tensor | float, img: Tensor, factor: float) -> Tensor:
    mixed = float(factor) * img + (1.0 - factor) * plain
    return mixed.clamp(0, white(img.dtype)).to(img.dtype)


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma of ITU-R BT.601, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: gives 1 or 3 channels, not {num_output_channels}")
    if _for_pillow("rgb_to_grayscale", img):
        grey = img.convert("L")
        return grey if num_output_channels == 1 else grey.convert("RGB")
    if _channels(img) == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.clone() if num_output_channels == 1 else img.tile(3, 1, 1)


to_grayscale = rgb_to_grayscale


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """0 gives black, and 1 the image."""
    if _for_pillow("adjust_brightness", img, brightness_factor):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _away_from(0.0, img, brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """0 gives the mean grey, and 1 the image."""
    if _for_pillow("adjust_contrast", img, contrast_factor):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    mean = floating(rgb_to_grayscale(img)).mean((-2, -1), keepdim=True)
    return _away_from(mean, img, contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """0 gives a grey image, and 1 the image."""
    if _for_pillow("adjust_saturation", img, saturation_factor):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return img if _channels(img) == 1 else _away_from(rgb_to_grayscale(img), img, saturation_factor)


def _filtered(img: Tensor, across: Sequence[float], down: Sequence[float]) -> Tensor:
    """Correlate with a separable kernel, wherever it fits whole."""
    for dim, weights in (-1, across), (-2, down):
        length = img.shape[dim] - len(weights) + 1
        first, *rest = (img.narrow(dim, at, length) * weight for at, weight in enumerate(weights))
        img = sum(rest, first)
    return img


def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    """0 gives a smoothed image, and 1 the image."""
    if _for_pillow("adjust_sharpness", img, sharpness_factor):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) < 3:
        return img
    values, smooth = floating(img), img.clone()
    total = _filtered(values, (1, 1, 1), (1, 1, 1)) + 4 * values[..., 1:-1, 1:-1]
    smooth[..., 1:-1, 1:-1] = rounded(total / 13, img.dtype)
    return _away_from(smooth, img, sharpness_factor)


def _bell(size: int, sigma: float) -> list[float]:
    heights = [math.exp(-(((at - size // 2) / sigma) ** 2) / 2) for at in range(size)]
    return [height / sum(heights) for height in heights]


def gaussian_blur(
    img: Picture, kernel_size: Size, sigma: float | Sequence[float] | None = None
) -> Picture:
    """Blur, mirroring the image at its edges. Pairs of sizes and deviations are (x, y)."""
    name = "gaussian_blur"
    if is_pil(name, img):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = repeated(name, "kernel_size", kernel_size, 2)
    sigmas = repeated(
        name, "sigma", [0.15 * n + 0.35 for n in sizes] if sigma is None else sigma, 2
    )
    if any(n < 1 or n % 2 == 0 for n in sizes) or not min(sigmas) > 0:
        raise ValueError(f"{name}: needs odd sizes and a positive sigma, got {sizes} and {sigmas}")
    padded = pad(floating(img), [n // 2 for n in sizes], padding_mode="reflect")
    return rounded(_filtered(padded, *map(_bell, sizes, sigmas)), img.dtype)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Go round the colour wheel by this fraction of a turn, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: hue_factor must be from -0.5 to 0.5, got {hue_factor}")
    if _for_pillow("adjust_hue", img):
        if Image.getmodebase(img.mode) == "L":
            return img
        turned = np.roll(np.arange(256), -int(hue_factor * 255)).tolist()
        result = img.convert("HSV").point([*turned, *range(256), *range(256)]).convert(img.mode)
        if img.mode == "RGBA":
            result.putalpha(img.getchannel("A"))
        return result
    if _channels(img) == 1:
        return img
    rgb = img if img.is_floating_point() else convert_image_dtype(img)
    (red, green, blue), top = rgb.split(1, -3), rgb.amax(-3, keepdim=True)
    chroma = top - rgb.amin(-3, keepdim=True)
    lean = retape.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = retape.where(top == red, green - blue, lean) / retape.where(chroma == 0, 1, chroma)
    phase = (sixths + 6 * hue_factor + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return convert_image_dtype(
        top - chroma * retape.minimum(phase, 4 - phase).clamp(0, 1), img.dtype
    )


def adjust_gamma(img: Picture, gamma: float, gain: float = 1) -> Picture:
    """`gain * img ** gamma`, on a scale from 0 to 1."""
    if _for_pillow("adjust_gamma", img, gamma):
        table = [min(int(255.999 * gain * (level / 255) ** gamma), 255) for level in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    values = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)


def invert(img: Picture) -> Picture:
    """The negative."""
    return ImageOps.invert(img) if _for_pillow("invert", img) else white(img.dtype) - img


def solarize(img: Picture, threshold: float) -> Picture:
    """Invert the values from `threshold` up."""
    if _for_pillow("solarize", img):
        return ImageOps.solarize(img, threshold)
    if threshold > white(img.dtype):
        raise TypeError(f"solarize: {img.dtype} ends at {white(img.dtype)}; lower {threshold=}")
    return retape.where(img >= threshold, invert(img), img)


def posterize(img: Picture, bits: int) -> Picture:
    """Keep the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise ValueError(f"posterize: bits must be from 0 to 8, got {bits}")
    if _for_pillow("posterize", img, only_bytes=True):
        return ImageOps.posterize(img, bits)
    return img & (256 - 2 ** (8 - bits))


def autocontrast(img: Picture) -> Picture:
    """Stretch each channel from black to white."""
    if _for_pillow("autocontrast", img):
        return ImageOps.autocontrast(img)
    values, top = floating(img), white(img.dtype)
    low, high = values.amin((-2, -1), keepdim=True), values.amax((-2, -1), keepdim=True)
    stretched = ((values - low) * (top / (high - low))).clamp(0, top)
    return retape.where(high > low, stretched, values).to(img.dtype)


def equalize(img: Picture) -> Picture:
    """Flatten each channel's histogram."""
    if _for_pillow("equalize", img, only_bytes=True):
        return ImageOps.equalize(img)
    levels = img.reshape(-1, img.shape[-2] * img.shape[-1]).long()
    counts = levels.new_zeros(len(levels), 256).scatter_add(1, levels, retape.ones_like(levels))
    darker = counts.cumsum(1) - counts
    step = darker.gather(1, levels.amax(1, keepdim=True)) // 255
    table = ((darker + step // 2) // step.clamp(min=1)).clamp(max=255)
    return retape.where(step > 0, table.gather(1, levels), levels).to(img.dtype).view(img.shape)
