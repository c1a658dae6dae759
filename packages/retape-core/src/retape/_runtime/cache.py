"""Compiled kernels on disk, under a key that covers everything they were built from.

An entry is a checksum and then the code. It is run as it is, so only its user may have written it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from retape._runtime import debug, settings
from retape._runtime.locks import building

_DIGEST_BYTES = 32
_DEFAULT_LIMIT = 512 << 20
_OWN_FILE = re.compile(r"[0-9a-f]{40}\.kernel(\w+\.draft)?")  # a killed process leaves its draft

builds = 0  # how many entries this process has not found
_allowances: dict[Path, int] = {}  # what this process may add to a folder before measuring it


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RETAPE_CACHE_DIR") or Path(home, "retape"))


def size_limit() -> int:
    limit = settings.megabytes("RETAPE_CACHE_MB")
    return _DEFAULT_LIMIT if limit is None else limit


def cached(name: str, key: object, build: Callable[[], bytes], *, backend: str = "**") -> bytes:
    """What `build` gives, from disk if it was built before. `repr(key)` must cover its inputs.

    The source of the runtime and the code generator is part of every key, or all but the other
    backends' if `backend` names one.
    """
    global builds
    identity = hashlib.sha256(repr((key, _own_source(backend))).encode())
    path = directory() / f"{identity.hexdigest()[:40]}.kernel"

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(identity.digest() + code).digest()

    usable = _prepare(path.parent)
    stored = _load(path) if usable else b""
    if stored[:_DIGEST_BYTES] == checksum(stored[_DIGEST_BYTES:]):
        return stored[_DIGEST_BYTES:]
    with building():
        start = time.perf_counter()
        code = build()
        builds += 1
        milliseconds = 1e3 * (time.perf_counter() - start)
        debug.log(debug.COMPILES, f"compiled {name} in {milliseconds:.0f} ms")
        if usable:
            _store(path, checksum(code) + code)
    return code


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _prepare(folder: Path) -> bool:
    """Make the folder, and tell whether it can be trusted."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return True
        _warn(folder, "is ignored, since another user could put code there", "run chmod 700 on it")
    except OSError as error:
        _warn(folder, f"cannot be made ({error.strerror})", "mend that")
    return False


def _load(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):  # it may date from when the folder was shared
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(file.fileno())
            return file.read()
    return b""


def _store(path: Path, content: bytes) -> None:
    try:
        _make_room(path.parent, len(content))
        if len(content) > size_limit():
            return
        descriptor, draft = tempfile.mkstemp(".draft", path.name, path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except FileNotFoundError:  # another process has just made room, or cleared the cache
        pass
    except OSError as error:
        _warn(path.parent, f"cannot be written ({error.strerror})", "mend that")


def _make_room(folder: Path, nbytes: int) -> None:
    """Delete the entries that were used longest ago, leaving room for a few more than one."""
    if _allowances.get(folder, 0) < nbytes:
        _allowances[folder] = max(size_limit() // 16, nbytes)
        entries = []
        for entry in os.scandir(folder):
            with contextlib.suppress(FileNotFoundError):  # other processes delete too
                if _OWN_FILE.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
        total = _allowances[folder]
        for _, size, name in sorted(entries, reverse=True):
            total += size
            if total > size_limit():
                (folder / name).unlink(missing_ok=True)
    _allowances[folder] -= nbytes


@functools.lru_cache(maxsize=16)  # Numba resets Python's own memory of warnings
def _warn(folder: Path, problem: str, remedy: str) -> None:
    warnings.warn(
        f"the kernel cache {folder} {problem}, so every run will compile again; {remedy}, or set "
        "RETAPE_CACHE_DIR to a writable folder of your own",
        stacklevel=1,
    )


@functools.cache
def _own_source(backend: str) -> str:
    homes = [Path(__file__).parents[1] / name for name in ("_runtime", "_codegen")]
    patterns = "*.py", f"{backend}/**/*.py"
    files = sorted({file for home in homes for pattern in patterns for file in home.glob(pattern)})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
