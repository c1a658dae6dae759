from retape.plugin import Buffer, Plan, Pointer, cpu
from retape_scan import scan


@cpu.kernel
def forward(start: int, stop: int, a: Pointer, x: Pointer, h: Pointer, width: int, n: int) -> None:
    for row in range(0, n, width):
        for i in range(row + start, row + stop):
            h[i] = a[i] * (h[i - width] if row else cpu.cast(0, h)) + x[i]


@scan.planner("cpu", dense=True)
def _(plan: Plan, a: Buffer, x: Buffer, h: Buffer) -> None:
    width = h.numel // h.shape[0]
    plan.launch(forward, a, x, h, width, h.numel, count=width, grain=256)
