"""Switches and queries, under PyTorch's names."""

from retape.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
