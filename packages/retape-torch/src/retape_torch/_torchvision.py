"""Where torchvision is installed, its own Python serves all but the datasets and transforms."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from retape_torch import _hints

_STILL_OURS = "torchvision.datasets.", "torchvision.transforms."
_SUBMODULES = "datasets", "extension", "models", "ops", "transforms", "tv_tensors", "utils"


@functools.cache
def installed() -> list[str]:
    """The package's folders, if there is one beside the launcher's."""
    own = str(Path(__file__).with_name("_aliases"))
    spec = PathFinder.find_spec("torchvision", [folder for folder in sys.path if folder != own])
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


def serves(name: str) -> bool:
    """Whether a module is the installed package's, even if retape has one of that name."""
    dotted = f"{name}."
    is_theirs = dotted.startswith("torchvision.") and not dotted.startswith(_STILL_OURS)
    return is_theirs and bool(installed())


def find_spec(name: str) -> ModuleSpec | None:
    """That of a submodule, such as the presets that its models take from `transforms`."""
    package, *between, _ = name.split(".")
    folders = installed() if package == "torchvision" else []
    return PathFinder.find_spec(name, [str(Path(folder, *between)) for folder in folders])


def become_package(names: dict[str, Any]) -> None:
    """Fill the module `torchvision`. Its own `__init__` would register compiled operators."""

    def submodule(name: str) -> Any:
        if name not in _SUBMODULES:
            raise AttributeError(f"module 'torchvision' has no attribute {name!r}", name=name)
        return importlib.import_module(f"torchvision.{name}")

    names.update(__path__=installed(), __getattr__=submodule, _is_tracing=_hints.never)
    names["__version__"] = importlib.import_module("torchvision.version").__version__
