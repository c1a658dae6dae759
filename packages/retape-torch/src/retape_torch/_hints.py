"""Hints for PyTorch's compilers and profiler, and switches whose other setting retape lacks."""

from __future__ import annotations

import contextlib
from types import SimpleNamespace
from typing import Any

import retape

_determinism = SimpleNamespace(enabled=False, warn_only=False)


def nothing(*args: Any, **kwargs: Any) -> None:
    pass


def never(*args: Any, **kwargs: Any) -> bool:
    return False


def unchanged(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value


class record_function(contextlib.ContextDecorator, contextlib.nullcontext[Any]):
    """Names a stretch of code for a profiler."""

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__(self)
        self.name = name


def check_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    if not cond:
        raise error_type(message() if message else "_check: the condition does not hold")


def check_all_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    check_with(error_type, cond.all(), message)


def check(cond: Any, message: Any = None) -> None:
    check_with(RuntimeError, cond, message)


def assert_(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def assert_soon(input: Any, assert_msg: str = "_assert_async: the condition does not hold") -> None:
    check(input, lambda: assert_msg)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """All kernels repeat bit for bit, unless their tiles are chosen by timing."""
    _determinism.enabled, _determinism.warn_only = mode, warn_only
    retape.backends.cudnn.deterministic |= mode


def are_deterministic_algorithms_enabled() -> bool:
    return bool(_determinism.enabled)


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return bool(_determinism.warn_only)


FOR_COMPILERS: dict[str, Any] = {
    **dict.fromkeys(("allow_in_graph", "assume_constant_result"), unchanged),
    **dict.fromkeys(("reset", "cudagraph_mark_step_begin"), nothing),
    **dict.fromkeys(("is_dynamo_compiling", "is_exporting"), never),
}
