"""Optimizers that divide by the running root mean square of the gradient."""

from __future__ import annotations

import functools
import math

from retape._api.diagnosis import explained
from retape._codegen import scalar
from retape._codegen.scalar import Scalar
from retape._core.fusable import elementwise
from retape._core.op import Op
from retape._core.tensor import Tensor
from retape.optim._fused import (
    FusedOptimizer,
    Options,
    Update,
    moving_average,
    moving_square,
    slope,
)
from retape.optim._optimizer import Params, check_not_negative, check_options


def _centered(square: Scalar, mean: Scalar) -> Scalar:
    """The variance, which neither rounding makes negative nor overflow NaN."""
    return scalar.where(square == math.inf, square, scalar.maximum(square - mean * mean, 0))


@functools.cache
def _rmsprop_op(names: tuple[str, ...]) -> Op:
    """The op that updates a weight and the state of these names."""

    @elementwise(outputs=[f"new_{name}" for name in ("weight", *names)])
    def rmsprop_step(weight: Scalar, *rest: Scalar, maximize: bool) -> tuple[Scalar, ...]:
        state = dict(zip(names, rest))
        gradient, lr, rate, eps, decay, momentum = rest[len(names) :]
        gradient = slope(weight, gradient, decay, maximize)
        variance = state["square_avg"] = moving_square(state["square_avg"], gradient, rate)
        if "grad_avg" in state:
            state["grad_avg"] = moving_average(state["grad_avg"], gradient, rate)
            variance = _centered(variance, state["grad_avg"])
        change = gradient / (scalar.sqrt(variance) + eps)
        if "momentum_buffer" in state:
            change = state["momentum_buffer"] = momentum * state["momentum_buffer"] + change
        return weight - lr * change, *state.values()

    return rmsprop_step


class RMSprop(FusedOptimizer):
    """Steps divided by the gradient's root mean square or, if `centered`, standard deviation."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "alpha": alpha, "eps": eps}
        rates |= {"weight_decay": weight_decay, "momentum": momentum}
        check_not_negative("RMSprop", **rates)
        super().__init__(params, {**rates, "centered": centered, "maximize": maximize}, hints)

    def _update(self, options: Options) -> Update:
        rate = options.number("alpha", lambda alpha: 1 - alpha)
        optional = map(options.unless_zero, ("weight_decay", "momentum"))
        numbers = options.number("lr"), rate, options.number("eps"), *optional
        extras = {"momentum": "momentum_buffer", "centered": "grad_avg"}
        names = ("square_avg", *[name for key, name in extras.items() if options.is_set(key)])
        return Update(_rmsprop_op(names), names, numbers, options.flags("maximize"))


@elementwise(outputs=("new_weight", "new_square", "new_change_square"))
def adadelta_step(
    weight: Scalar,
    square: Scalar,
    change_square: Scalar,
    gradient: Scalar,
    lr: Scalar,
    rate: Scalar,
    eps: Scalar,
    decay: Scalar | None,
    *,
    maximize: bool,
) -> tuple[Scalar, ...]:
    gradient = slope(weight, gradient, decay, maximize)
    square = moving_square(square, gradient, rate)
    change = scalar.sqrt(change_square + eps) / scalar.sqrt(square + eps) * gradient
    return weight - lr * change, square, moving_square(change_square, change, rate)


class Adadelta(FusedOptimizer):
    """Steps scaled by the root mean square of past steps over that of the gradient."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        check_not_negative("Adadelta", **rates)
        check_options("Adadelta", lambda value: 0 <= value <= 1, "from 0 to 1", rho=rho)
        super().__init__(params, {**rates, "rho": rho, "maximize": maximize}, hints)

    def _update(self, options: Options) -> Update:
        rate = options.number("rho", lambda rho: 1 - rho)
        decay = options.unless_zero("weight_decay")
        numbers = options.number("lr"), rate, options.number("eps"), decay
        return Update(
            adadelta_step, ("square_avg", "acc_delta"), numbers, options.flags("maximize")
        )
