"""Write the files that list retape's names: stubs, who provides each, and a table in the docs."""

from __future__ import annotations

import importlib
import inspect
import math
import pkgutil
import textwrap
import tomllib
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import retape
import retape_vision
from retape._api.namespaces import ADDED, NAMESPACES
from retape._api.registry import CORE, registry

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "packages/retape-core/src/retape/_exported"
_STEMS = {
    "F": "functional",
    "Tensor": "tensor",
}  # of the stubs that are not named as their namespace
PAGE = ROOT / "docs/pytorch.md"
_TABLE_HEAD = "| In | Names |\n| --- | --- |\n"
_OUR_OWN = {"torch.compiler", "torch.plugin", "torch.nn.Graph"}
_HEADER = """\
# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
"""


def _stem(namespace: str) -> str:
    return _STEMS.get(namespace, namespace.replace(".", "_"))


class _Source(str):
    """Text that `inspect` puts in a signature as it is."""

    __repr__ = str.__str__


class _Stub:
    """The stub of one namespace, which collects its imports while it is being written."""

    def __init__(self, exports: dict[str, Any], *, methods: bool) -> None:
        self._exports, self._methods = exports, methods
        self._imports: set[str] = set()
        self._origins: dict[str, str] = {}

    def text(self) -> str:
        members = sorted(self._exports.items())
        body = "".join(part for name, value in members for part in self._member(name, value))
        if self._methods:
            body = f"class TensorMethods:\n{textwrap.indent(body, '    ')}"
        return "\n".join([_HEADER, *sorted(self._imports), "", body]).rstrip() + "\n"

    def _member(self, name: str, value: Any) -> Iterator[str]:
        if inspect.ismodule(value):
            stem = _stem(value.__name__.removeprefix("retape."))
            self._imports.add(f"from retape._exported import {stem} as _{stem}")
            yield f"{name} = _{stem}\n"
            return
        if isinstance(value, type):
            yield f"{name} = {self._annotation(value)}\n"
            return
        if not inspect.isfunction(value):
            public = next(x for x in type(value).__mro__ if not x.__name__.startswith("_"))
            yield f"{name}: {self._annotation(public)}\n"
            return
        overloads, doc = typing.get_overloads(value), inspect.getdoc(value)
        body = "\n" + textwrap.indent(f'"""{doc}"""', "    ") if doc else " ..."
        for function in overloads or [value]:
            decorator = f"@{self._name('typing', 'overload')}\n" if overloads else ""
            yield f"{decorator}def {name}{self._signature(function)}:{body}\n"

    def _signature(self, function: Callable[..., Any]) -> inspect.Signature:
        signature, hints = inspect.signature(function), typing.get_type_hints(function)
        parameters = list(signature.parameters.values())
        for index, p in enumerate(parameters):
            if self._methods and index == 0 and p.kind is not p.VAR_POSITIONAL:
                parameters[0] = inspect.Parameter("self", p.kind)
                continue
            literal = p.default is p.empty or isinstance(p.default, int | float | str | None)
            parameters[index] = p.replace(
                annotation=_Source(self._annotation(hints.get(p.name, Any))),
                default=p.default if literal and p.default != math.inf else _Source("..."),
            )
        returned = _Source(self._annotation(hints.get("return", Any)))
        return inspect.Signature(parameters, return_annotation=returned)

    def _annotation(self, hint: Any) -> str:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint in (None, type(None), ...):
            return "..." if hint is ... else "None"
        if isinstance(hint, list):
            return f"[{', '.join(map(self._annotation, hint))}]"
        if origin in (typing.Union, types.UnionType):
            return " | ".join(map(self._annotation, arguments))
        if origin is not None:
            write = repr if origin is typing.Literal else self._annotation
            return f"{self._annotation(origin)}[{', '.join(map(write, arguments)) or '()'}]"
        if hint is types.EllipsisType:  # says that it lives in builtins
            return self._name("types", "EllipsisType")
        return self._name(hint.__module__, hint.__name__)

    def _name(self, module: str, name: str) -> str:
        """Import a name, under an alias if an export or another import has taken it."""
        taken = name in self._exports or self._origins.setdefault(name, module) != module
        alias = f"_{module.rpartition('.')[2]}_{name}" if taken else name
        if taken or module != "builtins":
            self._imports.add(f"from {module} import {name}" + f" as {alias}" * taken)
        return alias


def _public_modules(module: types.ModuleType, path: str) -> Iterator[tuple[str, Any]]:
    yield path, module
    for _, name, _ in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not name.startswith("_") and f"{path}.{name}" not in _OUR_OWN:
            child = importlib.import_module(f"{module.__name__}.{name}")
            yield from _public_modules(child, f"{path}.{name}")


def _offers(home: Any, name: str) -> bool:
    """Whether the name is meant for users, and was not merely imported."""
    if hasattr(home, "__all__"):
        return name in home.__all__ and not inspect.ismodule(getattr(home, name))
    value = getattr(home, name)
    if name.startswith("_") or name == "TYPE_CHECKING" or inspect.ismodule(value):
        return False
    own = getattr(value, "__module__", home.__name__) == home.__name__
    exported = home.__name__ in NAMESPACES.values() and hasattr(value, "_exported_to")
    return own or exported or home in (retape, retape.Tensor)


def supported(plugins: set[str]) -> dict[str, list[str]]:
    """The names that the core and these plugins have, by their place in PyTorch."""
    homes = [("torch.Tensor", retape.Tensor), *_public_modules(retape, "torch")]
    homes += [(name.replace("retape", "torch", 1), module) for name, module in ADDED.items()]
    homes += _public_modules(retape_vision, "torchvision")
    foreign = {
        (NAMESPACES.get(export.namespace, export.namespace), export.name)
        for export in registry.exports.values()
        if export.plugin not in plugins
    }
    return {
        path: [
            name
            for name in sorted(dir(home), key=lambda name: (name.lower(), name))
            if _offers(home, name)
            and f"{path}.{name}" not in _OUR_OWN
            and (home.__name__, name) not in foreign
        ]
        for path, home in sorted(homes)
    }


def _page(plugins: set[str]) -> str:
    prose = PAGE.read_text().partition(_TABLE_HEAD)[0]
    cells = {path: ", ".join(map("`{}`".format, x)) for path, x in supported(plugins).items() if x}
    return prose + _TABLE_HEAD + "".join(f"| `{path}` | {x} |\n" for path, x in cells.items())


def _providers(plugins: set[str]) -> str:
    entries = ""
    for plugin in sorted(plugins):
        places = sorted(f"{x}.{y}" for (x, y), e in registry.exports.items() if e.plugin == plugin)
        listing = textwrap.indent(textwrap.fill(" ".join(places), 92), " " * 8)
        entries += f'    "{plugin}": """\n{listing}\n    """,\n'
    summary = "The names of retape's own plugins. Written by tools/stubs.py; do not edit."
    return f'"""{summary}"""\n\nPROVIDED = {{\n{entries}}}\n'


def _exports(plugins: set[str]) -> dict[str, dict[str, Any]]:
    """What these plugins put in each namespace, including the modules that they add."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for export in registry.exports.values():
        module = NAMESPACES.get(export.namespace, "")
        if export.plugin in plugins and export.value.__module__ != module:
            found[export.namespace][export.name] = export.value
            while module in ADDED:
                parent, _, name = module.rpartition(".")
                found[parent.removeprefix("retape.")][name] = ADDED[module]
                module = parent
    return found


def stubs() -> dict[Path, str]:
    """What each file should hold, for the core and the plugins of this repository."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ours = {CORE, *project["entry-points"]["retape"]}
    if absent := ours - {CORE, *registry.plugin_names()}:
        raise RuntimeError(f"the plugins {sorted(absent)} are not loaded; install or repair them")
    files = {PAGE: _page(ours), FOLDER / "providers.py": _providers(ours - {CORE})}
    for namespace, exports in _exports(ours).items():
        stub = _Stub(exports, methods=namespace == "Tensor")
        files[FOLDER / f"{_stem(namespace)}.pyi"] = stub.text()
    return files


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text)
