"""Vision models, under torchvision's names."""

from retape_vision import models, utils

__all__ = ["models", "utils"]
