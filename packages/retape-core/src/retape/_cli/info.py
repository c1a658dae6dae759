"""What is installed."""

from __future__ import annotations

import importlib.metadata
import platform
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import retape
from retape import cuda
from retape._api.registry import CORE, registry
from retape._cli.table import print_table
from retape._runtime import cache
from retape._runtime.cpu import pool, target

_ABSENT = "not installed"


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return _ABSENT


def _versions() -> Iterator[tuple[str, str]]:
    yield "retape", f"{retape.__version__} in {Path(retape.__file__).parent}"
    if _ABSENT not in (_version("retape"), _version("retape-core")):
        yield "warning", "retape and retape-core own the same files; uninstall both, install one"
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in ("numpy", "numba", "llvmlite", "numba-cuda", "cuda-bindings", "torch"):
        yield name, _version(name)


def _devices() -> Iterator[tuple[str, str]]:
    yield "cpu", f"{target.NAME}, {pool.thread_count()} threads, {8 * target.VECTOR_BYTES}-bit SIMD"
    try:
        if reason := cuda._why_unavailable():
            yield "cuda", f"unavailable: {reason}"
        for index in range(cuda.device_count()):
            yield f"cuda:{index}", cuda.get_device_name(index)
    except (RuntimeError, ValueError) as error:  # a GPU that cannot be opened, or a bad setting
        yield "cuda", f"unavailable: {error}"


def _cache() -> Iterator[tuple[str, str]]:
    sizes = [path.stat().st_size for path in cache.directory().glob("*.kernel")]
    yield "kernel cache", f"{cache.directory()} ({len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB)"


def _plugins() -> Iterator[tuple[str, str]]:
    ops = Counter(plugin for _, plugin in registry.ops.values())
    names = Counter(export.plugin for export in registry.exports.values())
    origins = {
        entry.name: f", from {entry.dist.name} {entry.dist.version}"
        for entry in importlib.metadata.entry_points(group="retape")
        if entry.dist
    }
    for plugin in (CORE, *registry.plugin_names()):
        counts = f"{ops[plugin]} ops, {names[plugin]} functions and methods"
        yield f"plugin {plugin}", counts + origins.get(plugin, "")
    for plugin, error in registry.failures.items():
        yield f"plugin {plugin}", f"failed to load: {error!r}{origins.get(plugin, '')}"
    for plugin in registry.absent_plugins():
        if plugin not in registry.failures:
            yield f"plugin {plugin}", f"{_ABSENT}; it is in retape-{plugin}"


def run() -> int:
    print_table([*_versions(), *_devices(), *_cache(), *_plugins()])
    return 0
