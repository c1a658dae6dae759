"""PyTorch's transforms in one, two and any number of dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import check_tensors, dimensions, export, integer, integers
from retape_fft import ops
from retape_fft.ops import Dims

_Sizes = Sequence[int] | None
_Axes = int | Sequence[int] | None
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}  # of a forward transform
_Transform = Callable[[str, Tensor, _Sizes, _Axes, str | None], Tensor]


def _power(name: str, norm: str | None, *, inverse: bool) -> float:
    if norm not in _POWERS:
        raise RuntimeError(
            f"{name}: norm={norm!r} is unknown; use 'backward', 'forward' or 'ortho'"
        )
    return 1 - _POWERS[norm] if inverse else _POWERS[norm]


def _signal(name: str, x: Tensor) -> Tensor:
    check_tensors(name, x)
    if x.dtype in (retape.float16, retape.bfloat16):
        raise RuntimeError(f"{name}: {x.dtype.name} is not supported; convert with .float()")
    return x if x.is_floating_point() or x.is_complex() else x.to(retape.get_default_dtype())


def _extent(
    name: str, x: Tensor, s: _Sizes, dim: _Axes, *, is_half: bool = False
) -> tuple[Dims, list[int]]:
    """The dimensions to transform, and the signal's size along each."""
    given = None if s is None else integers(name, s)
    if dim is None:
        dim = range(-(x.ndim if given is None else len(given)), 0)
    dims = dimensions(name, dim, x.ndim)
    if dims and not x.ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension to transform; unsqueeze it")
    if given is not None and len(given) != len(dims):
        raise RuntimeError(f"{name}: s={list(given)} must have a size for each of dim={list(dims)}")
    own = [x.shape[at] for at in dims]
    if is_half and dims:
        own[-1] = 2 * (own[-1] - 1)
    sizes = [old if new == -1 else new for old, new in zip(own, given or own)]
    if min(sizes, default=1) < 1:
        raise RuntimeError(f"{name}: invalid number of data points {sizes}; each must be positive")
    return dims, sizes


def _fitted(x: Tensor, dims: Dims, sizes: Sequence[int]) -> Tensor:
    """Cut short, or padded with zeros."""
    for dim, size in zip(dims, sizes):
        if size < x.shape[dim]:
            x = x.narrow(dim, 0, size)
        elif size > x.shape[dim]:
            x = retape.nn.functional.pad(x, [0, 0] * (x.ndim - 1 - dim) + [0, size - x.shape[dim]])
    return x


def _need_a_dimension(name: str, dims: Dims) -> None:
    if not dims:
        raise RuntimeError(f"{name}: must transform at least one dimension; list one in dim")


def _complex(*, inverse: bool) -> _Transform:
    def transform(name: str, x: Tensor, s: _Sizes, dim: _Axes, norm: str | None) -> Tensor:
        (dims, sizes), power = _extent(name, x, s, dim), _power(name, norm, inverse=inverse)
        z = _fitted(x, dims, sizes).to(x.dtype.to_complex())
        return ops.complex_fft(z, dims=dims, power=power, inverse=inverse) if dims else z.clone()

    return transform


def _from_real(*, inverse: bool) -> _Transform:
    def transform(name: str, x: Tensor, s: _Sizes, dim: _Axes, norm: str | None) -> Tensor:
        if x.is_complex():
            raise RuntimeError(f"{name}: expected a real tensor, got {x.dtype.name}; use .real")
        (dims, sizes), power = _extent(name, x, s, dim), _power(name, norm, inverse=inverse)
        _need_a_dimension(name, dims)
        spectrum: Tensor = ops.real_fft(_fitted(x, dims, sizes), dims=dims, power=power)
        return spectrum.conj() if inverse else spectrum

    return transform


def _to_real(*, inverse: bool) -> _Transform:
    def transform(name: str, x: Tensor, s: _Sizes, dim: _Axes, norm: str | None) -> Tensor:
        dims, sizes = _extent(name, x, s, dim, is_half=True)
        _need_a_dimension(name, dims)
        z = _fitted(x, dims, [*sizes[:-1], sizes[-1] // 2 + 1]).to(x.dtype.to_complex())
        options = {"dims": dims, "power": _power(name, norm, inverse=inverse), "size": sizes[-1]}
        return ops.inverse_real_fft(z if inverse else z.conj(), **options)

    return transform


def _family(name: str, transform: _Transform, what: str) -> tuple[Any, ...]:
    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        sizes = None if n is None else [integer(name, n)]
        if sizes == [-1]:
            raise RuntimeError(f"{name}: invalid number of data points -1; n must be positive")
        return transform(name, _signal(name, input), sizes, integer(name, dim), norm)

    def two(
        input: Tensor, s: _Sizes = None, dim: _Axes = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return transform(f"{name}2", _signal(f"{name}2", input), s, dim, norm)

    def many(input: Tensor, s: _Sizes = None, dim: _Axes = None, norm: str | None = None) -> Tensor:
        return transform(f"{name}n", _signal(f"{name}n", input), s, dim, norm)

    members: list[tuple[Any, str, str]] = [
        (one, "", "one dimension, cut or padded to `n`"),
        (two, "2", "two dimensions, cut or padded to `s`"),
        (many, "n", "all dimensions or those in `dim`, cut or padded to `s`"),
    ]
    for function, suffix, where in members:
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = f"{what}, along {where}."
    return tuple(export("fft")(function) for function, _, _ in members)


fft, fft2, fftn = _family("fft", _complex(inverse=False), "The discrete Fourier transform")
ifft, ifft2, ifftn = _family("ifft", _complex(inverse=True), "The inverse of `fft`")
rfft, rfft2, rfftn = _family(
    "rfft", _from_real(inverse=False), "A real signal's transform, without negative frequencies"
)
irfft, irfft2, irfftn = _family("irfft", _to_real(inverse=True), "The inverse of `rfft`")
hfft, hfft2, hfftn = _family(
    "hfft", _to_real(inverse=False), "The real transform of a Hermitian signal, from its half"
)
ihfft, ihfft2, ihfftn = _family("ihfft", _from_real(inverse=True), "The inverse of `hfft`")
