"""Argument checks that several functions share."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import check_tensors


def check_indexing(name: str, x: Tensor, index: Tensor) -> None:
    check_tensors(name, x, index)
    if index.dtype not in (retape.int64, retape.int32):
        raise RuntimeError(
            f"{name}: expected int64 or int32 indices, got {index.dtype.name}; convert with .long()"
        )


def check_source(name: str, target: Tensor, source: Tensor) -> None:
    check_tensors(name, source)
    if source.dtype is not target.dtype:
        raise RuntimeError(
            f"{name}: the source and destination dtypes must match, got {source.dtype.name} and "
            f"{target.dtype.name}; convert the source with .to(dtype)"
        )
