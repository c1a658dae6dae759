"""`interpolate`, which looks up the neighbours of each output cell along one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import Scalar, check_floating, elementwise, export, integer, number, spec_of
from retape.plugin import scalar as s
from retape_pooling import filters

_SMOOTH = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # and the axes of each
_MODES = ("nearest", "nearest-exact", "area", *_SMOOTH)


@elementwise()
def nearest_cell(position: Scalar, *, step: float, shift: float, size: int) -> Scalar:
    return s.minimum(((position + shift) * step).to(retape.int64), size - 1)


@elementwise(outputs=("before", "after", "share"))
def linear_cells(position: Scalar, *, step: float, shift: float, size: int) -> tuple[Scalar, ...]:
    """The cells on each side of an output position, and the share of the second."""
    source = s.maximum(s.fma(position + shift, step, -shift), 0)
    before = s.minimum(source.to(retape.int64), size - 1)
    return before, s.minimum(before + 1, size - 1), s.minimum(source - before.to(source.dtype), 1)


@elementwise()
def blend(before: Scalar, after: Scalar, share: Scalar) -> Scalar:
    return before * (1 - share) + after * share


blend.gradients(
    before=lambda grad, share: grad * (1 - share), after=lambda grad, share: grad * share
)


def _nearest(x: Tensor, dim: int, count: int, step: float, exact: bool) -> Tensor:
    positions = retape.arange(count, dtype=retape.float32, device=x.device)
    cells = nearest_cell(positions, step=step, shift=0.5 if exact else 0.0, size=x.shape[dim])
    return x.index_select(dim, cells)


def _smooth(
    x: Tensor, dim: int, count: int, step: float, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    size = x.shape[dim]
    step, shift = (
        ((size - 1) / (count - 1) if count > 1 else 0.0, 0.0) if align_corners else (step, 0.5)
    )
    if count == size and (step == 1 or antialias or mode != "bicubic"):
        return x
    if antialias:
        return filters.antialiased(x, dim, count, step, mode == "bicubic")
    if mode == "bicubic":
        return filters.cubic(x, dim, count, step, shift)
    positions = retape.arange(count, dtype=x.dtype, device=x.device)
    *sides, share = linear_cells(positions, step=step, shift=shift, size=size)
    share = share.view(count, *[1] * (x.ndim - 1 - dim))
    return blend(*[x.index_select(dim, cells) for cells in sides], share)


def _per_axis(option: str, value: Any, x: Tensor) -> Sequence[Any]:
    values = value if isinstance(value, list | tuple) else [value] * (x.ndim - 2)
    if len(values) != x.ndim - 2:
        raise ValueError(
            f"interpolate: {option}={list(values)} needs one value for each dimension after the "
            f"batch and the channels of shape {list(x.shape)}"
        )
    return values


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _MODES:
        raise NotImplementedError(f"interpolate: mode={mode!r} is not one of {list(_MODES)}")
    if align_corners is not None and mode not in _SMOOTH:
        raise ValueError(f"interpolate: align_corners is for linear and cubic modes, not {mode!r}")
    if antialias and not mode.startswith("bi"):
        raise ValueError(f"interpolate: antialias is for 'bilinear' and 'bicubic', not {mode!r}")
    ranks = [_SMOOTH[mode] + 2] if mode in _SMOOTH else [3, 4, 5]
    if x.ndim not in ranks:
        raise NotImplementedError(
            f"interpolate: mode={mode!r} needs (batch, channel, ...) of "
            f"{' or '.join(map(str, ranks))} dimensions, got shape {list(x.shape)}"
        )
    if not (x.dtype is retape.uint8 and mode.startswith("nearest")):
        check_floating("interpolate", x)


@export("F")
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample the dimensions after batch and channel to `size`, or by `scale_factor`."""
    name, shape = "interpolate", input.shape[2:]
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor, and not both")
    if size is None:
        factors = [number(name, x) for x in _per_axis("scale_factor", scale_factor, input)]
        if not all(map(math.isfinite, factors)):
            raise ValueError(f"{name}: scale_factor must be finite, got {scale_factor}")
        counts = [math.floor(length * factor) for length, factor in zip(shape, factors)]
    elif recompute_scale_factor:
        raise ValueError(f"{name}: recompute_scale_factor needs scale_factor, not size")
    else:
        counts = [integer(name, x) for x in _per_axis("size", size, input)]
    _check_mode(input, mode, align_corners, antialias)
    if mode == "area":
        return getattr(F, f"adaptive_avg_pool{len(shape)}d")(input, counts)  # type: ignore[no-any-return]
    if min(*input.shape[1:], *counts) < 1:
        raise RuntimeError(
            f"{name}: only the batch may be empty, got shape {list(input.shape)} and size {counts}"
        )
    from_sizes = size is not None or recompute_scale_factor
    out = input
    for axis in reversed(range(len(shape))):
        step = shape[axis] / counts[axis] if from_sizes else 1 / factors[axis]
        if mode in _SMOOTH:
            out = _smooth(out, axis + 2, counts[axis], step, mode, bool(align_corners), antialias)
        else:
            out = _nearest(out, axis + 2, counts[axis], step, mode == "nearest-exact")
    layout = retape.contiguous_format
    if spec_of(input).image_order[-1] == 1:
        layout = retape.channels_last if input.ndim == 4 else retape.channels_last_3d
    return out.clone(memory_format=layout) if out is input else out.contiguous(memory_format=layout)
