"""Image files of any depth and mode, as 8-bit RGB."""

from __future__ import annotations

import contextlib

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from retape_vision.datasets._base import Location

_WHITE_16 = 2**16 - 1
_WHITE_14 = 2**14 - 1  # sensors of up to 14 bits fill 16-bit files, which seldom say so
_GROUNDS = 255, 0, 128  # the greys to lay a transparent image on, the best first
_FAINT = 24  # levels from the ground within which a pixel does not stand out

# Pillow would import its decoders on first use, when another thread may be forking workers.
Image.preinit()  # the common ones, which are then tried first
Image.init()


def default_loader(path: Location, *, white: float | None = None) -> Image.Image:
    """The photo as a viewer shows it: upright, in 8-bit RGB, on a ground if it is transparent.

    `white` is the brightest value of images deeper than 8 bits, such as 4095 for 12-bit scans.
    """
    if white is not None and not white > 0:
        raise ValueError(f"default_loader: white must be greater than 0, not {white}")
    with open(path, "rb") as file:  # given the path, Pillow garbles a rotated TIFF
        try:
            return _as_seen(Image.open(file), white)
        except UnidentifiedImageError:
            message = f"cannot read {path} as a photo: unknown format; try a JPEG or PNG"
            raise UnidentifiedImageError(message) from None
        except Exception as error:  # each of Pillow's decoders has its own
            raise OSError(f"cannot read {path} as a photo: {error}") from error


def _as_seen(image: Image.Image, white: float | None) -> Image.Image:
    has_16_bits = image.format in ("PNG", "TIFF") and ";16" in str(image.tile)  # until it loads
    image.load()
    with contextlib.suppress(Exception):  # malformed EXIF tags are common, and harm no pixel
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # which convert() would clip and not scale
        image = _scaled_grey(image, white)
    elif has_16_bits and image.mode == "RGB":
        _check_deep_colour(image, white)
    if image.has_transparency_data:
        image = _on_a_ground(image if image.mode == "RGBA" else image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scaled_grey(image: Image.Image, white: float | None) -> Image.Image:
    values, tags = np.asarray(image, np.float32), getattr(image, "tag_v2", {})
    least, most = values.min(), values.max()
    if white is None and tags.get(ExifTags.Base.BitsPerSample) == (12,):
        white = 2**12 - 1
    if white is None and image.mode != "F" and 0 < most <= _WHITE_14:
        raise ValueError(
            f"its values end at {most:g}, so it is either dark or has fewer than 16 bits; say "
            "which value is white, as in default_loader(path, white=4095) for 12 bits"
        )
    white = white or (1 if image.mode == "F" else _WHITE_16)
    if not -white / 2 <= least <= most <= 1.5 * white:
        raise ValueError(
            f"its values go from {least:g} to {most:g}, not from 0 to {white:g}; say which value "
            "is white, as in default_loader(path, white=4095), or scale them in your own loader"
        )
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # 0 is white, as on X-ray film
        values = white - values
    return Image.fromarray(values * (255 / white) + 0.5).convert("L")


def _check_deep_colour(image: Image.Image, white: float | None) -> None:
    """Pillow keeps only the high byte of 16-bit colour, so there is nothing left to scale."""
    if white != _WHITE_16 and (white or np.asarray(image).max() <= _WHITE_14 >> 8):
        raise ValueError(
            "its 16-bit colour seems to end far below 65535, and Pillow reads only the top 8 bits; "
            "export it with 8 bits, or if it is just dark, use default_loader(path, white=65535)"
        )


def _on_a_ground(image: Image.Image) -> Image.Image:
    """On the first ground that hides less than a quarter of what is drawn."""
    drawn = image.convert("L").histogram(mask=image.getchannel("A"))
    if not any(drawn):  # some programs leave an alpha channel unused, at 0
        return image
    for grey in _GROUNDS:
        if sum(drawn[max(grey - _FAINT, 0) : grey + _FAINT + 1]) < sum(drawn) / 4:
            break
    ground = Image.new("RGB", image.size, (grey, grey, grey))
    ground.paste(image, mask=image)
    return ground
