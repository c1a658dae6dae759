"""Buffers as plain bits."""

import dataclasses

import retape
from retape.plugin import Buffer

_WORDS = {1: retape.uint8, 2: retape.bfloat16, 4: retape.int32, 8: retape.int64}


def as_words(buffer: Buffer) -> Buffer:
    """The same bits, so that a kernel that only moves them serves all dtypes of one size."""
    return dataclasses.replace(buffer, dtype=_WORDS[buffer.dtype.itemsize])
