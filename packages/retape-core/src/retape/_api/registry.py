"""Finds plugins through pluggy, once, and installs the ops and functions that they provide."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import inspect
import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from retape._api import absent, conventions
from retape._core.op import Op
from retape._core.tensor import Tensor
from retape._exported.providers import PROVIDED
from retape._runtime.locks import building

_F = TypeVar("_F")

CORE = "core"
NAMESPACES = {
    "retape": "retape",
    "F": "retape.nn.functional",
    "linalg": "retape.linalg",
    "cuda": "retape.cuda",
    "distributed": "retape.distributed",
    "collectives": "retape.distributed.nn.functional",
}

hookimpl = pluggy.HookimplMarker("retape")
_hookspec = pluggy.HookspecMarker("retape")


class _Hooks:
    """What a plugin may implement."""

    @_hookspec
    def retape_modules(self) -> Any:
        """Modules whose ops and exported functions become part of retape. Called at import.

        Without this hook, they are those of the entry point's own module.
        """

    @_hookspec
    def retape_kernels(self, device_type: str) -> None:
        """Import the planners for a device. Called when one of the plugin's ops first lacks one."""

    @_hookspec
    def retape_samples(self) -> Any:
        """The plugin's samples for the conformance kit."""


@dataclass(frozen=True)
class Export:
    namespace: str
    name: str
    value: Any
    plugin: str


def export(*places: str) -> Callable[[_F], _F]:
    """Mark a function for `retape`, `Tensor`, `F` (`nn.functional`), `linalg`, `cuda`,
    `distributed` or `collectives` (`distributed.nn.functional`).

    A place such as `"Tensor.__add__"` also gives the name to use there.
    """

    def mark(function: Any) -> Any:
        for place in places:
            if place.partition(".")[0] not in (*NAMESPACES, "Tensor"):
                raise ValueError(f"export: {place!r} is not in Tensor, {', '.join(NAMESPACES)}")
        function._exported_to = (*getattr(function, "_exported_to", ()), *places)
        return function

    return mark


class Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("retape")
        self.manager.add_hookspecs(_Hooks)
        self.ops: dict[str, tuple[Op, str]] = {}
        self.exports: dict[tuple[str, str], Export] = {}
        self.failures: dict[str, BaseException] = {}

    def load_entry_points(self) -> None:
        entries = sorted(importlib.metadata.entry_points(group="retape"), key=lambda e: e.name)
        with _importing_afresh({entry.module.partition(".")[0] for entry in entries}):
            for entry in entries:
                self._load(entry)
        self._explain_absences()

    def _load(self, entry: importlib.metadata.EntryPoint) -> None:
        try:
            plugin = entry.load()
            if not self.manager.is_registered(plugin):
                self.register(plugin, entry.name)
        except NameClashError:
            raise
        except (Exception, SystemExit) as error:
            self.failures[entry.name] = error
            self.manager.unregister(name=entry.name)  # or its misspelt hook fails the rest
            warnings.warn(
                f"the retape plugin {entry.name!r} ({entry.value}) failed to load and is "
                f"skipped; repair or uninstall it: {error!r}",
                stacklevel=1,
            )

    def absent_plugins(self) -> list[str]:
        """Those of retape's own plugins that are not installed, or failed to load."""
        return [name for name in PROVIDED if not self.manager.has_plugin(name)]

    def _explain_absences(self) -> None:
        remedies: dict[str, dict[str, str]] = defaultdict(dict)
        for plugin in self.absent_plugins():
            remedy = f"comes from a plugin that is not installed; install retape-{plugin}"
            if error := self.failures.get(plugin):
                remedy = f"comes from retape-{plugin}, which failed to load; repair it: {error!r}"
            for place in PROVIDED[plugin].split():
                namespace, _, name = place.partition(".")
                if (namespace, name) not in self.exports:  # another plugin may supply it
                    remedies[namespace][name] = remedy
        absent.explain_methods(remedies.pop("Tensor", {}))
        for namespace, found in remedies.items():
            absent.explain_functions(importlib.import_module(NAMESPACES[namespace]), found)

    def register(self, plugin: object, name: str) -> None:
        if self.manager.has_plugin(name):
            raise NameClashError(f"plugin {name!r}", self.manager.get_plugin(name), plugin)
        self.manager.register(plugin, name)
        self.manager.check_pending()
        itself = [plugin] if isinstance(plugin, ModuleType) else []
        for modules in self.call(name, "retape_modules") or [itself]:
            self.install(name, modules)

    def plugin_names(self) -> list[str]:
        return [name for name, _ in self.manager.list_name_plugin()]

    def call(self, plugin: str, hook: str, **arguments: Any) -> list[Any]:
        """Call one plugin's implementation of a hook; the list is empty if it has none."""
        others = [other for name, other in self.manager.list_name_plugin() if name != plugin]
        try:
            with building():  # hooks import modules, which a fork must not find half-made
                return list(self.manager.subset_hook_caller(hook, others)(**arguments))
        except Exception as error:
            error.add_note(f"This came from the hook {hook} of the retape plugin {plugin!r}.")
            raise

    def install(self, plugin: str, modules: Iterable[ModuleType]) -> None:
        for module in modules:
            package = module.__name__.partition(".")[0]
            for value in list(vars(module).values()):
                if str(getattr(value, "__module__", "")).partition(".")[0] != package:
                    continue  # imported from elsewhere
                if isinstance(value, Op):
                    self._install_op(plugin, value)
                for place in getattr(value, "_exported_to", ()):
                    namespace, _, name = place.partition(".")
                    self._install_export(Export(namespace, name or value.__name__, value, plugin))

    def _install_op(self, plugin: str, op: Op) -> None:
        present, owner = self.ops.setdefault(op.name, (op, plugin))
        if present is not op:
            raise NameClashError(f"op {op.name!r}", owner, plugin)
        op._load_kernels = lambda kind: self.call(plugin, "retape_kernels", device_type=kind)

    def _install_export(self, export: Export) -> None:
        namespace, name = export.namespace, export.name
        home = Tensor if namespace == "Tensor" else importlib.import_module(NAMESPACES[namespace])
        present = self.exports.get((namespace, name))
        held = present.value if present else vars(home).get(name, export.value)
        if held is not export.value and not isinstance(held, absent.AbsentMethod):
            owner = present.plugin if present else CORE
            raise NameClashError(f"{namespace}.{name}", owner, export.plugin)
        self.exports[namespace, name] = export
        value = export.value
        if inspect.isfunction(value) and home is Tensor:
            value = conventions.as_method(name, value)
        elif inspect.isfunction(value):
            value = conventions.as_function(NAMESPACES[namespace], name, value)
        setattr(home, name, value)


@contextlib.contextmanager
def _importing_afresh(packages: Collection[str]) -> Iterator[None]:
    """Set aside the modules of these packages that are half-made, because they are importing us.

    When their own import ends, Python hands out the complete copies that have taken their place.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    running = {str(f.f_globals.get("__name__")) for f in frames if f.f_code.co_name == "<module>"}
    prefixes = tuple(f"{name}." for name in running if name.partition(".")[0] in packages)
    aside = {n: sys.modules.pop(n) for n in list(sys.modules) if f"{n}.".startswith(prefixes)}
    try:
        yield
    finally:
        for name, module in aside.items():
            sys.modules.setdefault(name, module)


class NameClashError(RuntimeError):
    def __init__(self, what: str, first: object, second: object) -> None:
        super().__init__(f"{what} is claimed by both {first!r} and {second!r}; uninstall one")


registry = Registry()
