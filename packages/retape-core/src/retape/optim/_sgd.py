"""Stochastic gradient descent."""

from __future__ import annotations

from retape._api.arguments import number
from retape._api.diagnosis import explained
from retape._codegen.scalar import Scalar
from retape._core.fusable import elementwise
from retape._core.tensor import Tensor
from retape.optim._fused import FusedOptimizer, Options, Update, slope
from retape.optim._optimizer import Params, check_not_negative


@elementwise()
def sgd_step(
    weight: Scalar, gradient: Scalar, lr: Scalar, decay: Scalar | None, *, maximize: bool
) -> Scalar:
    return weight - lr * slope(weight, gradient, decay, maximize)


@elementwise(outputs=("new_weight", "new_velocity"))
def momentum_step(
    weight: Scalar,
    velocity: Scalar,
    gradient: Scalar,
    lr: Scalar,
    decay: Scalar | None,
    momentum: Scalar,
    undamped: Scalar,
    *,
    maximize: bool,
    nesterov: bool,
) -> tuple[Scalar, Scalar]:
    gradient = slope(weight, gradient, decay, maximize)
    velocity = momentum * velocity + undamped * gradient
    return weight - lr * (gradient + momentum * velocity if nesterov else velocity), velocity


class SGD(FusedOptimizer):
    """Gradient descent, with optional momentum and weight decay."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        check_not_negative("SGD", **rates)
        if not isinstance(dampening, Tensor):
            number("SGD", dampening)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening")
        flags = {"nesterov": nesterov, "maximize": maximize}
        super().__init__(params, {**rates, "dampening": dampening, **flags}, hints)

    def _update(self, options: Options) -> Update:
        rates = options.number("lr"), options.unless_zero("weight_decay")
        if not options.is_set("momentum"):
            return Update(sgd_step, (), rates, options.flags("maximize"), counts_steps=False)
        factors = *rates, options.number("momentum"), options.number("dampening", lambda d: 1 - d)
        flags = options.flags("maximize", "nesterov")
        update = Update(momentum_step, ("momentum_buffer",), factors, flags, counts_steps=False)
        if not options.is_set("dampening"):
            return update
        whole = options.number("dampening", lambda _: 1)  # the first gradient is not damped
        return update._replace(first=update._replace(numbers=(*factors[:-1], whole)))
