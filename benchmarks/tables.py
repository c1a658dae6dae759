"""A report's measurements as Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.contender import PEERS
from benchmarks.tasks import MODES

_Record = dict[str, Any]
SPEED_HEAD = (
    "| Task | Mode | retape | PyTorch | Compiled peers | To PyTorch | To their best | Of peak |"
    "\n| --- | --- | ---: | ---: | --- | ---: | ---: | ---: |"
)


def duration(times: Sequence[float]) -> str:
    seconds = float(np.median(times))
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """Taken in each round, so that the machine's drift cancels."""
    ratios = np.divide(theirs, ours)
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def head(*titles: str) -> str:
    """The first column is text, and the others are figures."""
    return f"{line(*titles)}\n{line('---', *['---:'] * (len(titles) - 1))}"


def _fastest(row: _Record, names: Sequence[str]) -> list[_Record]:
    """The fastest variant of each of these contenders that took part, the fastest first."""
    ranked = sorted(row["contenders"], key=lambda record: float(np.median(record["seconds"])))
    firsts = {record["name"]: record for record in reversed(ranked)}
    return [x for x in ranked if x["name"] in names and firsts[x["name"]] is x]


def speed_lines(row: _Record) -> Iterator[str]:
    (eager,), compiled = _fastest(row, PEERS[:1]), _fastest(row, PEERS[1:])
    for ours in _fastest(row, MODES):
        times, peers = ours["seconds"], [] if ours["name"] == "eager" else compiled
        work = row.get("operations", 0) / np.median(times)
        yield line(
            row["task"],
            ours["name"],
            duration(times),
            duration(eager["seconds"]),
            ", ".join(f"{peer['name']} {duration(peer['seconds'])}" for peer in peers),
            ratio(eager["seconds"], times),
            ratio(peers[0]["seconds"], times) if peers else "",
            f"{work / row['peak_operations_per_second']:.0%}" if work else "",
        )


def cost_lines(rows: Sequence[_Record]) -> Iterator[str]:
    if not any("start" in record for row in rows for record in row["contenders"]):
        return
    yield line("Task", "Contender", "To the end of the third step", "Peak host memory")
    yield line("---", "---", "---:", "---:")
    for row in rows:
        for record in _fastest(row, (*MODES, *PEERS)):
            if "start" in record:
                name = f"{record['name']} {record['variant']}".strip()
                yield line(
                    row["task"], name, f"{record['start']:.1f} s", f"{record['bytes'] / 1e9:.2f} GB"
                )
