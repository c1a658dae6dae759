"""Schedules that set each group's learning rate when `step` is called."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

from retape._core.tensor import Tensor
from retape.optim._optimizer import Optimizer, check_optimizer, check_options

if TYPE_CHECKING:
    from retape._exported.optim_lr_scheduler import *

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "MultiStepLR",
    "ReduceLROnPlateau",
    "StepLR",
]

_Rate = Any  # a float, or a tensor if the optimizer was given one


def _copied(rate: _Rate) -> _Rate:
    return rate.detach().clone() if isinstance(rate, Tensor) else rate


def _rates(optimizer: Optimizer, key: str = "lr") -> list[_Rate]:
    """Each group's rate as it is now, which later steps leave alone."""
    return [_copied(group[key]) for group in optimizer.param_groups]


def _scaled(optimizer: Optimizer, factor: float) -> list[_Rate]:
    return [group["lr"] * factor for group in optimizer.param_groups]


def _set_rate(group: dict[str, Any], rate: _Rate) -> None:
    """A tensor is written in place, so that whoever holds it sees the new rate."""
    if not isinstance(held := group["lr"], Tensor):
        group["lr"] = _copied(rate)
    elif isinstance(rate, Tensor):
        held.detach().copy_(rate.detach().reshape(()))
    else:
        held.detach().fill_(rate)


class LRScheduler:
    """A schedule of rates.

    Subclasses define `get_lr`, from `last_epoch` and either `base_lrs` or the current rates.
    """

    _is_initial = False  # whether this is the step that `__init__` takes
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        check_optimizer(name, optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", _copied(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"{name}: to resume, first load the optimizer's 'initial_lr'")
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs = _rates(optimizer, "initial_lr")
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[_Rate]:
        """Each group's rate for the epoch `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method; define one")

    def _get_closed_form_lr(self) -> list[_Rate]:
        """`get_lr` without regard to the current rates, for a jump to another epoch."""
        return self.get_lr()

    def get_last_lr(self) -> list[_Rate]:
        """The rates that the latest `step` set."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Move on to the next epoch, or jump to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._step_count += 1
        self._get_lr_called_within_step = True
        try:
            rates = list(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False
        if len(rates) != len(groups := self.optimizer.param_groups):
            raise ValueError(
                f"{type(self).__name__}: got {len(rates)} rates for {len(groups)} parameter "
                "groups; add every group before making the schedule"
            )
        for group, rate in zip(groups, rates):
            _set_rate(group, rate)
        self._last_lr = _rates(self.optimizer)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take what `state_dict` gave. The current rates are in the optimizer's own state."""
        vars(self).update(state_dict)


_LRScheduler = LRScheduler  # the name that older programs subclass


class StepLR(LRScheduler):
    """Multiplies the rates by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[_Rate]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return _scaled(self.optimizer, self.gamma if due else 1)

    def _get_closed_form_lr(self) -> list[_Rate]:
        return [base * self.gamma ** (self.last_epoch // self.step_size) for base in self.base_lrs]


class MultiStepLR(LRScheduler):
    """Multiplies the rates by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[_Rate]:
        return _scaled(self.optimizer, self.gamma ** self.milestones[self.last_epoch])

    def _get_closed_form_lr(self) -> list[_Rate]:
        passed = sum(epoch <= self.last_epoch for epoch in self.milestones.elements())
        return [base * self.gamma**passed for base in self.base_lrs]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.milestones = Counter(self.milestones)  # a checkpoint may have a list

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, milestones=Counter(state["milestones"]))  # so may a pickle


class ExponentialLR(LRScheduler):
    """Multiplies the rates by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[_Rate]:
        return _scaled(self.optimizer, 1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[_Rate]:
        return [base * self.gamma**self.last_epoch for base in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        """The cosine, from 1 at the start to 0 at `T_max`."""
        if epoch and not self.T_max:
            raise ZeroDivisionError(
                f"{type(self).__name__}: T_max is 0, so there is no epoch {epoch}; set T_max to "
                "the number of calls of step"
            )
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2 if epoch else 1

    def get_lr(self) -> list[_Rate]:
        """From the current rates, so that other schedules can be chained with this one."""
        rates, least = _rates(self.optimizer), self.eta_min
        if self._is_initial:
            return rates
        if self._step_count == 1 and self.last_epoch > 0:
            return self._get_closed_form_lr()
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if (self.last_epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # `before` is 0
            return [lr + (base - least) * now for lr, base in zip(rates, self.base_lrs)]
        return [least + (lr - least) * (now / before) for lr in rates]

    def _get_closed_form_lr(self) -> list[_Rate]:
        height = self._height(self.last_epoch)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """Sets each rate to its initial value times a function of the epoch."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        groups = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * groups if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != groups:
            raise ValueError(f"LambdaLR: expected {groups} functions, got {len(self.lr_lambdas)}")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[_Rate]:
        return [base * f(self.last_epoch) for base, f in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """In place of each callable, its attributes if it is an object, and otherwise None."""
        return super().state_dict() | {"lr_lambdas": list(map(_attributes, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ())):
            if attributes:
                vars(function).update(attributes)


def _attributes(function: object) -> dict[str, Any] | None:
    """A callable object's state. Functions are code, which a checkpoint cannot hold."""
    if inspect.isroutine(function) or not hasattr(function, "__dict__"):
        return None
    return {name: x for name, x in vars(function).items() if not inspect.isroutine(x)}


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` when a metric has stalled for over `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Sequence[float] | float = 0,
        eps: float = 1e-8,
    ) -> None:
        name = type(self).__name__
        check_optimizer(name, optimizer)
        check_options(name, lambda x: x < 1, "below 1", factor=factor)
        check_options(name, lambda x: x in ("min", "max"), "'min' or 'max'", mode=mode)
        check_options(
            name, lambda x: x in ("rel", "abs"), "'rel' or 'abs'", threshold_mode=threshold_mode
        )
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = cooldown, eps
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.min_lrs = list(min_lr) if isinstance(min_lr, Sequence) else []
        self._match_groups()
        self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch, self._last_lr = 0, _rates(optimizer)
        self._reset()

    def _reset(self) -> None:
        self.best, self.num_bad_epochs, self.cooldown_counter = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _match_groups(self) -> None:
        groups = len(self.optimizer.param_groups)
        if len(self.min_lrs) == groups:
            return
        if self.default_min_lr is None:
            raise ValueError(
                f"{type(self).__name__}: expected {groups} min_lrs, one for each parameter group, "
                f"got {len(self.min_lrs)}"
            )
        self.min_lrs = [self.default_min_lr] * groups

    def _is_better(self, metric: float, best: float) -> bool:
        margin = self.threshold if self.mode == "max" else -self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return metric > bar if self.mode == "max" else metric < bar

    def _reduce_lr(self, epoch: int) -> None:
        self._match_groups()
        groups = self.optimizer.param_groups
        rates = [float(group["lr"]) for group in groups]  # all first, as groups may share a tensor
        for group, rate, least in zip(groups, rates, self.min_lrs):
            if rate - (lowered := max(rate * self.factor, least)) > self.eps:
                _set_rate(group, lowered)

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Move on to the next epoch, given the metric of the one that has ended."""
        metric = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = _rates(self.optimizer)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.mode_worse = math.inf if self.mode == "min" else -math.inf
