"""Averages of a model's weights over its training (Izmailov et al., 2018)."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import retape
from retape import Tensor, nn
from retape.optim import Optimizer
from retape.optim.lr_scheduler import LRScheduler
from retape.plugin import export, namespace
from retape.plugin.bases import BatchNorm

namespace("optim.swa_utils", __doc__)
public = export("optim.swa_utils")


def _blend(rate: Any, average: Tensor, new: Tensor, count: Any) -> Any:
    """With no `rate`, the plain mean."""
    if average.is_floating_point() or average.is_complex():
        return average + (new - average) * (1 / (count + 1).double() if rate is None else rate)
    return (
        average + (new - average) // (count + 1)
        if rate is None
        else average + (new - average) * rate
    )


def _blend_all(rate: Any, averages: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
    for average, new in zip(averages, news, strict=True):
        average.detach().copy_(_blend(rate, average.detach(), new.detach(), count))


def _rate(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise ValueError(f"a moving average's decay must be from 0 to 1, not {decay}")
    return 1 - decay


@public
def get_swa_avg_fn() -> Callable[..., Tensor]:
    """An `avg_fn` for the plain mean."""
    return functools.partial(_blend, None)


@public
def get_swa_multi_avg_fn() -> Callable[..., None]:
    """A `multi_avg_fn` for the plain mean."""
    return functools.partial(_blend_all, None)


@public
def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """An `avg_fn` for an exponential moving average."""
    return functools.partial(_blend, _rate(decay))


@public
def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """A `multi_avg_fn` for an exponential moving average."""
    return functools.partial(_blend_all, _rate(decay))


@public
class AveragedModel(nn.Module):
    """A copy of `model` with averaged parameters. Its buffers are averaged too, or else copied."""

    def __init__(
        self,
        model: nn.Module,
        device: Any = None,
        avg_fn: Callable[..., Tensor] | None = None,
        multi_avg_fn: Callable[..., None] | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: got both avg_fn and multi_avg_fn; pass one")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", retape.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: nn.Module) -> None:
        """Add the model's present weights to the average."""
        ours, theirs = (
            [x.detach() for x in (*m.parameters(), *m.buffers())] for m in (self.module, model)
        )
        theirs, count = [y.to(x.device) for x, y in zip(ours, theirs, strict=True)], self.n_averaged
        averaged = len(ours if self.use_buffers else [*model.parameters()]) * bool(count)
        if averaged and self.multi_avg_fn:
            self.multi_avg_fn(ours[:averaged], theirs[:averaged], count)
        for at, (average, new) in enumerate(zip(ours, theirs)):
            if at >= averaged:
                average.copy_(new)
            elif not self.multi_avg_fn:
                average.copy_((self.avg_fn or get_swa_avg_fn())(average, new, count.to(new.device)))
        count.add_(1)


@public
def update_bn(loader: Iterable[Any], model: nn.Module, device: Any = None) -> None:
    """Take the running statistics of each batch norm afresh, as plain means over `loader`."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, BatchNorm)}
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        with retape.no_grad():
            for batch in loader if momenta else ():
                x = batch[0] if isinstance(batch, list | tuple) else batch
                model(x if device is None else x.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


@public
class SWALR(LRScheduler):
    """Moves each rate to `swa_lr` in `anneal_epochs` epochs, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        groups = optimizer.param_groups
        rates = swa_lr if isinstance(swa_lr, Sequence) else [swa_lr] * len(groups)
        if (
            len(rates) != len(groups)
            or anneal_epochs < 0
            or anneal_strategy not in ("cos", "linear")
        ):
            raise ValueError(
                f"SWALR: got {swa_lr}, {anneal_epochs} and {anneal_strategy!r}; give one rate or "
                f"{len(groups)}, a count of epochs, and 'cos' or 'linear'"
            )
        for group, rate in zip(groups, rates):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The part of the way."""
        part = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - part if self._anneal_strategy == "linear" else (1 + math.cos(math.pi * part)) / 2

    def get_lr(self) -> list[Any]:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        kept = now / before if before else 0
        return [x["swa_lr"] + (x["lr"] - x["swa_lr"]) * kept for x in self.optimizer.param_groups]
