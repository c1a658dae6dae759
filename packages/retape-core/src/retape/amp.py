"""Automatic mixed precision. `GradScaler` comes from a plugin."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import retape
from retape._api.autocasting import cast_floats
from retape._core.origins import warn
from retape._core.state import HalfTypes, autocasting, state
from retape._runtime import dtypes

if TYPE_CHECKING:
    from retape._exported.amp import *

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_DEFAULTS = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}
_Function = Callable[..., Any]


def is_autocast_available(device_type: str) -> bool:
    return isinstance(device_type, str) and device_type in _DEFAULTS


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return is_autocast_available(device_type) and bool(getattr(state.autocast, device_type, None))


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype that `autocast` lowers to on this kind of device, or would by default."""
    if not is_autocast_available(device_type):
        raise RuntimeError(f"autocast: got device_type={device_type!r}; pass 'cpu' or 'cuda'")
    return getattr(state.autocast, device_type, None) or _DEFAULTS[device_type]


class autocast:
    """Inside this block or function, products run in `dtype`, and what needs float32 in that."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        is_idle = not enabled and isinstance(device_type, str)  # then any device will do
        default = _DEFAULTS.get(device_type) if is_idle else get_autocast_dtype(device_type)
        self.device = device_type
        self.fast_dtype: Any = default if dtype is None else dtype
        if enabled and not isinstance(self.fast_dtype, dtypes.dtype):
            raise TypeError(f"autocast: got dtype={dtype!r}; pass float16 or bfloat16")
        if enabled and device_type == "cuda" and not retape.cuda.is_available():
            enabled = False
            warn("autocast: CUDA is not available, so this is switched off")
        if enabled and self.fast_dtype not in dtypes.HALF_PRECISION:
            enabled = False
            warn(f"autocast: {self.fast_dtype} is not of half precision, so this is off")
        self._enabled, self._outer = bool(enabled), list[HalfTypes | None]()

    def _types(self) -> HalfTypes | None:
        if not is_autocast_available(self.device):
            return state.autocast
        own = {self.device: self.fast_dtype if self._enabled else None}
        types = (state.autocast or HalfTypes())._replace(**own)
        return types if any(types) else None

    def __enter__(self) -> Self:
        self._outer.append(state.autocast)
        state.autocast = self._types()
        return self

    def __exit__(self, *exception: object) -> None:
        state.autocast = self._outer.pop()

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with autocasting(self._types()):
                return function(*args, **kwargs)

        return decorated


def custom_fwd(fwd: _Function | None = None, *, device_type: str, cast_inputs: Any = None) -> Any:
    """Decorates a `Function.forward`, which with `cast_inputs` gets that dtype and no autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        types = state.autocast
        if cast_inputs is not None and is_autocast_enabled(device_type):
            args = cast_floats(args, device_type, cast_inputs)
            types = autocast(device_type, enabled=False)._types()
        ctx._autocast = types
        with autocasting(types):
            return fwd(ctx, *args)

    return forward


def custom_bwd(bwd: _Function | None = None, *, device_type: str) -> Any:
    """Decorates a `Function.backward`, which then runs under the autocast of its `custom_fwd`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocasting(ctx._autocast):
            return bwd(ctx, *grads)

    return backward
