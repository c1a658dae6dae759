"""Layers that vision models share."""

from retape_vision.ops import misc
from retape_vision.ops.misc import FrozenBatchNorm2d

__all__ = ["FrozenBatchNorm2d", "misc"]
