"""The named tuples that reductions with indices return."""

from __future__ import annotations

from typing import NamedTuple

from retape._core.tensor import Tensor

__all__ = [
    "cummax",
    "cummin",
    "kthvalue",
    "max",
    "median",
    "min",
    "mode",
    "nanmedian",
    "sort",
    "topk",
]


class _ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        name = f"{__name__}.{type(self).__name__}"
        return f"{name}(\nvalues={self.values!r},\nindices={self.indices!r})"


class max(_ValuesAndIndices):
    __slots__ = ()


class min(_ValuesAndIndices):
    __slots__ = ()


class median(_ValuesAndIndices):
    __slots__ = ()


class mode(_ValuesAndIndices):
    __slots__ = ()


class sort(_ValuesAndIndices):
    __slots__ = ()


class topk(_ValuesAndIndices):
    __slots__ = ()


class cummax(_ValuesAndIndices):
    __slots__ = ()


class cummin(_ValuesAndIndices):
    __slots__ = ()


class kthvalue(_ValuesAndIndices):
    __slots__ = ()


class nanmedian(_ValuesAndIndices):
    __slots__ = ()
