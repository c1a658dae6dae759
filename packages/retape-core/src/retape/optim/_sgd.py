"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Callable

from retape._api.arguments import number
from retape._api.diagnosis import explained
from retape._api.functions.creation import zeros_like
from retape._codegen.scalar import Scalar
from retape._core.fusable import elementwise
from retape._core.tensor import Tensor
from retape._core.writes import in_place
from retape.optim._fused import FusedOptimizer, Options, slope
from retape.optim._optimizer import Params, check_not_negative


@elementwise()
def sgd_step(
    weight: Scalar, gradient: Scalar, lr: Scalar, decay: Scalar | None, *, maximize: bool
) -> Scalar:
    return weight - lr * slope(weight, gradient, decay, maximize)


@elementwise(outputs=("new_weight", "new_velocity"))
def momentum_step(
    weight: Scalar,
    velocity: Scalar | None,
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
    velocity = gradient if velocity is None else momentum * velocity + undamped * gradient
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

    def _updater(self, options: Options) -> Callable[[Tensor, Tensor], None]:
        rates = options.number("lr"), options.unless_zero("weight_decay")
        maximize = options.is_set("maximize")
        if not options.is_set("momentum"):
            return lambda x, grad: in_place(sgd_step, x, x, grad, *rates, maximize=maximize)
        factors = (*rates, options.number("momentum"), options.number("dampening", lambda d: 1 - d))
        flags = {"maximize": maximize, "nesterov": options.is_set("nesterov")}
        # The first gradient is not damped; without damping, a velocity of zero does the same.
        initial = {} if options.is_set("dampening") else {"momentum_buffer": zeros_like}

        def update(x: Tensor, grad: Tensor) -> None:
            state = self._state_of(x, **initial)
            if (velocity := state.get("momentum_buffer")) is None:
                state["momentum_buffer"] = zeros_like(x)
            targets = x, state["momentum_buffer"]
            in_place(momentum_step, targets, x, velocity, grad, *factors, **flags)

        return update
