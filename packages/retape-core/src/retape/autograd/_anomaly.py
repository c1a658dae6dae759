"""Finding the line whose gradient is NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from retape._api.functions.reading import readable
from retape._core.primitives import Slice
from retape._core.state import anomaly, state
from retape._core.tape import Node
from retape._core.tensor import Tensor


def is_anomaly_enabled() -> bool:
    """Whether the tape notes the line of each op, for `detect_anomaly`."""
    return anomaly.enabled


def _switch(enabled: bool, check_nan: bool) -> tuple[bool, bool]:
    previous = anomaly.enabled, anomaly.check_nan
    anomaly.enabled, anomaly.check_nan = bool(enabled), bool(check_nan)
    return previous


class detect_anomaly:
    """Inside this block, a gradient that is NaN or fails names the line of its forward op."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        self._previous: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._previous.append(_switch(True, self._check_nan))

    def __exit__(self, *exception: object) -> None:
        _switch(*self._previous.pop())


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off at once; as a context manager, restore it afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = _switch(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(*self._previous)


def backward_of(node: Node) -> Callable[..., list[Any]]:
    return functools.partial(_checked_backward, node) if anomaly.enabled else node.backward


def _checked_backward(node: Node, grads: Sequence[Tensor | None], wanted: Any) -> list[Any]:
    origin = node.origin or "an unknown line; run the forward pass under detect_anomaly too"
    outer, state.differentiating = state.differentiating, node.origin
    try:
        results = node.backward(grads, wanted)
    except Exception as error:
        error.add_note(f"Error detected in {node.name()}, whose forward call is at {origin}")
        raise
    finally:
        state.differentiating = outer
    for index, (grad, want) in enumerate(zip(results, wanted)):
        if anomaly.check_nan and want and _has_nan(grad):
            raise RuntimeError(
                f"Function '{node.name()}' returned nan values in its {index}th output. "
                f"Its forward call is at {origin}"
            )
    return results


def _has_nan(grad: object) -> bool:
    values = grad.part if isinstance(grad, Slice) else grad
    return isinstance(values, Tensor) and bool(np.isnan(readable(values)).any())
