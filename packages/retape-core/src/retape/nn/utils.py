"""Gradient clipping."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import retape
from retape._core.state import no_grad
from retape._core.tensor import Tensor

if TYPE_CHECKING:
    from retape._exported.nn_utils import *


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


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
    listed = _listed(parameters)
    total = _total_norm("clip_grad_norm_", _gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all these tensors' elements."""
    return _total_norm("get_total_norm", _listed(tensors), norm_type, error_if_nonfinite)


def _total_norm(name: str, tensors: list[Tensor], norm_type: float | str, checks: bool) -> Tensor:
    if not tensors:
        return retape.zeros(())
    order = float(norm_type)
    norms = [retape.linalg.vector_norm(x, order).to(tensors[0].device) for x in tensors]
    total = retape.linalg.vector_norm(retape.stack(norms), order)
    if checks and not total.isfinite():
        raise RuntimeError(
            f"{name}: the total norm of order {order} is non-finite ({total.item()}), so it "
            "cannot be clipped; pass error_if_nonfinite=False to scale by it anyway"
        )
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """As `clip_grad_norm_`, with a norm that is known already."""
    factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
    for grad in _gradients(parameters):
        grad.mul_(factor.to(grad.device))


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp every element of the gradients to within `clip_value` of zero."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)
