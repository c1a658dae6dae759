"""Gradient clipping, and parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import retape
from retape._api.arguments import check_tensors
from retape._core.state import no_grad
from retape._core.tensor import Tensor


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [parameter.grad for parameter in listed if parameter.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`; return what it was.

    Only `error_if_nonfinite` waits for the device. `foreach` is a hint that changes nothing.
    """
    if not (grads := _gradients(parameters)):
        return retape.zeros(())
    order = float(norm_type)
    norms = [retape.linalg.vector_norm(grad, order).to(grads[0].device) for grad in grads]
    total = retape.linalg.vector_norm(retape.stack(norms), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the total norm of order {order} is non-finite ({total.item()}), so "
            "it cannot be clipped; pass error_if_nonfinite=False to scale by it anyway"
        )
    factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(factor.to(grad.device))
    return total


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp every element of the gradients to within `clip_value` of zero."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' elements, one after another."""
    return retape.cat([x.reshape(-1) for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter's `data` its part of `vec`, whose memory it then shares."""
    check_tensors("vector_to_parameters", vec)
    listed, start = list(parameters), 0
    if vec.ndim != 1 or len(vec) < sum(x.numel() for x in listed):
        raise RuntimeError(
            f"vector_to_parameters: got shape {list(vec.shape)}; pass a vector with the "
            f"parameters' {sum(x.numel() for x in listed)} elements"
        )
    for x in listed:
        x.data = vec.detach()[start : (start := start + x.numel())].view_as(x)
