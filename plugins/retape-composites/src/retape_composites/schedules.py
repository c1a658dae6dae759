"""More schedules of learning rates, and ways to join them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

from retape import Tensor
from retape.optim import Optimizer
from retape.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau
from retape.plugin import export, namespace

namespace("optim.lr_scheduler")
public = export("optim.lr_scheduler")
_PerGroup = float | Sequence[float]


def _require(schedule: object, holds: bool, wanted: str, **given: Any) -> None:
    if not holds:
        found = ", ".join(f"{name}={value!r}" for name, value in given.items())
        raise ValueError(f"{type(schedule).__name__}: got {found}; {wanted}")


def _rates(optimizer: Optimizer) -> list[Any]:
    return [x.clone() if isinstance(x := g["lr"], Tensor) else x for g in optimizer.param_groups]


def _per_group(schedule: object, optimizer: Optimizer, **option: Any) -> list[Any]:
    (value,), count = option.values(), len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    _require(schedule, len(values) == count, f"give one value, or {count}", **option)
    return values


def _between(start: float, end: float, part: float, strategy: str = "linear") -> float:
    return start + (end - start) * (
        part if strategy == "linear" else (1 - math.cos(math.pi * part)) / 2
    )


class _Scaling(LRScheduler):
    """The initial rates times `_factor`. It scales the current ones, so that schedules chain."""

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1
        resumes = self._is_initial and self.last_epoch > 0
        ratio = 1 if resumes or not before else self._factor(self.last_epoch) / before
        return [rate * ratio for rate in _rates(self.optimizer)]

    def _get_closed_form_lr(self) -> list[Any]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


@public
class ConstantLR(_Scaling):
    """Scales the rates by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _require(self, 0 < factor <= 1, "it must be above 0 and at most 1", factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


@public
class LinearLR(_Scaling):
    """Scales the rates by a factor that moves steadily for `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        fit, wanted = 0 < start_factor <= 1 and 0 <= end_factor <= 1, "both lie from 0 to 1"
        _require(
            self,
            fit,
            f"{wanted}, the first above 0",
            start_factor=start_factor,
            end_factor=end_factor,
        )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        part = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return _between(self.start_factor, self.end_factor, part)


@public
class PolynomialLR(_Scaling):
    """Lowers the rates to zero in `total_iters` epochs, as a power of the part that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(max(1 - epoch / self.total_iters, 0), self.power) if self.total_iters else 1


@public
class MultiplicativeLR(LambdaLR):
    """Multiplies each rate by a function of the epoch."""

    def get_lr(self) -> list[Any]:
        pairs = zip(_rates(self.optimizer), self.lr_lambdas)
        return [rate if self._is_initial else rate * f(self.last_epoch) for rate, f in pairs]


@public
class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine of `T_0` epochs, again and again, each `T_mult` times as long as the last."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        fit = all(isinstance(x, int) and x > 0 for x in (T_0, T_mult))
        _require(self, fit, "both must be positive integers", T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_between(x, self.eta_min, self.T_cur / self.T_i, "cos") for x in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on to the next epoch, or jump to `epoch`, which may be fractional."""
        _require(self, epoch is None or epoch >= 0, "it must not be negative", epoch=epoch)
        self.T_cur, self.T_i = (self.T_cur + 1, self.T_i) if epoch is None else (epoch, self.T_0)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(None if epoch is None else math.floor(epoch))


class _WithMomentum(LRScheduler):
    """Also moves each group's momentum, or the first of its betas, against the rate."""

    def _cycle_momentum(self, optimizer: Optimizer, cycles: bool, fresh: bool, **ends: Any) -> None:
        self.cycle_momentum, self.use_beta1 = cycles, "betas" in optimizer.defaults
        has_any = self.use_beta1 or "momentum" in optimizer.defaults
        _require(
            self, has_any or not cycles, "this optimizer has no momentum", cycle_momentum=cycles
        )
        for name, value in ends.items() if cycles and fresh else ():
            for group, own in zip(
                optimizer.param_groups, _per_group(self, optimizer, **{name: value})
            ):
                group[name] = own

    def _set_momentum(self, start: str, end: str, part: float, strategy: str = "linear") -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = _between(group[start], group[end], part, strategy)
            group.update(
                {"betas": (momentum, *group["betas"][1:])}
                if self.use_beta1
                else {"momentum": momentum}
            )


@public
class CyclicLR(_WithMomentum):
    """Moves the rates up to `max_lr` and down to `base_lr`, again and again (Smith, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: _PerGroup,
        max_lr: _PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.8,
        max_momentum: _PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes = "triangular", "triangular2", "exp_range"
        _require(self, mode in modes or scale_fn is not None, f"use one of {modes}", mode=mode)
        bases, self.max_lrs = (
            _per_group(self, optimizer, **x) for x in ({"base_lr": base_lr}, {"max_lr": max_lr})
        )
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self.scale_mode = (
            scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        )
        self._scale_fn_custom = scale_fn
        ends = {"base_momentum": base_momentum, "max_momentum": max_momentum}
        self._cycle_momentum(optimizer, cycle_momentum, True, **ends)
        for group, base in zip(optimizer.param_groups, bases) if last_epoch == -1 else ():
            group["initial_lr"] = base
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        """The height of the cycle `x`, or at the iteration `x`."""
        if self._scale_fn_custom:
            return self._scale_fn_custom(x)
        return {"triangular2": math.pow(0.5, x - 1), "exp_range": math.pow(self.gamma, x)}.get(
            self.mode, 1
        )

    def get_lr(self) -> list[Any]:
        earlier, part = divmod(self.last_epoch / self.total_size, 1)
        height = (
            part / self.step_ratio
            if part <= self.step_ratio
            else (1 - part) / (1 - self.step_ratio)
        )
        height *= self.scale_fn(earlier + 1 if self.scale_mode == "cycle" else self.last_epoch)
        self._set_momentum("max_momentum", "base_momentum", height)
        return [_between(base, top, height) for base, top in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        """Without `scale_fn`, which is code."""
        return {name: x for name, x in super().state_dict().items() if name != "_scale_fn_custom"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


@public
class OneCycleLR(_WithMomentum):
    """Raises the rates to `max_lr`, then lowers them to nearly 0 (Smith and Topin, 2019)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: _PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.85,
        max_momentum: _PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        _require(self, total > 0, "give it, or epochs and steps_per_epoch", total_steps=total_steps)
        _require(self, 0 <= pct_start <= 1, "it must lie from 0 to 1", pct_start=pct_start)
        fits = anneal_strategy in ("cos", "linear")
        _require(self, fits, "use 'cos' or 'linear'", anneal_strategy=anneal_strategy)
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        # Where the phases meet: a step, and the keys of a group's rate and momentum there.
        self._corners = [
            (0, "initial_lr", "max_momentum"),
            (pct_start * total - 1, "max_lr", "base_momentum"),
            *[(2 * pct_start * total - 2, "initial_lr", "max_momentum")] * three_phase,
            (total - 1, "min_lr", "max_momentum"),
        ]
        tops, fresh = _per_group(self, optimizer, max_lr=max_lr), last_epoch == -1
        ends = {"max_momentum": max_momentum, "base_momentum": base_momentum}
        self._cycle_momentum(optimizer, cycle_momentum, fresh, **ends)
        for group, top in zip(optimizer.param_groups, tops) if fresh else ():
            first = top / div_factor
            group.update(initial_lr=first, max_lr=top, min_lr=first / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, strategy, corners = self.last_epoch, self._anneal_func_type, self._corners
        _require(
            self, step <= self.total_steps, f"step {step} is past it", total_steps=self.total_steps
        )
        at = next((at for at in range(1, len(corners)) if step <= corners[at][0]), len(corners) - 1)
        (start, rate, momentum), (end, next_rate, next_momentum) = corners[at - 1 : at + 1]
        part = (step - start) / (end - start) if end != start else 1
        self._set_momentum(momentum, next_momentum, part, strategy)
        return [
            _between(g[rate], g[next_rate], part, strategy) for g in self.optimizer.param_groups
        ]


class _Joined(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        _require(self, bool(self._schedulers), "give at least one", schedulers=schedulers)
        self.optimizer = optimizer or self._schedulers[0].optimizer
        for x in self._schedulers:
            fits = x.optimizer is self.optimizer and not isinstance(x, ReduceLROnPlateau)
            wanted = "each must belong to the one optimizer, and step without a metric"
            _require(self, fits, wanted, scheduler=type(x).__name__)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


@public
class ChainedScheduler(_Joined):
    """Steps several schedules, one after another."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._last_lr = _rates(self.optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = _rates(self.optimizer)


@public
class SequentialLR(_Joined):
    """Follows one schedule at a time, and starts the next at each of the epochs `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        fits = len(milestones) == len(schedulers) - 1
        _require(self, fits, f"give {len(schedulers) - 1}", milestones=milestones)
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        for group in optimizer.param_groups:  # each schedule has taken a first step of its own
            if isinstance(group["lr"], Tensor):
                group["lr"].detach().copy_(group["initial_lr"])
            else:
                group["lr"] = group["initial_lr"]
        _rewind(self)
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[at := bisect.bisect_right(self._milestones, self.last_epoch)]
        if (
            at
            and self._milestones[at - 1] == self.last_epoch
            and not isinstance(scheduler, _Joined)
        ):
            scheduler.step(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()


def _rewind(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Joined):
        for inner in scheduler._schedulers:
            _rewind(inner)
    else:
        scheduler.last_epoch -= 1
