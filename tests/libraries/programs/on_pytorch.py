"""Runs a program on PyTorch: `on_pytorch.py program.py ...`.

PyPI's torchvision is compiled for PyTorch's CUDA build. Its Python loads if two ops are declared.
"""

import runpy
import sys

import torch

for name in "nms", "qnms":
    torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
