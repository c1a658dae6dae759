"""Older adaptive optimizers: Adagrad, Adamax, Rprop and averaged SGD."""

from __future__ import annotations

import operator

from retape import Tensor
from retape.plugin import Scalar, elementwise, export, number, scalar
from retape.plugin.bases import (
    FusedOptimizer,
    Options,
    Params,
    Update,
    check_betas,
    check_not_negative,
    check_options,
    explained,
    moving_average,
    slope,
)


def _both(options: Options, key: str) -> list[Tensor]:
    return [options.number(key, operator.itemgetter(at)) for at in (0, 1)]


def _with_first(update: Update) -> Update:
    """The op's flag `first` tells it that the state is new, and holds only zeros."""
    first, later = (
        update._replace(flags=(*update.flags, ("first", flag))) for flag in (True, False)
    )
    return later._replace(first=first)


@elementwise(outputs=("new_weight", "new_total"))
def adagrad_step(
    weight: Scalar, total: Scalar, *rest: Scalar, maximize: bool, first: bool
) -> tuple[Scalar, ...]:
    gradient, step, lr, lr_decay, initial, eps, decay = rest
    gradient = slope(weight, gradient, decay, maximize)
    total = (initial if first else total) + gradient * gradient
    rate = lr / (1 + (step.to(lr.dtype) - 1) * lr_decay)
    return weight - rate * (gradient / (scalar.sqrt(total) + eps)), total


@export("optim")
class Adagrad(FusedOptimizer):
    """Steps divided by the root of the sum of all squared gradients so far."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        rates["initial_accumulator_value"] = initial_accumulator_value
        check_not_negative("Adagrad", **rates)
        super().__init__(params, {**rates, "maximize": maximize}, hints)

    def _update(self, options: Options) -> Update:
        rates = map(options.number, ("lr", "lr_decay", "initial_accumulator_value", "eps"))
        numbers, flags = (*rates, options.unless_zero("weight_decay")), options.flags("maximize")
        return _with_first(Update(adagrad_step, ("sum",), numbers, flags, reads_steps=True))


@elementwise(outputs=("new_weight", "new_mean", "new_peak"))
def adamax_step(
    weight: Scalar, mean: Scalar, peak: Scalar, *rest: Scalar, maximize: bool
) -> tuple[Scalar, ...]:
    gradient, step, lr, rate, beta2, eps, decay = rest
    gradient = slope(weight, gradient, decay, maximize)
    mean = moving_average(mean, gradient, rate)
    peak = scalar.maximum(beta2 * peak, abs(gradient) + eps)
    bias = -scalar.expm1(step.to(lr.dtype) * scalar.log1p(-rate))
    return weight - lr / bias * (mean / peak), mean, peak


@export("optim")
class Adamax(FusedOptimizer):
    """Adam, with a decaying maximum of the gradient's size in place of its root mean square."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        check_not_negative("Adamax", **rates)
        check_betas("Adamax", betas)
        super().__init__(params, {**rates, "betas": betas, "maximize": maximize}, hints)

    def _update(self, options: Options) -> Update:
        lr, eps = options.number("lr"), options.number("eps")
        rate = options.number("betas", lambda betas: 1 - betas[0])
        beta2 = options.number("betas", operator.itemgetter(1))
        numbers = lr, rate, beta2, eps, options.unless_zero("weight_decay")
        names, flags = ("exp_avg", "exp_inf"), options.flags("maximize")
        return Update(adamax_step, names, numbers, flags, reads_steps=True)


@elementwise(outputs=("new_weight", "new_previous", "new_size"))
def rprop_step(
    weight: Scalar, previous: Scalar, size: Scalar, *rest: Scalar, maximize: bool, first: bool
) -> tuple[Scalar, ...]:
    gradient, lr, shrink, grow, least, most = rest
    gradient = slope(weight, gradient, None, maximize)
    trend = gradient * previous
    factor = scalar.where(trend > 0, grow, scalar.where(trend < 0, shrink, 1))
    size = scalar.minimum(scalar.maximum((lr if first else size) * factor, least), most)
    gradient = scalar.where(trend < 0, 0, gradient)
    change = scalar.where(gradient > 0, size, scalar.where(gradient < 0, -size, 0))
    return weight - change, gradient, size


@export("optim")
class Rprop(FusedOptimizer):
    """Each weight has a step size, which grows while its gradient keeps its sign."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        check_not_negative("Rprop", lr=lr)
        wanted = "a number between 0 and 1, and one above 1"
        check_options("Rprop", lambda x: len(x) == 2 and 0 < x[0] < 1 < x[1], wanted, etas=etas)
        check_options("Rprop", lambda x: len(x) == 2, "two numbers", step_sizes=step_sizes)
        for size in step_sizes:
            number("Rprop", size)
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults, hints)

    def _update(self, options: Options) -> Update:
        numbers = options.number("lr"), *_both(options, "etas"), *_both(options, "step_sizes")
        names, flags = ("prev", "step_size"), options.flags("maximize")
        return _with_first(Update(rprop_step, names, numbers, flags))


@elementwise(outputs=("new_weight", "new_average", "new_rate"))
def asgd_step(
    weight: Scalar, average: Scalar, rate: Scalar, *rest: Scalar, maximize: bool, first: bool
) -> tuple[Scalar, ...]:
    gradient, step, lr, lambd, alpha, start, decay = rest
    rate, step = lr if first else rate, step.to(lr.dtype)
    weight = weight * (1 - lambd * rate) - rate * slope(weight, gradient, decay, maximize)
    average = moving_average(average, weight, 1 / scalar.maximum(step - 1 - start, 1))
    return weight, average, lr * scalar.exp(-alpha * scalar.log1p(lambd * lr * step))


@export("optim")
class ASGD(FusedOptimizer):
    """SGD at a decaying rate, which keeps the weights' average from step `t0` on, as `ax`."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        check_not_negative("ASGD", lr=lr, weight_decay=weight_decay)
        for rate in lambd, alpha, t0:
            number("ASGD", rate)
        rates = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        super().__init__(params, {**rates, "maximize": maximize}, hints)

    def _update(self, options: Options) -> Update:
        rates = map(options.number, ("lr", "lambd", "alpha", "t0"))
        numbers, flags = (*rates, options.unless_zero("weight_decay")), options.flags("maximize")
        return _with_first(Update(asgd_step, ("ax", "eta"), numbers, flags, reads_steps=True))
