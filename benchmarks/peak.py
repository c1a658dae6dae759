"""The CPU's peak speed: retape's tile of multiply-adds, on operands that stay in L1."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import retape
from retape.plugin import Buffer, Plan, Pointer, Spec, op

_TERMS, _TILES = 64, 200_000


def operations_per_second() -> float:
    from retape.plugin import cpu
    from retape_matmul.cpu.microkernels import TILE_ROWS, TILE_VECTORS, multiply_tile

    width, threads = TILE_VECTORS * cpu.VECTOR_BYTES // 4, retape.get_num_threads()

    @cpu.kernel
    def spin(start: int, stop: int, x: Pointer, out: Pointer, iota: Any, rows: Any) -> None:
        for task in range(start, stop):
            for _ in range(_TILES):
                result = out + task * TILE_ROWS * width, rows, TILE_ROWS, False
                multiply_tile((x, iota, iota, x, iota), (x, _TERMS, TILE_VECTORS), result)

    @op()
    def tiles(x: Spec) -> Spec:
        return x.like((threads, TILE_ROWS, width))

    @tiles.planner("cpu")
    def _(plan: Plan, x: Buffer, out: Buffer) -> None:
        iota, rows = plan.table(np.arange(_TERMS)), plan.table(np.arange(TILE_ROWS) * width)
        plan.launch(spin, x, out, iota, rows, count=threads)

    x, times = retape.randn(_TERMS * width), []
    for _round in range(6):
        start = time.perf_counter()
        tiles(x)
        times.append(time.perf_counter() - start)
    return float(2 * threads * _TILES * TILE_ROWS * width * _TERMS / np.median(times))
