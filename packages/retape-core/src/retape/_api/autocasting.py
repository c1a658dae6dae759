"""The casts that `autocast` makes before a function runs. Each plugin says which it wants."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from retape._core import primitives
from retape._core.state import autocasting, state
from retape._core.tensor import Tensor
from retape._runtime import dtypes


class Autocast(NamedTuple):
    """What `autocast` does to a plugin's functions on one kind of device.

    Each field lists exported names, with spaces between, or is "*" for those not listed. Inside
    these functions `autocast` is off; inside the others, each call is cast by its own rule.
    """

    half: str = ""
    float32: str = ""
    widest: str = ""

    def _rule(self, name: str) -> str | None:
        fields = self._asdict().items()
        found = (rule for key in (name, "*") for rule, names in fields if key in names.split())
        return None if name.endswith("_") and not name.endswith("__") else next(found, None)


def cast_floats(value: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    """A tensor, or those in a list or tuple, in `dtype`. As in PyTorch, float64 is left alone."""
    if type(value) in (list, tuple):
        return type(value)([cast_floats(x, device_type, dtype) for x in value])
    return primitives.cast(value, dtype) if _is_eligible(value, device_type) else value


def _is_eligible(x: Any, device_type: str) -> bool:
    is_there = isinstance(x, Tensor) and x._spec.device.type == device_type
    return is_there and dtypes.compute_dtype(x._spec.dtype) is dtypes.float32


def with_casts(function: Callable[..., Any], **rules: str | None) -> Callable[..., Any]:
    """`function`, with a rule for each kind of device: a field's name in `Autocast`, or None."""

    @functools.wraps(function)
    def casting(*args: Any, **kwargs: Any) -> Any:
        if (types := state.autocast) is None:
            return function(*args, **kwargs)
        for kind, rule in rules.items():
            if rule and (half := getattr(types, kind)):
                found = {x.dtype for x in (*args, *kwargs.values()) if _is_eligible(x, kind)}
                lowers = rule == "half" or (rule == "widest" and found == {half})
                dtype = half if lowers else dtypes.float32
                args = cast_floats(args, kind, dtype)
                kwargs = {key: cast_floats(x, kind, dtype) for key, x in kwargs.items()}
                types = types._replace(**{kind: None})
        with autocasting(types):
            return function(*args, **kwargs)

    return casting if any(rules.values()) else function
