"""Helpers for writing a distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import TensorOrNumber, export, number

_T = TypeVar("_T")
_public = export("distributions.utils")


@_public
def broadcast_all(*values: TensorOrNumber) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    first = next((x for x in values if isinstance(x, Tensor)), None)
    dtype = first.dtype if first is not None and first.is_floating_point() else None
    options: Any = {"dtype": dtype or retape.get_default_dtype()}
    options["device"] = None if first is None else first.device
    tensors = [
        x if isinstance(x, Tensor) else retape.full((), number("broadcast_all", x), **options)
        for x in values
    ]
    return tuple(retape.broadcast_tensors(*tensors))


@_public
class lazy_property(Generic[_T]):
    """An attribute that is computed on first use, with its history even under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], _T]) -> None:
        self._compute, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        with retape.enable_grad():
            value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


@_public
def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities that are at least one rounding error away from 0 and 1."""
    eps = retape.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


@_public
def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds if `is_binary`, and otherwise log-probabilities. Both are finite."""
    clamped = clamp_probs(probs)
    return clamped.log() - (-clamped).log1p() if is_binary else clamped.log()


@_public
def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse of `probs_to_logits`."""
    return logits.sigmoid() if is_binary else F.softmax(logits, -1)


@export("distributions.utils._sum_rightmost")
def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


def leading(shape: retape.Size, count: int) -> retape.Size:
    """All but the last `count` sizes."""
    return retape.Size(shape[: len(shape) - count])


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()
