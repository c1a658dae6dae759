"""Utilities, under PyTorch's names."""

from retape.utils import checkpoint as checkpoint
from retape.utils import data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]
