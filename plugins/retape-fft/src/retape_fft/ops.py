"""The three transforms, which are each other's gradients.

Each is along `dims`, and is divided by the signal's number of elements to the `power` 0, 1/2 or 1.
A real signal's spectrum has only the frequencies from 0 up along the last of `dims`.
"""

from __future__ import annotations

from retape import Tensor
from retape.plugin import (
    Buffer,
    Over,
    Scalar,
    Spec,
    batch_in_front,
    op,
    reduction,
    shifted,
    takes_complex,
)
from retape.plugin import scalar as s

Dims = tuple[int, ...]


def resized(x: Spec | Buffer, dim: int, size: int) -> list[int]:
    return [size if at == dim else old for at, old in enumerate(x.shape)]


@op()
def complex_fft(x: Spec, *, dims: Dims, power: float, inverse: bool) -> Spec:
    return x.like()


@op()
def real_fft(x: Spec, *, dims: Dims, power: float) -> Spec:
    return x.like(resized(x, dims[-1], x.shape[dims[-1]] // 2 + 1), dtype=x.dtype.to_complex())


@op()
def inverse_real_fft(x: Spec, *, dims: Dims, power: float, size: int) -> Spec:
    """The real signal that has `size` elements along the last of `dims`."""
    return x.like(resized(x, dims[-1], size), dtype=x.dtype.to_real())


@reduction()
def scale_mirrored(over: Over, x: Scalar, *, size: int, factor: float) -> Scalar:
    """Scales the frequencies that stand for their negatives too."""
    is_mirrored = (over.position > 0) & (2 * over.position < size)
    return s.where(is_mirrored, x * factor, x)


complex_fft.gradients(
    x=lambda grad, dims, power, inverse: complex_fft(
        grad, dims=dims, power=power, inverse=not inverse
    )
)
scale_mirrored.gradients(
    x=lambda grad, dims, size, factor: scale_mirrored(grad, dims=dims, size=size, factor=factor)
)


@real_fft.gradient("x")
def _(grad: Tensor, x_spec: Spec, dims: Dims, power: float) -> Tensor:
    size = x_spec.shape[dims[-1]]
    halved = scale_mirrored(grad, dims=dims[-1:], size=size, factor=0.5)
    return inverse_real_fft(halved, dims=dims, power=power, size=size)


@inverse_real_fft.gradient("x")
def _(grad: Tensor, dims: Dims, power: float, size: int) -> Tensor:
    spectrum = real_fft(grad, dims=dims, power=power)
    return scale_mirrored(spectrum, dims=dims[-1:], size=size, factor=2.0)


takes_complex(complex_fft, inverse_real_fft, scale_mirrored)
batch_in_front(complex_fft, real_fft, inverse_real_fft, dims=shifted)
