"""PyTorch's dtypes that retape lacks, which libraries name and look up in tables."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import retape

# The largest value, the least normal one, and the gap after 1.
_FLOAT8 = {
    "float8_e4m3fn": (448.0, 2**-6, 2**-3),
    "float8_e4m3fnuz": (240.0, 2**-7, 2**-3),
    "float8_e5m2": (57344.0, 2**-14, 2**-2),
    "float8_e5m2fnuz": (57344.0, 2**-15, 2**-2),
}
_OTHERS = "complex32 uint16 uint32 uint64 qint8 quint8 qint32 float8_e8m0fnu"


class _AbsentDtype:
    """No tensor has it, so a program can compare a dtype with it, but not ask for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name} (which retape lacks)"


def finfo(*given: Any) -> Any:
    """`retape.finfo`, which also knows the limits of float8."""
    if not (given and isinstance(given[0], _AbsentDtype) and given[0]._name in _FLOAT8):
        return retape.finfo(*given)
    most, tiny, eps = _FLOAT8[given[0]._name]
    return SimpleNamespace(bits=8, max=most, min=-most, tiny=tiny, smallest_normal=tiny, eps=eps)


NAMES: dict[str, Any] = {name: _AbsentDtype(name) for name in (*_FLOAT8, *_OTHERS.split())}
NAMES |= {"chalf": NAMES["complex32"], "finfo": finfo}
