"""Finds plugins through pluggy, once, and installs the ops and functions that they provide."""

from __future__ import annotations

import contextlib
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

from retape._api import absent, conventions, namespaces
from retape._api.autocasting import Autocast, with_casts
from retape._core.op import Op
from retape._core.state import HalfTypes
from retape._core.tensor import Tensor
from retape._exported.providers import PROVIDED
from retape._runtime.locks import building

_F = TypeVar("_F")

CORE = "core"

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
    def retape_autocast(self, device_type: str) -> Any:
        """An `Autocast` for the plugin's functions on a device, or None. Called at import."""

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
    """Mark a function or a class for `retape`, `Tensor`, `F` (`nn.functional`), `nn`, `optim`,
    `linalg`, `cuda`, `distributed`, `collectives` (`distributed.nn.functional`), or a `namespace`.

    A place such as `"Tensor.__add__"` also gives the name to use there.
    """

    def mark(value: Any) -> Any:
        value._exported_to = (*_places_of(value), *map(namespaces.split, places))
        return value

    return mark


def _places_of(value: object) -> tuple[tuple[str, str], ...]:
    """Its own, since the subclasses and instances of an exported class are not exported."""
    return tuple(getattr(value, "__dict__", {}).get("_exported_to", ()))


class Registry:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("retape")
        self.manager.add_hookspecs(_Hooks)
        self.ops: dict[str, tuple[Op, str]] = {}
        self.exports: dict[tuple[str, str], Export] = {}
        self.failures: dict[str, BaseException] = {}
        self._autocasts: dict[str, dict[str, Autocast]] = defaultdict(dict)
        self._claims: dict[tuple[object, str], tuple[object, str]] = {}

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
                namespace, _, name = place.rpartition(".")
                if (namespace, name) not in self.exports:  # another plugin may supply it
                    remedies[namespace][name] = remedy
        absent.explain_methods(remedies.pop("Tensor", {}))
        for namespace, found in remedies.items():
            absent.explain_functions(self._module(namespaces.module_name(namespace), CORE), found)

    def register(self, plugin: object, name: str) -> None:
        if self.manager.has_plugin(name):
            raise NameClashError(f"plugin {name!r}", self.manager.get_plugin(name), plugin)
        self.manager.register(plugin, name)
        self.manager.check_pending()
        itself = [plugin] if isinstance(plugin, ModuleType) else []
        for kind in HalfTypes._fields:
            for rules in self.call(name, "retape_autocast", device_type=kind):
                self._autocasts[name][kind] = rules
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
                for namespace, name in _places_of(value):
                    self._install_export(Export(namespace, name or value.__name__, value, plugin))

    def _install_op(self, plugin: str, op: Op) -> None:
        present, owner = self.ops.setdefault(op.name, (op, plugin))
        if present is not op:
            raise NameClashError(f"op {op.name!r}", owner, plugin)
        op._load_kernels = lambda kind: self.call(plugin, "retape_kernels", device_type=kind)

    def _install_export(self, export: Export) -> None:
        namespace, name, value = export.namespace, export.name, export.value
        module = namespaces.module_name(namespace)
        home = Tensor if namespace == "Tensor" else self._module(module, export.plugin)
        self._claim(home, name, value, export.plugin)
        self.exports[namespace, name] = export
        if inspect.isfunction(value) and (by_device := self._autocasts.get(export.plugin)):
            value = with_casts(value, **{kind: x._rule(name) for kind, x in by_device.items()})
        if inspect.isfunction(value) and home is Tensor:
            value = conventions.as_method(name, value)
        elif inspect.isfunction(value):
            value = conventions.as_function(module, name, value)
        setattr(home, name, value)
        if name not in (listed := vars(home).get("__all__", [name])) and not name.startswith("_"):
            listed.append(name)

    def _module(self, name: str, plugin: str) -> ModuleType:
        """The module of this name. It is made on first use, so a broken plugin leaves none."""
        if name in sys.modules:
            return sys.modules[name]
        above, _, stem = name.rpartition(".")
        parent = self._module(above, plugin)
        if (module := namespaces.find_module(name)) is None:
            self._claim(parent, stem, name, plugin)
            setattr(parent, stem, module := namespaces.add_module(name, parent))
        return module

    def _claim(self, home: Any, name: str, value: object, plugin: str) -> None:
        held, owner = self._claims.get((home, name)) or (vars(home).get(name, value), CORE)
        if held is not value and not isinstance(held, absent.AbsentMethod):
            raise NameClashError(f"{home.__name__}.{name}", owner, plugin)
        self._claims[home, name] = value, plugin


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
