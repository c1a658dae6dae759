"""Precision switches, under PyTorch's names."""

from retape.backends import cuda, cudnn

__all__ = ["cuda", "cudnn"]
