"""How much more memory the process can use.

Linux grants more than it has, and kills the process that then touches it, so we have to ask first.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

# By the controllers that /proc/self/cgroup names: the mount, the limit, and what is not file cache.
_CGROUP_VERSIONS = {
    "": ("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}
_UNLIMITED = 2**62


class AvailableMemory:
    """The machine's memory, and the limits of the containers and jobs that the process is in."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._meminfo, self._groups = root / "proc/meminfo", list(_limited_groups(root))

    def left(self, reserved: int) -> int:
        """In bytes. The system does not count what we have `reserved` until it is touched."""
        bounds = [_UNLIMITED]
        with contextlib.suppress(OSError):  # other systems swap instead
            machine = self._meminfo.read_text()
            bounds.append(1024 * _sum(machine, "MemAvailable", "SwapFree"))
            bounds.append(1024 * _sum(machine, "MemTotal", "SwapTotal") - reserved)
            for limit, statistics, fields in self._groups:
                bounds.append(limit - max(_sum(statistics.read_text(), *fields), reserved))
        return min(bounds)


def _limited_groups(root: Path) -> Iterator[tuple[int, Path, tuple[str, ...]]]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in _CGROUP_VERSIONS:
            mount, name, fields = _CGROUP_VERSIONS[controllers]
            own = Path(path.lstrip("/"))
            for folder in (root / mount / group for group in (own, *own.parents)):
                limit = _read(folder / name).strip()
                if limit.isdecimal() and int(limit) < _UNLIMITED:
                    yield int(limit), folder / "memory.stat", fields


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def _sum(table: str, *fields: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{'|'.join(fields)}):? +(\d+)", table, re.MULTILINE)))
