"""Vision models, under torchvision's names."""

from retape_vision import models

__all__ = ["models"]
