"""The older names of `retape.amp`."""

from __future__ import annotations

from typing import Any

from retape import amp as _amp

__all__ = ["GradScaler", "autocast"]


class autocast(_amp.autocast):
    """`retape.amp.autocast` for CUDA."""

    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: Any = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(_amp.GradScaler):
    """`retape.amp.GradScaler` for CUDA."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)
