from functools import partial
from typing import Any

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cuda
from retape_scan import scan, scan_backward, scan_double_backward


@cuda.jit
def forward(buffers: tuple[Pointer, ...], width: int, n: int) -> None:
    a, x, h = buffers
    column, state = cuda.global_index(), cuda.element_type(h)(0)
    if column < width:
        for i in range(column, n, width):
            h[i] = state = a[i] * state + x[i]


@cuda.jit
def backward(buffers: tuple[Pointer, ...], width: int, n: int) -> None:
    dh, a, h, da, dx = buffers
    column, zero = cuda.global_index(), cuda.element_type(h)(0)
    carried = zero
    if column < width:
        for i in range(n - width + column, -1, -width):
            dx[i] = total = dh[i] + carried
            da[i] = total * (h[i - width] if i >= width else zero)
            carried = a[i] * total


@cuda.jit
def double_backward(buffers: tuple[Pointer, ...], width: int, n: int) -> None:
    u, v, a, h, dx, for_dh, for_a, for_h = buffers
    column, zero = cuda.global_index(), cuda.element_type(h)(0)
    state = zero
    if column < width:
        for i in range(column, n, width):
            for_a[i] = dx[i] * state
            for_dh[i] = state = a[i] * state + u[i] * (h[i - width] if i >= width else zero) + v[i]
            for_h[i] = u[i + width] * dx[i + width] if i + width < n else zero


def _thread_per_column(kernel: Any, plan: Plan, *buffers: Buffer) -> None:
    n = buffers[0].numel
    width = n // buffers[0].shape[0]
    plan.launch(kernel, buffers, width, n, grid=ceil_div(width, 128), block=128)


scan.planner("cuda", dense=True)(partial(_thread_per_column, forward))
scan_backward.planner("cuda", dense=True)(partial(_thread_per_column, backward))
scan_double_backward.planner("cuda", dense=True)(partial(_thread_per_column, double_backward))
