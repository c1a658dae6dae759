"""Between PIL images, arrays and tensors, and from one scale of values to another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import retape
from retape import Tensor
from retape.plugin import Scalar, elementwise
from retape_vision.transforms._images import Picture, check_tensor, white

# Pillow's modes by the number of channels and the type of their values. The first is the default.
_MODES = {
    (1, "uint8"): ["L"],
    (1, "int32"): ["I"],
    (1, "float32"): ["F"],
    (2, "uint8"): ["LA"],
    (3, "uint8"): ["RGB", "YCbCr", "HSV"],
    (4, "uint8"): ["RGBA", "CMYK", "RGBX"],
}


def _channels_last(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim not in (2, 3):
        raise ValueError(f"{name}: expected one image, of 2 or 3 dimensions, got {array.shape}")
    return np.atleast_3d(array)


def _tensor(planes: NDArray[Any]) -> Tensor:
    """There are no 16-bit integer tensors."""
    short = planes.dtype.kind in "iu" and planes.dtype.itemsize == 2
    return retape.from_numpy(np.require(planes, np.int32 if short else planes.dtype, ["C", "W"]))


def pil_to_tensor(pic: Picture) -> Tensor:
    """The image's values as they are stored, with shape (channels, height, width)."""
    if not isinstance(pic, Image.Image):
        raise TypeError(f"pil_to_tensor: expected a PIL image, got {type(pic).__name__}")
    if pic.mode == "1":
        return pil_to_tensor(pic.convert("L")) > 0
    if pic.mode == "RGB":  # twice as fast as splitting
        planes = bytearray().join(pic.tobytes("raw", band) for band in "RGB")
        return retape.from_numpy(np.ndarray((3, pic.height, pic.width), np.uint8, planes))
    return _tensor(np.array([np.asarray(band) for band in pic.split()]))


@elementwise()
def _unpack(pixel: Scalar, shift: Scalar, full: Scalar) -> Scalar:
    return (pixel >> shift & 255).to(full.dtype) / full


@functools.cache
def _unpacking(dtype: retape.dtype) -> tuple[Tensor, Tensor]:
    shifts = retape.from_numpy(np.array([[[0]], [[8]], [[16]]], np.int32))
    return shifts, retape.from_numpy(np.array(255, dtype.name))


def to_tensor(pic: Picture | NDArray[Any]) -> Tensor:
    """A PIL image or a (height, width, channels) array, channels first. Bytes scale to [0, 1]."""
    if isinstance(pic, Image.Image) and pic.mode == "RGB":  # in one pass, from Pillow's own layout
        pixels = np.frombuffer(pic.tobytes("raw", "RGBX"), np.int32).reshape(pic.height, pic.width)
        return _unpack(retape.from_numpy(pixels), *_unpacking(retape.get_default_dtype()))
    if isinstance(pic, np.ndarray):
        values = _tensor(_channels_last("to_tensor", pic).transpose(2, 0, 1).copy())
    elif isinstance(pic, Image.Image):
        values = pil_to_tensor(pic.convert("L") if pic.mode == "1" else pic)
    else:
        raise TypeError(f"to_tensor: expected a PIL image or an array, got {type(pic).__name__}")
    return values / 255 if values.dtype is retape.uint8 else values


def to_pil_image(pic: Tensor | NDArray[Any], mode: str | None = None) -> Picture:
    """A PIL image of a (channels, height, width) tensor or a (height, width, channels) array.

    Floating-point values go from 0 to 1, except in mode "F".
    """
    if isinstance(pic, Tensor):
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).detach().cpu().numpy()
    elif not isinstance(pic, np.ndarray):
        raise TypeError(f"to_pil_image: expected a tensor or an array, got {type(pic).__name__}")
    array = _channels_last("to_pil_image", pic)
    if array.dtype.kind == "f" and mode != "F":
        array = (array * 255).clip(0, 255).astype(np.uint8)
    height, width, channels = array.shape
    modes = _MODES.get((channels, array.dtype.name), [])
    if not modes or mode not in (None, *modes):
        raise ValueError(
            f"to_pil_image: {channels} channels of {array.dtype} fit the modes {modes}, and mode "
            f"is {mode!r}; a tensor has its 1 to 4 channels first, and an array has them last"
        )
    return Image.frombytes(mode or modes[0], (width, height), array.tobytes())


def convert_image_dtype(image: Tensor, dtype: retape.dtype = retape.float32) -> Tensor:
    """The same picture in another type: floats reach 1, and integers their largest value."""
    check_tensor("convert_image_dtype", image)
    old, new = white(image.dtype), white(dtype)
    if old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        return (image.to(retape.promote_types(dtype, retape.float32)) / float(old)).to(dtype)
    if not image.is_floating_point():
        if old > new:
            return (image // ((old + 1) // (new + 1))).to(dtype)
        return image.to(dtype) * ((new + 1) // (old + 1))
    if dtype.itemsize >= image.dtype.itemsize:
        raise RuntimeError(
            f"convert_image_dtype: {image.dtype} has too few digits for {dtype}; use retape.uint8"
        )
    return (image * (new + 0.999)).to(dtype)


@functools.lru_cache(maxsize=64)
def _column(values: tuple[float, ...], double: bool) -> Tensor:
    return retape.from_numpy(np.array(values, np.float64 if double else np.float32)[:, None, None])


def _per_channel(option: str, values: Any, img: Tensor) -> Tensor:
    if isinstance(values, Tensor) or np.ndim(values) > 1:
        column = retape.as_tensor(values)
        column = column.view(-1, 1, 1) if column.ndim < 2 else column
    else:
        column = _column(tuple(np.ravel(values).tolist()), img.dtype is retape.float64)
    if column.ndim == 3 and column.shape[0] not in (1, img.shape[-3]):
        raise RuntimeError(
            f"normalize: {option} has {len(column)} values, but an image of shape "
            f"{list(img.shape)} has {img.shape[-3]} channels; give one value for each"
        )
    return column.to(img.device, img.dtype)


@elementwise()
def _standardize(x: Scalar, mean: Scalar, std: Scalar) -> Scalar:
    return (x - mean) / std


def normalize(
    tensor: Tensor,
    mean: Sequence[float] | float | Tensor,
    std: Sequence[float] | float | Tensor,
    inplace: bool = False,
) -> Tensor:
    """`(tensor - mean) / std`, with a mean and a deviation for each channel."""
    check_tensor("normalize", tensor)
    if not tensor.is_floating_point():
        raise TypeError(f"normalize: expected floats, got {tensor.dtype}; use ConvertImageDtype")
    if tensor.ndim < 3:
        raise ValueError(f"normalize: shape {list(tensor.shape)} has no channels; use unsqueeze(0)")
    if not (std.all() if isinstance(std, Tensor) else np.all(std)):
        raise ValueError(f"normalize: cannot divide by std={std}; use values that are not 0")
    shift, scale = _per_channel("mean", mean, tensor), _per_channel("std", std, tensor)
    return tensor.sub_(shift).div_(scale) if inplace else _standardize(tensor, shift, scale)


def erase(
    img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False
) -> Tensor:
    """Write `v` over `h` rows from row `i`, and `w` columns from column `j`."""
    check_tensor("erase", img)
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = v
    return img
