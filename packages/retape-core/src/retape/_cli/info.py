"""What is installed."""

from __future__ import annotations

import importlib.metadata
import platform
from collections import Counter
from collections.abc import Iterator

import retape
from retape import cuda
from retape._cli.table import print_table
from retape._core.registry import CORE, registry
from retape._devices import cache
from retape._devices.cpu import pool, target


def _version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _rows() -> Iterator[tuple[str, str]]:
    yield "retape", retape.__version__
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in ("numpy", "numba", "llvmlite", "numba-cuda", "cuda-bindings", "torch"):
        yield name, _version(name)

    yield "cpu", f"{target.NAME}, {pool.thread_count()} threads, {8 * target.VECTOR_BYTES}-bit SIMD"
    if reason := cuda._why_unavailable():
        yield "cuda", f"unavailable: {reason}"
    for index in range(cuda.device_count()):
        yield f"cuda:{index}", cuda.get_device_name(index)

    sizes = [path.stat().st_size for path in cache.directory().glob("*.kernel")]
    yield "kernel cache", f"{cache.directory()} ({len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB)"

    ops = Counter(plugin for _, plugin in registry.ops.values())
    names = Counter(export.plugin for export in registry.exports.values())
    for plugin in (CORE, *registry.plugin_names()):
        yield f"plugin {plugin}", f"{ops[plugin]} ops, {names[plugin]} functions and methods"
    for plugin, error in registry.failures.items():
        yield f"plugin {plugin}", f"failed to load: {error!r}"


def run() -> int:
    print_table(list(_rows()))
    return 0
