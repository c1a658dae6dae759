"""Utilities, under PyTorch's names."""

from retape.utils import dlpack

__all__ = ["dlpack"]
