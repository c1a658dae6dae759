"""Argument checks that several functions share."""

from __future__ import annotations

from collections.abc import Sequence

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


def check_sequence(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, list | tuple):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}"
        )
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(
            f"{name}: expected a non-empty list of tensors"
        )
    check_tensors(name, *tensors)
