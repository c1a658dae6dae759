"""The older names of `retape.amp`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from retape import amp as _amp

if TYPE_CHECKING:
    from retape._exported.cuda_amp import *

__all__ = ["autocast", "custom_bwd", "custom_fwd"]

custom_fwd = functools.partial(_amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(_amp.custom_bwd, device_type="cuda")


class autocast(_amp.autocast):
    """`retape.amp.autocast` for CUDA."""

    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: Any = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
