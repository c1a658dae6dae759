"""The modules that plugins export to: retape's own, and those that plugins add."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

NAMESPACES = {
    "retape": "retape",
    "F": "retape.nn.functional",
    "nn": "retape.nn",
    "optim": "retape.optim",
    "linalg": "retape.linalg",
    "cuda": "retape.cuda",
    "distributed": "retape.distributed",
    "collectives": "retape.distributed.nn.functional",
}
"""The module of each namespace, by the name that `export` takes."""

ADDED: dict[str, ModuleType] = {}
"""The modules that have no file, by name."""

_docs: dict[str, str] = {}


def namespace(path: str, doc: str = "") -> None:
    """Let `export(path)` put names in the module `retape.<path>`, which is made if there is none.

    Several plugins may declare one namespace.
    """
    if not all(part.isidentifier() and not part.startswith("_") for part in path.split(".")):
        raise ValueError(f"namespace: {path!r} is not a public module's path, such as 'fft'")
    if path == "Tensor" or path.startswith(("retape.", "Tensor.", "F.")):
        raise ValueError(f"namespace: {path!r} is not a module's path below retape, such as 'fft'")
    NAMESPACES.setdefault(path, f"retape.{path}")
    if doc:
        _docs.setdefault(NAMESPACES[path], doc)


def split(place: str) -> tuple[str, str]:
    """A place's namespace, and the name that it gives or else an empty one."""
    known = (*NAMESPACES, "Tensor")
    path, _, name = (place, "", "") if place in known else place.rpartition(".")
    if path not in known:
        raise ValueError(
            f"export: {place!r} is not in {', '.join(known)}; declare a new one with namespace()"
        )
    return path, name


def module_name(path: str) -> str:
    return NAMESPACES.get(path, f"retape.{path}")


def add_module(name: str, parent: ModuleType) -> ModuleType:
    """An empty module, which `import` finds as it would one in a file."""
    module = importlib.util.module_from_spec(ModuleSpec(name, None))
    module.__doc__ = _docs.get(name)
    vars(parent).setdefault("__path__", [])  # only a package has submodules
    ADDED[name] = sys.modules[name] = module
    return module


def find_module(name: str) -> ModuleType | None:
    """The module of this name, whose parent has been imported."""
    if name not in sys.modules:
        is_package = hasattr(sys.modules[name.rpartition(".")[0]], "__path__")
        if not is_package or importlib.util.find_spec(name) is None:
            return None
    return importlib.import_module(name)
