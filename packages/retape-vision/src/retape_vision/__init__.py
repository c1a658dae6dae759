"""Vision models, datasets and transforms, under torchvision's names."""

from types import ModuleType
from typing import TYPE_CHECKING

from retape.plugin import import_lazily
from retape_vision import models, ops, utils

if TYPE_CHECKING:
    from retape_vision import datasets, transforms

__all__ = ["datasets", "models", "ops", "transforms", "utils"]


def __getattr__(name: str) -> ModuleType:
    """Datasets and transforms load on first use, since only they need Pillow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module: ModuleType = import_lazily(f"{__name__}.{name}")
    return module
