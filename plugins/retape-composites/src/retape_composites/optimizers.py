"""Optimizers whose update is several ops: NAdam, RAdam, Adafactor and Muon."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import retape
from retape import Tensor
from retape.plugin import export, integer, number
from retape.plugin.bases import (
    FusedOptimizer,
    Options,
    Params,
    at_once,
    check_betas,
    check_not_negative,
    check_options,
    counter,
    explained,
)

_State = dict[str, Any]


class _Composed(FusedOptimizer):
    """Subclasses define `_settings`, `_new_state` and `_move`."""

    def _settings(self, options: Options) -> dict[str, Any]:
        raise NotImplementedError

    def _new_state(self, x: Tensor) -> _State:
        raise NotImplementedError

    def _move(self, x: Tensor, grad: Tensor, kept: _State, given: Any) -> None:
        raise NotImplementedError

    def _update(self, options: Options) -> Any:
        common = {"lr": options.number("lr"), "decay": options.unless_zero("weight_decay")}
        return SimpleNamespace(**common, **self._settings(options))

    def _apply(self, update: Any, parameters: Sequence[Tensor]) -> None:
        for x in parameters:
            if not (kept := self.state[x]):
                with at_once():
                    kept.update(self._new_state(x))
            self._move(x, x.grad, kept, update)  # type: ignore[arg-type]


class _WithMoments(_Composed):
    """Adam's averages of the gradient and of its square, and then a `_direction` of its own."""

    def _direction(
        self, mean: Tensor, square: Tensor, grad: Tensor, step: Tensor, kept: _State, given: Any
    ) -> Tensor:
        raise NotImplementedError

    def _settings(self, options: Options) -> dict[str, Any]:
        rates = [options.number("betas", functools.partial(_rate, at)) for at in (0, 1)]
        flags = dict(options.flags("maximize", "decoupled_weight_decay"))
        return {"rates": rates, "eps": options.number("eps"), **flags}

    def _new_state(self, x: Tensor) -> _State:
        return {
            "step": counter(x),
            "exp_avg": retape.zeros_like(x),
            "exp_avg_sq": retape.zeros_like(x),
        }

    def _move(self, x: Tensor, grad: Tensor, kept: _State, given: Any) -> None:
        x, grad, mean, square = map(_in_parts, (x, grad, kept["exp_avg"], kept["exp_avg_sq"]))
        grad = -grad if given.maximize else grad
        if given.decay is not None and given.decoupled_weight_decay:
            x.mul_(1 - given.lr * given.decay)
        elif given.decay is not None:
            grad = grad + given.decay * x
        first, second = given.rates
        mean.copy_((1 - first) * mean + first * grad)
        square.copy_((1 - second) * square + second * grad * grad)
        step = kept["step"].add_(1).to(x.device, retape.float64)
        x.sub_(given.lr * self._direction(mean, square, grad, step, kept, given))


def _rate(index: int, betas: Sequence[float]) -> float:
    return 1 - float(betas[index])


def _in_parts(x: Tensor) -> Tensor:
    return retape.view_as_real(x) if x.is_complex() else x


def _bias(rate: Tensor, step: Tensor) -> Tensor:
    """`1 - beta ** step`, from `1 - beta`."""
    return -(step * (-rate.double()).log1p()).expm1()


@export("optim")
class NAdam(_WithMoments):
    """Adam with Nesterov's momentum (Dozat, 2016)."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {
            "lr": lr,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
        }
        check_not_negative("NAdam", **rates)
        check_betas("NAdam", betas)
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**rates, "betas": betas, **flags}, hints)

    def _settings(self, options: Options) -> dict[str, Any]:
        return super()._settings(options) | {"warming": options.number("momentum_decay")}

    def _new_state(self, x: Tensor) -> _State:
        return super()._new_state(x) | {"mu_product": x.new_ones((), dtype=x.dtype.to_real())}

    def _direction(
        self, mean: Tensor, square: Tensor, grad: Tensor, step: Tensor, kept: _State, given: Any
    ) -> Tensor:
        now, later = (
            (1 - given.rates[0]) * (1 - 0.96 ** (t * given.warming) / 2) for t in (step, step + 1)
        )
        product = kept["mu_product"].mul_(now)
        shares = (
            x.to(mean.dtype)
            for x in ((1 - now) / (1 - product.double()), later / (1 - product * later))
        )
        spread = (square / _bias(given.rates[1], step).to(mean.dtype)).sqrt() + given.eps
        direction: Tensor = (next(shares) * grad + next(shares) * mean) / spread
        return direction


@export("optim")
class RAdam(_WithMoments):
    """Adam that takes plain momentum steps until its variance can be trusted (Liu et al., 2020)."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        rates = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        check_not_negative("RAdam", **rates)
        check_betas("RAdam", betas)
        flags = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**rates, "betas": betas, **flags}, hints)

    def _direction(
        self, mean: Tensor, square: Tensor, grad: Tensor, step: Tensor, kept: _State, given: Any
    ) -> Tensor:
        bias1, bias2 = (_bias(rate, step) for rate in given.rates)
        limit = 2 / given.rates[1].double() - 1
        length = limit - 2 * step * (1 - bias2) / bias2  # of the moving average
        gain = (
            (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length) * bias2
        ).sqrt()
        adaptive = gain.to(mean.dtype) / (square.sqrt() + given.eps)
        return mean / bias1.to(mean.dtype) * retape.where(length > 5, adaptive, 1)


@export("optim")
class Adafactor(_Composed):
    """Keeps a matrix's mean squares by row and by column alone (Shazeer and Stern, 2018)."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        **hints: bool | None,
    ) -> None:
        check_options("Adafactor", lambda x: len(x) == 2, "a pair", eps=eps)
        check_not_negative(
            "Adafactor", lr=lr, weight_decay=weight_decay, eps=min(eps[0] or 0, eps[1])
        )
        check_options("Adafactor", lambda x: x <= 0, "at most 0", beta2_decay=beta2_decay)
        check_options("Adafactor", lambda x: x >= 1, "at least 1", d=d)
        rates = {"lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d}
        super().__init__(
            params, {**rates, "weight_decay": weight_decay, "maximize": maximize}, hints
        )

    def _settings(self, options: Options) -> dict[str, Any]:
        usual = retape.finfo(options.dtype).eps
        return {
            "least": options.number("eps", lambda eps: usual if eps[0] is None else eps[0]),
            "least_scale": options.number("eps", operator.itemgetter(1)),
            **{name: options.number(name) for name in ("beta2_decay", "d")},
            **dict(options.flags("maximize")),
        }

    def _new_state(self, x: Tensor) -> _State:
        _check_real("Adafactor", x)
        if x.ndim < 2:
            return {"step": counter(x), "variance": retape.zeros_like(x)}
        *batch, rows, columns = x.shape
        shapes = {"row_var": (*batch, rows, 1), "col_var": (*batch, 1, columns)}
        return {"step": counter(x)} | {name: x.new_zeros(size) for name, size in shapes.items()}

    def _move(self, x: Tensor, grad: Tensor, kept: _State, given: Any) -> None:
        step, squares = kept["step"].add_(1).to(x.device, x.dtype), grad * grad
        rate, size = step**given.beta2_decay, _rms(x).maximum(given.least_scale)
        if given.decay is not None:
            x.mul_(1 - given.lr * given.decay)
        if x.ndim < 2:
            variance = kept["variance"].lerp_(squares, rate)
        else:
            rows = kept["row_var"].lerp_(squares.mean(-1, keepdim=True), rate)
            columns = kept["col_var"].lerp_(squares.mean(-2, keepdim=True), rate)
            variance = rows * columns / rows.mean(-2, keepdim=True).maximum(given.least)
        direction = grad * variance.maximum(given.least**2).rsqrt()
        length = size * given.lr.minimum(step.rsqrt()) / (_rms(direction) / given.d).clamp(min=1)
        x.sub_((-length if given.maximize else length) * direction)


def _rms(x: Tensor) -> Tensor:
    return retape.linalg.vector_norm(x) / math.sqrt(x.numel() or 1)


def _check_real(name: str, x: Tensor) -> None:
    if x.is_complex():
        raise RuntimeError(f"{name}: {x.dtype.name} parameters are not supported; use Adam")


@export("optim")
class Muon(_Composed):
    """Matrices' momentum, made nearly orthogonal by Newton-Schulz steps (Jordan et al., 2024)."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        rates = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "eps": eps}
        check_not_negative("Muon", **rates)
        rules = None, "original", "match_rms_adamw"
        check_options("Muon", rules.__contains__, f"one of {rules}", adjust_lr_fn=adjust_lr_fn)
        check_options(
            "Muon", lambda x: len(x) == 3, "three numbers", ns_coefficients=ns_coefficients
        )
        check_options("Muon", range(100).__contains__, "from 0 to 99", ns_steps=ns_steps)
        factors = tuple(number("Muon", x) for x in ns_coefficients)
        method = {
            "ns_coefficients": factors,
            "ns_steps": integer("Muon", ns_steps),
            "nesterov": nesterov,
        }
        super().__init__(params, {**rates, **method, "adjust_lr_fn": adjust_lr_fn}, {})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if odd := [list(x.shape) for x in self.param_groups[-1]["params"] if x.ndim != 2]:
            del self.param_groups[-1]
            raise ValueError(
                f"Muon: a parameter has shape {odd[0]}; give all but matrices to AdamW"
            )

    def _settings(self, options: Options) -> dict[str, Any]:
        return {
            "factors": [
                options.number("ns_coefficients", operator.itemgetter(at)) for at in range(3)
            ],
            **{name: options.number(name) for name in ("momentum", "eps")},
            **{name: options.choice(name) for name in ("nesterov", "ns_steps", "adjust_lr_fn")},
        }

    def _new_state(self, x: Tensor) -> _State:
        _check_real("Muon", x)
        return {"momentum_buffer": retape.zeros_like(x)}

    def _move(self, x: Tensor, grad: Tensor, kept: _State, given: Any) -> None:
        average = kept["momentum_buffer"].lerp_(grad, 1 - given.momentum)
        direction, (rows, columns) = (
            grad.lerp(average, given.momentum) if given.nesterov else average,
            x.shape,
        )
        wide, (a, b, c) = direction.T if rows > columns else direction, given.factors
        wide = wide / retape.linalg.vector_norm(wide).maximum(given.eps)
        for _ in range(given.ns_steps):
            gram = wide @ wide.T
            wide = a * wide + (b * gram + c * (gram @ gram)) @ wide
        as_adamw = given.adjust_lr_fn == "match_rms_adamw"
        scale = (
            0.2 * math.sqrt(max(rows, columns)) if as_adamw else math.sqrt(max(1, rows / columns))
        )
        if given.decay is not None:
            x.mul_(1 - given.lr * given.decay)
        x.sub_(given.lr * scale * (wide.T if rows > columns else wide))
