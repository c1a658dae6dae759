"""Element types and their promotion."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class dtype:
    """An element type. Each has one instance, so dtypes compare by identity."""

    def __init__(self, name: str, kind: Kind, stored_as: str | None = None) -> None:
        self.name = name
        self._kind = kind
        self._numpy = np.dtype(stored_as or name)
        self.itemsize: int = self._numpy.itemsize
        self.is_floating_point = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_signed = name not in ("bool", "uint8")
        self._differentiable = kind >= Kind.FLOAT

    def to_real(self) -> dtype:
        """The dtype of a complex one's parts; any other is its own."""
        return BY_NAME[f"float{4 * self.itemsize}"] if self.is_complex else self

    def to_complex(self) -> dtype:
        """The smallest complex dtype that holds this floating-point or complex one."""
        return complex128 if self in (float64, complex128) else complex64

    def __repr__(self) -> str:
        return f"retape.{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self.name,)


bool = dtype("bool", Kind.BOOL)
uint8 = dtype("uint8", Kind.INTEGER)
int8 = dtype("int8", Kind.INTEGER)
int16 = dtype("int16", Kind.INTEGER)
int32 = dtype("int32", Kind.INTEGER)
int64 = dtype("int64", Kind.INTEGER)
float16 = dtype("float16", Kind.FLOAT)
bfloat16 = dtype("bfloat16", Kind.FLOAT, stored_as="uint16")
float32 = dtype("float32", Kind.FLOAT)
float64 = dtype("float64", Kind.FLOAT)
complex64 = dtype("complex64", Kind.COMPLEX)
complex128 = dtype("complex128", Kind.COMPLEX)

_INTEGERS, _FLOATS = (uint8, int8, int16, int32, int64), (float16, bfloat16, float32, float64)
BY_NAME = {d.name: d for d in (bool, *_INTEGERS, *_FLOATS, complex64, complex128)}
HALF_PRECISION = (float16, bfloat16)
Number = builtins.bool | int | float

_default = float32


def _named(name: str) -> dtype:
    return BY_NAME[name]


def get_default_dtype() -> dtype:
    """The dtype that Python floats become."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Make Python floats become `d`."""
    global _default
    if d not in _FLOATS:
        raise TypeError(f"set_default_dtype: got {d!r}; pass a floating-point dtype")
    _default = d


def of_number(value: Number | complex) -> dtype:
    if isinstance(value, complex):
        return _default.to_complex()
    if isinstance(value, float):
        return _default
    return bool if isinstance(value, builtins.bool) else int64


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that both can be cast to."""
    if not (isinstance(type1, dtype) and isinstance(type2, dtype)):
        raise TypeError(f"promote_types: expected two dtypes, got {type1!r} and {type2!r}")
    if type1 is not type2 and type1 in HALF_PRECISION and type2 in HALF_PRECISION:
        return float32
    if {type1, type2} == {float64, complex64}:
        return complex128
    if {type1, type2} == {uint8, int8}:
        return int16
    return max(type1, type2, key=lambda d: (d._kind, d.itemsize))


def compute_dtype(d: dtype) -> dtype:
    """The dtype in which arithmetic on `d` is done: float32 for half precision, else `d`."""
    return float32 if d in HALF_PRECISION else d


def any_half(values: Iterable[Any]) -> builtins.bool:
    """Whether any of these specs, buffers or scalars has half precision. None is skipped."""
    return any(x is not None and x.dtype in HALF_PRECISION for x in values)


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else float64 if type is float or type is complex else type  # type: ignore[comparison-overlap]
        type = type.to_real() if isinstance(type, dtype) else type
        if not isinstance(type, dtype) or not type.is_floating_point:
            raise TypeError(f"finfo: expected a floating-point dtype, got {type!r}; try iinfo")
        # bfloat16 is float32 without the low 16 bits.
        limits = np.finfo(np.float32 if type is bfloat16 else type._numpy)
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.eps = float(limits.eps) * 2 ** (limits.bits - self.bits)
        self.max = (2 - self.eps) * 2.0 ** (limits.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0 ** -int(-np.log10(self.eps))


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = int64 if type is int else type  # type: ignore[comparison-overlap]
        if not isinstance(type, dtype) or type._kind is not Kind.INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, got {type!r}; try finfo")
        limits = np.iinfo(type._numpy)
        self.dtype, self.bits, self.min, self.max = type.name, limits.bits, limits.min, limits.max
