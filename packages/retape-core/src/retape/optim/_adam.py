"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from retape._api.diagnosis import explained
from retape._codegen import scalar
from retape._codegen.scalar import Scalar
from retape._core.fusable import elementwise
from retape._core.tensor import Tensor
from retape.optim._fused import (
    FusedOptimizer,
    Options,
    Update,
    moving_average,
    moving_square,
    slope,
)
from retape.optim._optimizer import Params, check_betas, check_not_negative


def _stepped(
    weight: Scalar,
    moments: Sequence[Scalar],
    gradient: Scalar,
    step: Scalar,
    options: Sequence[Any],
    maximize: bool,
    decoupled: bool,
) -> tuple[Scalar, ...]:
    """The new weight and moments. Each beta comes as `1 - beta` and its log, for precision."""
    lr, eps, decay, rate1, log1, rate2, log2 = options
    gradient = slope(weight, gradient, None if decoupled else decay, maximize)
    if decoupled and decay is not None:
        weight = weight - lr * decay * weight
    mean = moving_average(moments[0], gradient, rate1)
    square = moving_square(moments[1], gradient, rate2)
    updated = mean, square, *(scalar.maximum(peak, square) for peak in moments[2:])
    bias1, bias2 = (-scalar.expm1(step.to(log.dtype) * log) for log in (log1, log2))
    spread = scalar.sqrt(updated[-1]) * (1 / scalar.sqrt(bias2))  # the corrected square may not fit
    return weight - lr / bias1 * (mean / (spread + eps)), *updated


@elementwise(outputs=("new_weight", "new_mean", "new_square"))
def adam_step(
    weight: Scalar, mean: Scalar, square: Scalar, *rest: Scalar, maximize: bool, decoupled: bool
) -> tuple[Scalar, ...]:
    return _stepped(weight, (mean, square), rest[0], rest[1], rest[2:], maximize, decoupled)


@elementwise(outputs=("new_weight", "new_mean", "new_square", "new_peak"))
def amsgrad_step(
    weight: Scalar, *rest: Scalar, maximize: bool, decoupled: bool
) -> tuple[Scalar, ...]:
    return _stepped(weight, rest[:3], rest[3], rest[4], rest[5:], maximize, decoupled)


def _rate(index: int, betas: Sequence[float]) -> float:
    return 1 - float(betas[index])


def _logarithm(index: int, betas: Sequence[float]) -> float:
    return math.log(betas[index]) if betas[index] else -math.inf


class Adam(FusedOptimizer):
    """Steps scaled by running estimates of the gradient's mean and mean square."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: bool | None,
    ) -> None:
        name, rates = type(self).__name__, {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        check_not_negative(name, **rates)
        check_betas(name, betas)
        flags = {"amsgrad": amsgrad, "maximize": maximize}
        flags["decoupled_weight_decay"] = decoupled_weight_decay
        super().__init__(params, {**rates, "betas": betas, **flags}, hints)

    def _update(self, options: Options) -> Update:
        numbers = [options.number("lr"), options.number("eps"), options.unless_zero("weight_decay")]
        numbers += [
            options.number("betas", functools.partial(derive, index))
            for index in (0, 1)
            for derive in (_rate, _logarithm)
        ]
        flags = *options.flags("maximize"), ("decoupled", options.is_set("decoupled_weight_decay"))
        op, names = adam_step, ["exp_avg", "exp_avg_sq"]
        if options.is_set("amsgrad"):
            op, names = amsgrad_step, [*names, "max_exp_avg_sq"]
        return Update(op, tuple(names), numbers, flags, reads_steps=True)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and not through the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        flags: dict[str, Any] = {"maximize": maximize, "decoupled_weight_decay": True, **hints}
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **flags)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # even those that Adam saved
            group["decoupled_weight_decay"] = True
