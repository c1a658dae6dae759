"""Graph mode as a class."""

from __future__ import annotations

import functools
from typing import Any

from retape._trace.compiled import Compiled
from retape.optim._optimizer import Optimizer, check_optimizer
from retape.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


class Graph:
    """Subclasses assign modules and define `build`. A call runs `build` as one compiled graph."""

    def __init__(self) -> None:
        self._optimizers: list[Optimizer] = []
        self._schedules: list[LRScheduler] = []
        self._compiled = Compiled(functools.partial(Graph._step, self), type(self).__name__)

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. With an optimizer, it calls `backward`."""
        raise NotImplementedError(f"{type(self).__name__} has no build method; define one")

    def add_optimizer(self, optimizer: Optimizer, lr_sch: LRScheduler | None = None) -> None:
        """Have each call clear the gradients, run `build`, step `optimizer`, and step `lr_sch`."""
        self._check_initialised()
        check_optimizer("add_optimizer", optimizer)
        if isinstance(lr_sch, ReduceLROnPlateau):
            raise TypeError("add_optimizer: ReduceLROnPlateau needs a metric; step it yourself")
        self._optimizers.append(optimizer)
        self._schedules += [] if lr_sch is None else [lr_sch]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._check_initialised()
        result = self._compiled(*args, **kwargs)
        for schedule in self._schedules:
            schedule.step()
        return result

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        result = self.build(*args, **kwargs)
        for optimizer in self._optimizers:
            optimizer.step()
        return result

    def _check_initialised(self) -> None:
        if "_compiled" not in vars(self):
            raise AttributeError(f"{type(self).__name__}: call super().__init__() in its __init__")
