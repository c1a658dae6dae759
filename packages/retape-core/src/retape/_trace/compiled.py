"""A function whose calls are deferred from the first one on, and flushed at its end."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from retape._core.state import anomaly, state
from retape._trace.deferral import Deferrer
from retape._trace.loops import LoopDeferrer
from retape._trace.tree import Tree


class Disabled(Deferrer):
    """Defers nothing."""

    def _restart(self) -> None:
        self.cold, self._countdown = True, 0


_OUTSIDE = LoopDeferrer, Disabled


def run_deferred(deferrer: Deferrer, function: Callable[[], Any]) -> Any:
    """Call `function` under `deferrer`, between two flushes."""
    outer: Any = state.tracer
    outer.flush("a compiled function begins or ends")
    try:
        state.tracer = deferrer
        result = function()
        deferrer.close()
    finally:
        state.tracer = outer
        deferrer.abort()
    return result


def is_compiling() -> bool:
    """Whether this code runs inside a compiled function."""
    return isinstance(state.tracer, Deferrer) and not isinstance(state.tracer, _OUTSIDE)


class Compiled:
    """Each call runs the function's Python, and then the graphs of the calls that it made."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self._tree = Tree(self._name, eager_to_compile=True)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        path = getattr(self, "__qualname__", "")
        named: object = sys.modules.get(self.__module__)
        for name in path.split("."):
            named = getattr(named, name, None)
        if named is self:
            return path  # as a decorator, it has taken over the function's name
        return type(self), (self.__wrapped__, self._name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(state.tracer, Deferrer) or is_compiling() or anomaly.enabled:
            return self.__wrapped__(*args, **kwargs)
        return self._call(args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        return run_deferred(Deferrer(self._tree), lambda: self.__wrapped__(*args, **kwargs))
