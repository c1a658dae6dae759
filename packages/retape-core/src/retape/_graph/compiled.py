"""A function, and the bounded cache of graphs that stand in for it."""

from __future__ import annotations

import contextlib
import functools
import os
import reprlib
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retape._core.op import exact
from retape._core.origins import user_line, warn
from retape._core.state import anomaly, state
from retape._core.tensor import Tensor
from retape._devices import debug, dtypes
from retape._devices.locks import process_lock, uninterrupted
from retape._functions.defaults import or_default
from retape._graph import nests
from retape._graph.capture import Capture
from retape._graph.guards import Stale
from retape._graph.replay import Variant
from retape._graph.slots import PLAIN
from retape._graph.tracing import refuse
from retape.backends import cuda, cudnn

MOST_GRAPHS = 32  # for each function
PATIENCE = 8  # traces in a row, before a warning or an error

_setting = os.environ.get("RETAPE_COMPILE") or "1"
if _setting not in ("0", "1"):
    raise ValueError(f"RETAPE_COMPILE={_setting!r} is not a switch; use 0 or 1")
ENABLED = _setting == "1"


class _Same:
    """An argument that matches only itself."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._thing is self._thing

    def __repr__(self) -> str:
        return f"the {type(self._thing).__name__} at {id(self._thing):#x}"


def _matcher(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return Tensor
    if isinstance(argument, np.ndarray | np.generic):
        return argument.dtype, argument.shape, argument.tobytes()
    if isinstance(argument, (*PLAIN, tuple, types.MethodType)):
        return type(argument), exact(argument)
    return _Same(argument)


class _Key(NamedTuple):
    structure: nests.Structure
    arguments: list[Any]
    modes: tuple[Any, ...]


_MODES = (
    "the grad mode",
    "the default dtype",
    "the default device",
    "cudnn.allow_tf32",
    "the matmul precision",
)


def _modes() -> tuple[Any, ...]:
    defaults = dtypes.get_default_dtype(), or_default(None)
    return state.grad_enabled, *defaults, cudnn.allow_tf32, cuda.matmul.allow_tf32


def _changed_modes(before: tuple[Any, ...]) -> list[str]:
    return [name for name, old, new in zip(_MODES, before, _modes()) if old != new]


class _Entry(NamedTuple):
    key: _Key
    shown: list[str]  # the arguments that are not tensors
    variant: Variant


class Compiled:
    """Calls replay a graph of the function, and trace one if none fits."""

    _wraps = True

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self._entries: list[_Entry] = []  # the latest first
        self._lock = process_lock()
        self._misses = self._traces = self._unsettled_misses = 0
        self._changing: list[str] = []  # what the latest trace changed
        self._was_kept = True

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        path = getattr(self, "__qualname__", "")
        named: object = sys.modules.get(self.__module__)
        for name in path.split("."):
            named = getattr(named, name, None)
        if named is self:
            return path  # as a decorator, it has taken over the function's name
        return Compiled, (self.__wrapped__, self._name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.tracer is not None or anomaly.enabled or not ENABLED:
            if state.observer is not None:
                state.observer.watch(self.__wrapped__, self._name)
            return self.__wrapped__(*args, **kwargs)
        structure = nests.flatten((args, kwargs), leaves := list[Any]())
        key = _Key(structure, list(map(_matcher, leaves)), _modes())
        arguments = [x for x in leaves if isinstance(x, Tensor)]
        entries, cause = self._entries, None
        for entry in entries:
            if entry.key == key:
                try:
                    tensors = entry.variant.guards.gather(arguments)
                except Stale as stale:
                    cause = cause or stale.with_traceback(None)
                    continue
                if entry is not entries[0]:
                    self._entries = [entry, *(other for other in entries if other is not entry)]
                self._misses = self._unsettled_misses = 0
                self._changing = []
                return entry.variant(tensors)
        with self._lock():
            return self._trace(key, leaves, args, kwargs, cause)

    def _trace(
        self, key: _Key, leaves: list[Any], args: Any, kwargs: Any, cause: Stale | None
    ) -> Any:
        shown = ["a tensor" if isinstance(x, Tensor) else reprlib.repr(x) for x in leaves]
        self._account_for(cause or self._difference(key, shown))
        capture = Capture(self._name, self.__wrapped__, args, kwargs)
        with contextlib.ExitStack() as stack:
            try:
                variant = capture.variant()
                stack.enter_context(uninterrupted())  # weights that are written cannot be put back
                result = capture.complete(variant)
            except BaseException:
                capture.abandon()
                raise
        unsettled = capture.unsettled + _changed_modes(key.modes)
        self._was_kept = not unsettled
        self._changing = unsettled or [slot.label for slot, _ in variant.effects.stores]
        if self._was_kept:
            self._entries = [_Entry(key, shown, variant), *self._entries[: MOST_GRAPHS - 1]]
        return result

    def _difference(self, key: _Key, shown: list[str]) -> Stale:
        if not self._entries:
            return Stale("it has no graph yet")
        before, shown_before, _ = self._entries[0]
        if key.structure != before.structure:
            return Stale("the arguments are nested differently")
        for at, (old, new) in enumerate(zip(before.arguments, key.arguments)):
            if old != new:
                return Stale(f"argument {at} was {shown_before[at]}, and is now {shown[at]}")
        return Stale(f"{' and '.join(_changed_modes(before.modes))} changed")

    def _account_for(self, cause: Stale) -> None:
        """Explain a trace, and complain if there are too many."""
        if self._changing and not self._was_kept:
            cause = Stale(f"the last call changed {self._changing[0]}", self._changing[0])
        self._unsettled_misses = self._unsettled_misses + 1 if cause.label in self._changing else 0
        if self._unsettled_misses >= PATIENCE:
            self._unsettled_misses, self._changing = 0, []  # the caller may mend it, and go on
            refuse(
                f"calls {self._name}, which changes {cause.label} on every call, so no graph of it "
                "can be used twice",
                "keep that state in a tensor, return it, or change it outside the function",
            )
        debug.log(debug.COMPILES, f"tracing {self._name}, since {cause}")
        self._misses, self._traces = self._misses + 1, self._traces + 1
        in_a_row = self._misses == PATIENCE and not self._unsettled_misses
        if in_a_row or self._traces == 2 * MOST_GRAPHS:
            warn(
                f"compile: {self._name}, called at {user_line()}, keeps being traced again, now "
                f"since {cause}; pass changing numbers as tensors, and pad data to a few shapes",
                RuntimeWarning,
            )
