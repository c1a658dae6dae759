"""With this folder on `sys.path`, `torch` and `torchvision` are retape's modules.

They are files, not just an import hook, because a spawned process inherits only `sys.path`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from retape_torch import _absent, _identity, _names, _paths, _torchvision

OURS = {"torch": "retape", "torchvision": "retape_vision"}


def _ours(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    return OURS[package] + dot + rest if package in OURS else None


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Without it, `torch.nn` would be a second copy of `retape.nn`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        ours = _ours(name)
        if path is None or not ours:
            return None
        if name in _paths.modules() or _absent.is_absent(name):
            return ModuleSpec(name, self)
        if not _torchvision.serves(name) and importlib.util.find_spec(ours):
            return ModuleSpec(name, self)
        return _torchvision.find_spec(name)

    def exec_module(self, module: ModuleType) -> None:
        replace(module.__name__)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """What `importlib.metadata` asks, so that it finds these first."""
        if getattr(context, "name", None) in OURS:
            yield _identity.Distribution(context.name)


def replace(name: str) -> None:
    """Make the import of `name`, which is under way, give our module."""
    stand_in = _paths.modules().get(name) or (_absent.is_absent(name) and _absent.Package(name))
    sys.modules[name] = stand_in or importlib.import_module(_ours(name) or name)
    _absent.add_names(name, vars(sys.modules[name]))


def become_torch(names: dict[str, Any]) -> None:
    """Fill the module `torch`. It is not `retape` itself, whose name and version stay its own."""
    retape = importlib.import_module("retape")
    names.update({key: x for key, x in vars(retape).items() if key not in names})
    names.update(__version__=_identity.VERSION, __getattr__=functools.partial(getattr, retape))
    names["torch"] = sys.modules["torch"]  # as in PyTorch, where annotations lean on it
    _identity.rename_types()
    _names.add_names(names)
    for path, module in _paths.modules().items():
        parent, _, name = path.rpartition(".")
        setattr(sys.modules.get(parent) or importlib.import_module(parent), name, module)


sys.meta_path.insert(0, _Submodules())
