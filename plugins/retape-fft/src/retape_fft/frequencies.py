"""The frequencies of a spectrum's elements, and their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import check_tensors, dimensions, export, integer, number


def _shifted(name: str, x: Tensor, dim: int | Sequence[int] | None, sign: int) -> Tensor:
    check_tensors(name, x)
    dims = range(x.ndim) if dim is None else dimensions(name, dim, x.ndim)
    if not (dims and x.ndim):
        raise RuntimeError(f"{name}: shape {list(x.shape)} has no dimension in dim={dim}; name one")
    return x.roll([sign * (x.shape[at] // 2) for at in dims], list(dims))


@export("fft")
def fftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A spectrum with its negative frequencies first."""
    return _shifted("fftshift", input, dim, 1)


@export("fft")
def ifftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)


def _cycles(name: str, counts: Tensor, span: float, dtype: Any, requires_grad: bool) -> Tensor:
    kind = dtype or retape.get_default_dtype()
    if not (kind.is_floating_point or kind.is_complex):
        raise RuntimeError(f"{name}: expected a floating-point dtype, got {kind.name}")
    return (counts.double() / span).to(kind).requires_grad_(requires_grad)


@export("fft")
def fftfreq(
    n: int,
    d: float = 1.0,
    *,
    dtype: retape.dtype | None = None,
    device: retape.device | str | int | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    n = integer("fftfreq", n)
    counts = retape.arange(n, device=device)
    counts = retape.where(2 * counts < n, counts, counts - n)
    return _cycles("fftfreq", counts, n * number("fftfreq", d), dtype, requires_grad)


@export("fft")
def rfftfreq(
    n: int,
    d: float = 1.0,
    *,
    dtype: retape.dtype | None = None,
    device: retape.device | str | int | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    counts = retape.arange(integer("rfftfreq", n) // 2 + 1, device=device)
    return _cycles("rfftfreq", counts, n * number("rfftfreq", d), dtype, requires_grad)
