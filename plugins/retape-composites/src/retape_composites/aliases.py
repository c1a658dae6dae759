"""NumPy's names for functions that retape has under others."""

from __future__ import annotations

import functools
from typing import Any

import retape
from retape import Tensor
from retape.plugin import export
from retape_elementwise import functions as f
from retape_indexing.arranging import cat

_BOTH = "retape", "Tensor"


def _alias(name: str, function: Any, places: tuple[str, ...] = _BOTH) -> Any:
    @functools.wraps(function, assigned=("__annotations__",), updated=())
    def alias(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    alias.__name__ = alias.__qualname__ = name
    alias.__doc__ = f"Another name for `{function.__name__}`."
    return export(*places)(alias)


def _aliases(name: str, function: Any, in_place: Any) -> tuple[Any, Any]:
    return _alias(name, function), _alias(f"{name}_", in_place, ("Tensor",))


absolute, absolute_ = _aliases("absolute", f.abs, f.abs_)
negative, negative_ = _aliases("negative", f.neg, f.neg_)
fix, fix_ = _aliases("fix", f.trunc, f.trunc_)
arccos, arccos_ = _aliases("arccos", f.acos, f.acos_)
arcsin, arcsin_ = _aliases("arcsin", f.asin, f.asin_)
arctan, arctan_ = _aliases("arctan", f.atan, f.atan_)
arctan2, arctan2_ = _aliases("arctan2", f.atan2, f.atan2_)
subtract, subtract_ = _aliases("subtract", f.sub, f.sub_)
multiply, multiply_ = _aliases("multiply", f.mul, f.mul_)
divide, divide_ = _aliases("divide", f.div, f.div_)
true_divide, true_divide_ = _aliases("true_divide", f.div, f.div_)
greater, greater_ = _aliases("greater", f.gt, f.gt_)
greater_equal, greater_equal_ = _aliases("greater_equal", f.ge, f.ge_)
less, less_ = _aliases("less", f.lt, f.lt_)
less_equal, less_equal_ = _aliases("less_equal", f.le, f.le_)
not_equal, not_equal_ = _aliases("not_equal", f.ne, f.ne_)
concatenate = _alias("concatenate", cat, ("retape",))
moveaxis, swapdims = _alias("moveaxis", retape.movedim), _alias("swapdims", retape.transpose)


@export(*_BOTH)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Another name for `transpose`."""
    return retape.transpose(input, axis0, axis1)
