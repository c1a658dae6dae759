"""Utilities, under PyTorch's names."""

from retape.utils import data, dlpack

__all__ = ["data", "dlpack"]
