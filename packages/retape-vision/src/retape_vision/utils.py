"""Looking at a batch of images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import ceil_div, import_lazily

__all__ = ["make_grid", "save_image"]


def _as_batch(tensor: Tensor | Sequence[Tensor]) -> Tensor:
    if isinstance(tensor, list | tuple) and all(map(retape.is_tensor, tensor)):
        tensor = retape.stack(tensor)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"make_grid: expected a tensor or a list of tensors, got {tensor!r:.80}")
    if not 2 <= tensor.ndim <= 4 or not tensor.numel():
        raise ValueError(
            "make_grid: expected images of shape (batch, channels, height, width), or one image, "
            f"got shape {list(tensor.shape)}"
        )
    batch = tensor[(None,) * (4 - tensor.ndim)]
    return batch.repeat(1, 3, 1, 1) if batch.shape[1] == 1 else batch


def _stretched(images: Tensor, value_range: Sequence[float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


@retape.no_grad()
def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """One image that shows a batch, `nrow` to a row. Grey images become RGB.

    `normalize` stretches `value_range` to [0, 1]. By default that is the range of the batch, or
    with `scale_each` of each image.
    """
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: needs nrow >= 1 and padding >= 0, got {nrow} and {padding}")
    images = _as_batch(tensor).detach()
    if normalize:
        groups = images.split(1) if scale_each else [images]
        images = retape.cat([_stretched(group, value_range) for group in groups])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    rows, columns = ceil_div(count, nrow), min(nrow, count)
    cells = F.pad(
        images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - count), value=pad_value
    )
    cells = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
    grid = cells.reshape(channels, rows * (height + padding), columns * (width + padding))
    return F.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | IO[bytes],
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Write `make_grid(tensor, **kwargs)` to an image file. 0 is black and 1 is white."""
    grid = make_grid(tensor, **kwargs).float()
    if len(grid) > 4:
        raise ValueError(
            f"save_image: an image has at most 4 channels, got {len(grid)}; "
            "put the channels before the height and the width"
        )
    pixels = (grid * 255 + 0.5).clamp(0, 255).to(retape.uint8).permute(1, 2, 0)
    import_lazily("PIL.Image").fromarray(pixels.cpu().numpy()).save(fp, format=format)
