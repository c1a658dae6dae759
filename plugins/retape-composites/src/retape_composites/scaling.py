"""Scaling a loss, so that its gradients do not underflow in float16."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

import retape
from retape import Tensor
from retape.optim import Optimizer
from retape.plugin import export, integer, namespace, number, warn

namespace("amp")
namespace("cuda.amp")


@dataclasses.dataclass
class _Progress:
    """Of one optimizer since the last `update`. Each check tells if a gradient is finite."""

    checks: list[Tensor] | None = None
    is_finite: bool | None = None  # known once it has stepped

    def verdict(self) -> bool:
        if self.is_finite is not None:
            return self.is_finite
        by_device = defaultdict(list)
        for check in self.checks or ():
            by_device[check.device].append(check)
        return all(retape.stack(checks).all() for checks in by_device.values())


@export("amp", "retape")
class GradScaler:
    """Multiplies a loss by a scale, and skips any step whose gradients then overflow.

    After such a step the scale shrinks, and after `growth_interval` good ones in a row it grows.
    """

    _enabled = False  # a stored scaler that is off may have no state at all

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not retape.cuda.is_available():
            enabled = False
            warn("GradScaler: CUDA is not available, so this is switched off")
        self._enabled, self._value = bool(enabled), float(number("GradScaler", init_scale))
        self._growth_factor = number("GradScaler", growth_factor)
        self._backoff_factor = number("GradScaler", backoff_factor)
        self._growth_interval, self._growth_tracker = integer("GradScaler", growth_interval), 0
        if enabled and not self._backoff_factor < 1 < self._growth_factor:
            raise ValueError(
                f"GradScaler: got growth_factor={growth_factor} and backoff_factor="
                f"{backoff_factor}; the first must be above 1, and the second below"
            )
        self._scales: dict[retape.device, Tensor] = {}  # in memory, so that replays see changes
        self._progress: dict[int, _Progress] = defaultdict(_Progress)

    def _scale_on(self, place: retape.device) -> Tensor:
        if place not in self._scales:
            self._scales[place] = retape.tensor(self._value, dtype=retape.float32, device=place)
        return self._scales[place]

    def _rescale(self, value: float) -> None:
        if value != self._value:
            self._value = value
            for scale in self._scales.values():
                scale.fill_(value)

    def scale(self, outputs: Any) -> Any:
        """A tensor, or those in a list or tuple, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        if not isinstance(outputs, Tensor):
            raise ValueError(f"GradScaler.scale: got a {type(outputs).__name__}; pass tensors")
        return outputs * self._scale_on(outputs.device)

    @retape.no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, as clipping them needs."""
        if not self._enabled:
            return
        if (progress := self._progress[id(optimizer)]).checks is not None:
            raise RuntimeError(
                "GradScaler.unscale_: these gradients are unscaled already; call update() first"
            )
        weights = (x for group in optimizer.param_groups for x in group["params"])
        grads = [x.grad for x in weights if x.grad is not None]
        if any(grad.dtype is retape.float16 for grad in grads):
            raise ValueError(
                "GradScaler.unscale_: float16 gradients would underflow again; keep the weights in "
                "float32, and use autocast"
            )
        progress.checks = [x.div_(self._scale_on(x.device)).isfinite().all() for x in grads]

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale, and step unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure is not supported; call it beforehand")
        if (progress := self._progress[id(optimizer)]).is_finite is not None:
            raise RuntimeError("GradScaler.step: this optimizer has stepped; call update() first")
        if progress.checks is None:
            self.unscale_(optimizer)
        progress.is_finite = progress.verdict()
        return optimizer.step(*args, **kwargs) if progress.is_finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Shrink or grow the scale, after every optimizer's `step`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._rescale(float(new_scale))
        elif not self._progress:
            raise RuntimeError("GradScaler.update: no gradients were checked; call step() first")
        elif not all(progress.verdict() for progress in self._progress.values()):
            self._growth_tracker = 0
            self._rescale(self._value * self._backoff_factor)
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            self._growth_tracker, grown = 0, self._value * self._growth_factor
            self._rescale(grown if grown <= retape.finfo(retape.float32).max else self._value)
        self._progress.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._value if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        return {
            "scale": self._value,
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._growth_tracker,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As in PyTorch, a scaler that is off takes nothing from a saved one."""
        if not self._enabled:
            return
        if missing := self.state_dict().keys() - state_dict.keys():
            raise RuntimeError(
                f"GradScaler.load_state_dict: the state lacks {sorted(missing)}; a scaler that was "
                "switched off saves nothing, so skip loading it"
            )
        self._rescale(state_dict["scale"])
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        self._growth_tracker = state_dict["_growth_tracker"]


@export("cuda.amp.GradScaler")
class CudaGradScaler(GradScaler):
    """`retape.amp.GradScaler` for CUDA."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)
