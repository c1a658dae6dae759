"""Checks of the samplers' and the loader's arguments."""

from __future__ import annotations

import numbers
from typing import Any


def count(owner: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{owner}: {name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def flag(owner: str, name: str, value: Any, error: type[Exception] = ValueError) -> bool:
    if not isinstance(value, bool):
        raise error(f"{owner}: {name} must be True or False, not {value!r}")
    return value
