"""Counts, order statistics, and reductions that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import retape
from retape import Tensor, return_types
from retape.plugin import (
    Number,
    check_floating,
    check_tensors,
    dimension,
    export,
    integer,
    number,
    promote,
)
from retape_composites.elements import public

_Axes = int | Sequence[int] | None


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


@public
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax`."""
    return Extremes(retape.amin(input, dim, keepdim), retape.amax(input, dim, keepdim))


@export("retape")
def std_mean(
    input: Tensor,
    dim: _Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    spread = retape.std(input, dim, unbiased, keepdim, correction=correction)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


@public
def count_nonzero(input: Tensor, dim: _Axes = None) -> Tensor:
    """How many elements are not zero, along `dim` or in all."""
    check_tensors("count_nonzero", input)
    return (input != 0).sum(dim)


@public
def nansum(
    input: Tensor, dim: _Axes = None, keepdim: bool = False, *, dtype: retape.dtype | None = None
) -> Tensor:
    """`sum`, with NaN as zero."""
    check_tensors("nansum", input)
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@public
def nanmean(
    input: Tensor, dim: _Axes = None, keepdim: bool = False, *, dtype: retape.dtype | None = None
) -> Tensor:
    """The `mean` of the elements that are not NaN."""
    check_tensors("nanmean", input)
    check_floating("nanmean", input.real)
    return nansum(input, dim, keepdim, dtype=dtype) / (~input.isnan()).sum(dim, keepdim)


# Order statistics


def _running(name: str, x: Tensor, dim: int, beats: Callable[..., Tensor]) -> list[Tensor]:
    """Compares each prefix's winner with that of the one before it, at doubling distances."""
    check_tensors(name, x)
    dim = dimension(name, dim, x.ndim)
    if not x.ndim:
        return [x.clone(), retape.zeros_like(x, dtype=retape.int64)]
    best, reach = x.detach().movedim(dim, -1), 1
    places = retape.arange(size := x.shape[dim], device=x.device).expand(best.shape)
    while reach < size:
        stays = beats(best[..., reach:], best[..., :-reach]) | best[..., reach:].isnan()
        best, places = (
            retape.cat([y[..., :reach], y[..., reach:].where(stays, y[..., :-reach])], -1)
            for y in (best, places)
        )
        reach *= 2
    places = places.movedim(-1, dim).contiguous()
    return [x.gather(dim, places), places]


@public
def cummax(input: Tensor, dim: int) -> return_types.cummax:
    """The largest element so far along `dim`, and where it last was."""
    return return_types.cummax(*_running("cummax", input, dim, retape.ge))


@public
def cummin(input: Tensor, dim: int) -> return_types.cummin:
    """The smallest element so far along `dim`, and where it last was."""
    return return_types.cummin(*_running("cummin", input, dim, retape.le))


def _ranked(x: Tensor, dim: int, ranks: Callable[[Tensor], Tensor], keepdim: bool) -> list[Tensor]:
    """The element of each line that has a rank, where NaN comes last, and its position."""
    lines = x if x.ndim else x.view(1)
    places = lines.detach().argsort(dim=dim, stable=True).gather(dim, ranks(lines))
    found = lines.gather(dim, places), places
    return [y if keepdim and x.ndim else y.squeeze(dim) for y in found]


def _check_inhabited(name: str, x: Tensor, dim: int) -> int:
    check_tensors(name, x)
    dim = dimension(name, dim, x.ndim)
    if x.ndim and not x.shape[dim]:
        raise IndexError(f"{name}: dimension {dim} of shape {list(x.shape)} has nothing to choose")
    return dim


@public
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> return_types.kthvalue:
    """The `k`th smallest element along `dim`, counting from 1, and its position."""
    dim = _check_inhabited("kthvalue", input, dim)
    size = input.shape[dim] if input.ndim else 1
    if not 1 <= integer("kthvalue", k) <= size:
        raise RuntimeError(f"kthvalue: k={k} is out of range; it must be from 1 to {size}")

    def ranks(lines: Tensor) -> Tensor:
        return retape.full_like(lines.narrow(dim, 0, 1), k - 1, dtype=retape.int64)

    return return_types.kthvalue(*_ranked(input, dim, ranks, keepdim))


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> return_types.nanmedian: ...
@public
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN."""
    check_tensors("nanmedian", input)
    if dim is None:
        return input[~input.isnan()].median()
    at = _check_inhabited("nanmedian", input, dim)

    def ranks(lines: Tensor) -> Tensor:
        return ((~lines.isnan()).sum(at, keepdim=True) - 1).clamp(min=0) // 2

    return return_types.nanmedian(*_ranked(input, at, ranks, keepdim))


def _quantiles(
    name: str, x: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    check_tensors(name, x)
    shares = q if isinstance(q, Tensor) else x.new_tensor(number(name, q))
    check_floating(name, x, shares)
    if not x.numel() or shares.ndim > 1 or (shares.clamp(0, 1) != shares).any():
        raise RuntimeError(
            f"{name}: needs some elements, and a number or vector q from 0 to 1, but got shape "
            f"{list(x.shape)} and q={shares.tolist()}"
        )
    at = None if dim is None else dimension(name, dim, x.ndim)
    lines = x.flatten() if at is None or not x.ndim else x.movedim(at, -1)
    ordered = lines.sort().values
    count = (~lines.isnan()).sum(-1, keepdim=True)
    places = shares.reshape(-1) * (count - 1).clamp(min=0)
    if name == "quantile":  # any NaN is the answer, and they are sorted last
        places = places.masked_fill(count < lines.shape[-1], lines.shape[-1] - 1)
    below, above = (ordered.gather(-1, y.long()) for y in (places.floor(), places.ceil()))
    ways: dict[str, Callable[[], Tensor]] = {
        "linear": lambda: below.lerp(above, places - places.detach().floor()),
        "midpoint": lambda: below.lerp(above, 0.5),
        "lower": lambda: below,
        "higher": lambda: above,
        "nearest": lambda: ordered.gather(-1, places.round().long()),
    }
    if interpolation not in ways:
        raise RuntimeError(f"{name}: interpolation={interpolation!r} is not one of {list(ways)}")
    kept = [1 if at in (None, d) else size for d, size in enumerate(x.shape)]
    return (
        ways[interpolation]()
        .movedim(-1, 0)
        .reshape([*shares.shape, *(kept if keepdim else lines.shape[:-1])])
    )


@public
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The values below which a share `q` of the elements lie. Several come along a first axis."""
    return _quantiles("quantile", input, q, dim, keepdim, interpolation)


@public
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantiles("nanquantile", input, q, dim, keepdim, interpolation)


# Counts


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`."""
    check_tensors("bincount", input)
    is_whole = not (input.is_floating_point() or input.is_complex() or input.dtype is retape.bool)
    if input.ndim != 1 or (len(input) and (not is_whole or input.min() < 0)) or minlength < 0:
        raise RuntimeError(
            f"bincount: expected a vector of integers and a minlength that are not negative, got "
            f"{input.dtype.name} of shape {list(input.shape)} and {minlength}"
        )
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: got {list(weights.shape)} weights for {len(input)} elements")
    if weights is None or not len(input):
        weights = retape.ones_like(input, dtype=retape.int64)
    elif weights.dtype is not retape.float32:
        weights = weights.double()
    size = max(int(input.max()) + 1 if len(input) else 0, integer("bincount", minlength))
    return weights.new_zeros(size).index_add(0, input.long(), weights.detach())


@public
def histc(input: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`, or if those are equal, over the whole range."""
    check_tensors("histc", input)
    check_floating("histc", input)
    x, low, high = input.detach().flatten(), number("histc", min), number("histc", max)
    if low == high and len(x):
        low, high = x.min().item(), x.max().item()
    if low == high:
        low, high = low - 1, high + 1
    if integer("histc", bins) < 1 or not -math.inf < low < high < math.inf:
        raise RuntimeError(f"histc: got {bins} bins from {low} to {high}; pass a finite range")
    inside = (x >= low) & (x <= high)
    places = ((x - low) * bins / (high - low)).masked_fill(~inside, 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).index_add(0, places, inside.long()).to(x.dtype)


@export("retape")
def isin(
    elements: Tensor | Number,
    test_elements: Tensor | Number,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Where an element is among `test_elements`."""
    x, known = promote("isin", elements, test_elements)
    if x.dtype is retape.bool:
        raise RuntimeError("isin: bool is not supported; convert with .long()")
    known = known.detach().flatten().sort().values
    if not len(known):
        return retape.full_like(x, invert, dtype=retape.bool)
    ordered = known.masked_fill(known.isnan(), math.inf) if known.is_floating_point() else known
    places = retape.searchsorted(ordered, x.detach().reshape(-1)).clamp(max=len(known) - 1)
    return ((known[places].view(x.shape) == x) != invert).contiguous()
