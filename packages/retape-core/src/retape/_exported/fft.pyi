# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from retape import Tensor
from retape._runtime.device import device
from retape._runtime.dtypes import dtype

def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, along one dimension, cut or padded to `n`."""
def fft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, along two dimensions, cut or padded to `s`."""
def fftfreq(n: int, d: float = 1.0, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
def fftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, along all dimensions or those in `dim`, cut or padded to `s`."""
def fftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A spectrum with its negative frequencies first."""
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real transform of a Hermitian signal, from its half, along one dimension, cut or padded to `n`."""
def hfft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """The real transform of a Hermitian signal, from its half, along two dimensions, cut or padded to `s`."""
def hfftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The real transform of a Hermitian signal, from its half, along all dimensions or those in `dim`, cut or padded to `s`."""
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`, along one dimension, cut or padded to `n`."""
def ifft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """The inverse of `fft`, along two dimensions, cut or padded to `s`."""
def ifftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The inverse of `fft`, along all dimensions or those in `dim`, cut or padded to `s`."""
def ifftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`."""
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`, along one dimension, cut or padded to `n`."""
def ihfft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """The inverse of `hfft`, along two dimensions, cut or padded to `s`."""
def ihfftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`, along all dimensions or those in `dim`, cut or padded to `s`."""
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`, along one dimension, cut or padded to `n`."""
def irfft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """The inverse of `rfft`, along two dimensions, cut or padded to `s`."""
def irfftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`, along all dimensions or those in `dim`, cut or padded to `s`."""
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """A real signal's transform, without negative frequencies, along one dimension, cut or padded to `n`."""
def rfft2(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = ..., norm: str | None = None) -> Tensor:
    """A real signal's transform, without negative frequencies, along two dimensions, cut or padded to `s`."""
def rfftfreq(n: int, d: float = 1.0, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
def rfftn(input: Tensor, s: Sequence[int] | None = None, dim: int | Sequence[int] | None = None, norm: str | None = None) -> Tensor:
    """A real signal's transform, without negative frequencies, along all dimensions or those in `dim`, cut or padded to `s`."""
