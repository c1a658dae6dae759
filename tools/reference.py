"""The API reference: a Markdown page for each public module, from its signatures and docstrings."""

from __future__ import annotations

import ast
import enum
import importlib
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import retape
from retape._api.namespaces import ADDED, NAMESPACES

PACKAGES = "retape", "retape_vision", "retape_testing"
# Importing these takes the `cuda` extra, so their pages are read from their text.
_NEED_CUDA = "retape.plugin.cuda", "retape_testing.assembly"
_EMULATOR = "retape_testing.emulator"  # whose submodules are not for users
_WIDTH = 88


class _Text(str):
    """What `inspect` puts in a signature as it is."""

    __repr__ = str.__str__


def _module_names(name: str) -> Iterator[str]:
    yield name
    if name not in (*_NEED_CUDA, _EMULATOR):
        for child in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", ())):
            if not child.name.startswith("_"):
                yield from _module_names(f"{name}.{child.name}")


def _members(module: ModuleType) -> dict[str, Any]:
    """What a module offers, without what it merely imports."""

    def is_own(name: str) -> bool:
        value = getattr(module, name)
        made_here = getattr(value, "__module__", module.__name__) == module.__name__
        exported = module.__name__ in NAMESPACES.values() and hasattr(value, "_exported_to")
        return name != "TYPE_CHECKING" and (made_here or exported or module is retape)

    public = [name for name in dir(module) if not name.startswith("_")]
    names = sorted(getattr(module, "__all__", filter(is_own, public)), key=str.lower)
    return {x: getattr(module, x) for x in names if not inspect.ismodule(getattr(module, x))}


def _annotation(hint: Any) -> Any:
    if hint is inspect.Parameter.empty:
        return hint
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    return _Text(re.sub(r"\b(\w+\.)+(?=\w)", "", text))


def _default(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _Text(value)
    return _Text(getattr(value, "__name__", "...")) if " at 0x" in repr(value) else value


def _signature(name: str, function: Any, *, bound: bool = False) -> str:
    is_class = inspect.isclass(function)
    signature = inspect.signature(function.__init__ if is_class else function)
    parameters = [
        p.replace(annotation=_annotation(p.annotation), default=_default(p.default))
        for index, p in enumerate(signature.parameters.values())
        if index or not (bound or is_class) or p.kind is p.VAR_POSITIONAL
    ]
    result = signature.empty if is_class else _annotation(signature.return_annotation)
    line = f"{name}{signature.replace(parameters=parameters, return_annotation=result)}"
    if len(line) > _WIDTH:
        line = re.sub(r"(^\w+\(|, )(?=[*/]|\w+[:=])", lambda x: f"{x[1].strip()}\n    ", line)
    return f"```python\n{line}\n```"


def _methods(cls: type, listed: set[int]) -> Iterator[str]:
    """Those of the class and of its private bases. A public base has an entry of its own."""
    seen: set[str] = set()
    for base in cls.__mro__:
        if base is not cls and (id(base) in listed or not base.__module__.startswith("retape")):
            return
        for name, member in sorted(vars(base).items()):
            if name.startswith("_") or name in seen:
                continue
            seen.add(name)
            if hasattr(member, "__get__") and not callable(getattr(cls, name)):  # a property
                yield from (f"### `{name}`", inspect.getdoc(member) or "")
            elif inspect.isroutine(member) and (member.__doc__ or name != "extra_repr"):
                function, bound = getattr(cls, name), inspect.isfunction(member)
                yield from (f"### `{name}`", _signature(name, function, bound=bound))
                yield inspect.cleandoc(function.__doc__ or "")
            elif isinstance(member, bool):
                yield from (f"### `{name}`", f"`{member}`")


def _entry(name: str, value: Any, listed: set[int]) -> Iterator[str]:
    yield f"## `{name}`"
    if inspect.isroutine(value):
        yield from (_signature(name, value), inspect.getdoc(value) or "")
    elif inspect.isclass(value) and value.__module__.startswith("retape"):
        if issubclass(value, enum.Enum):
            yield ", ".join(f"`{member.name}`" for member in value)
        elif inspect.isfunction(value.__init__):
            yield _signature(name, value)
        if bases := [f"`{x.__name__}`" for x in value.__mro__[1:] if id(x) in listed]:
            yield f"A kind of {bases[0]}."
        yield from (inspect.cleandoc(value.__doc__ or ""), *_methods(value, listed))
    elif callable(value) or " at 0x" in repr(value):
        yield inspect.getdoc(value) or ""
    else:
        yield f"`{value!r}`"


def _outline(name: str) -> Iterator[str]:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    tree = ast.parse(Path(spec.origin).read_text())
    yield ast.get_docstring(tree) or ""
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            yield ", ".join(map("`{}`".format, ast.literal_eval(statement.value)))


def _repeats(members: dict[str, Any], others: dict[str, Any]) -> bool:
    return all(others.get(name) is value for name, value in members.items())


def pages() -> dict[str, str]:
    """The Markdown for each module. One that only repeats its package's names has no page."""
    names = [name for package in PACKAGES for name in _module_names(package)]
    names = sorted([*names, *ADDED])
    modules = {x: importlib.import_module(x) for x in names if x not in _NEED_CUDA}
    members = {name: _members(module) for name, module in modules.items()}
    listed = {id(value) for found in members.values() for value in found.values()}
    texts = {}
    for name in names:
        if name in _NEED_CUDA:
            parts = [*_outline(name)]
        elif _repeats(members[name], members.get(name.rpartition(".")[0], {})):
            continue
        else:
            parts = [inspect.getdoc(modules[name]) or ""]
            parts += [part for x in members[name].items() for part in _entry(*x, listed)]
        texts[name] = "\n\n".join(filter(None, [f"# `{name}`", *parts])) + "\n"
    return texts


def on_files(files: Any, config: Any) -> Any:
    """MkDocs's hook: add the pages, under the last heading of the navigation."""
    from mkdocs.structure.files import File  # type: ignore[import-not-found, unused-ignore]

    (section,) = config.nav[-1].values()
    for name, text in pages().items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))
        section.append({name: f"reference/{name}.md"})
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """MkDocs's hook: the site holds only docs/, so a link out of it becomes plain text."""
    return re.sub(r"\[([^]]+)\]\(\.\./[^)]*\)", r"\1", markdown)
