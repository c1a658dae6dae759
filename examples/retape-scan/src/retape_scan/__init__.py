"""The recurrence h[t] = a[t] * h[t - 1] + x[t], at the heart of state-space models."""

from importlib import import_module

import retape
from retape import Tensor
from retape.plugin import (
    Sample,
    Spec,
    broadcast_shapes,
    check_floating,
    export,
    hookimpl,
    op,
    promote,
)


@op(outputs=["h"])
def scan(a: Spec, x: Spec) -> Spec:
    check_floating("linear_scan", a, x)
    if not x.ndim:
        raise IndexError("linear_scan: a 0-d tensor has no time to run along; unsqueeze it")
    return x.like()


@scan.definition
def _(a: Tensor, x: Tensor) -> Tensor:
    h = x.new_zeros(1, *x.shape[1:])
    return retape.cat([x[:0], *(h := a[t] * h + x[t] for t in range(len(x)))])


@export("retape")
def linear_scan(a: Tensor | float, x: Tensor, dim: int = 0) -> Tensor:
    """`h[t] = a[t] * h[t - 1] + x[t]` along `dim`, from a state of zero. The inputs broadcast."""
    operands = promote("linear_scan", a, x)
    shape = broadcast_shapes("linear_scan", [y.shape for y in operands])
    return scan(*(y.expand(shape).movedim(dim, 0) for y in operands)).movedim(0, dim)


def _earlier(x: Tensor) -> Tensor:
    return retape.cat([retape.zeros_like(x[:1]), x[:-1]])


@op(outputs=["da", "dx"])
def scan_backward(dh: Spec, a: Spec, h: Spec) -> tuple[Spec, Spec]:
    return h.like(), h.like()


@scan_backward.definition
def _(dh: Tensor, a: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    dx = scan(_earlier(a.flip(0)), dh.flip(0)).flip(0)
    return dx * _earlier(h), dx


@op(outputs=["for_dh", "for_a", "for_h"])
def scan_double_backward(u: Spec, v: Spec, a: Spec, h: Spec, dx: Spec) -> tuple[Spec, ...]:
    return h.like(), h.like(), h.like()


@scan_double_backward.definition
def _(u: Tensor, v: Tensor, a: Tensor, h: Tensor, dx: Tensor) -> tuple[Tensor, ...]:
    for_dh = scan(a, u * _earlier(h) + v)
    return for_dh, dx * _earlier(for_dh), _earlier((u * dx).flip(0)).flip(0)


scan.gradient("a", "x")(lambda grad, a, h: scan_backward(grad, a, h))
scan_backward.gradient("dh", "a", "h", zeros=True)(
    lambda grad_da, grad_dx, a, h, dx: scan_double_backward(grad_da, grad_dx, a, h, dx)
)


@hookimpl
def retape_kernels(device_type: str) -> None:
    if device_type in ("cpu", "cuda"):
        import_module(f"{__name__}.{device_type}")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_scan.samples import SAMPLES

    return SAMPLES
