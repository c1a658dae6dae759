"""PyTorch's mixed-precision switches, for the many programs that carry them switched off."""

from __future__ import annotations

import contextlib
from typing import Any, TypeVar

import retape
from retape._core.origins import warn

__all__ = ["GradScaler", "autocast"]

_T = TypeVar("_T")


def _refuse(name: str, device: str) -> None:
    """As in PyTorch, a switch for a GPU that is not there turns itself off."""
    if device == "cuda" and not retape.cuda.is_available():
        warn(f"{name}: CUDA is not available, so this is switched off")
        return
    raise NotImplementedError(
        f"{name}: arithmetic on float16 and bfloat16 is not supported; pass enabled=False"
    )


class autocast(contextlib.nullcontext[None], contextlib.ContextDecorator):
    """Does nothing, and must not be `enabled`."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        super().__init__()
        if enabled:
            _refuse("autocast", device_type)


class GradScaler:
    """Scales by 1, and must not be `enabled`."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled:
            _refuse("GradScaler", device)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: _T) -> _T:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        """The gradients were never scaled."""

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        """The scale stays 1."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As in PyTorch, a scaler that is off takes nothing from a saved one."""
