"""With this folder on `sys.path`, `torch` and `torchvision` are retape's modules.

They are files, not just an import hook, because a spawned process inherits only `sys.path`.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

OURS = {"torch": "retape", "torchvision": "retape_vision"}


def _ours(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    return OURS[package] + dot + rest if package in OURS else None


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Without it, `torch.nn` would be a second copy of `retape.nn`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        ours = _ours(name)
        found = path is not None and ours and importlib.util.find_spec(ours)
        return ModuleSpec(name, self) if found else None

    def exec_module(self, module: ModuleType) -> None:
        replace(module.__name__)


def replace(name: str) -> None:
    """Make the import of `name`, which is under way, give our module."""
    sys.modules[name] = importlib.import_module(_ours(name) or name)


sys.meta_path.insert(0, _Submodules())
