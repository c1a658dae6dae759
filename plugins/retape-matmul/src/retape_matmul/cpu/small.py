"""A batch of matrices whose rows fit in one vector. Packing would cost more than their products."""

from __future__ import annotations

from typing import Any

from retape.plugin import Plan, ceil_div, cpu
from retape_matmul.contraction import Contraction
from retape_matmul.cpu.microkernels import Window, lanewise_tile
from retape_matmul.cpu.sliding import in_tiles

_ROWS, _MOST_SIZE, _FEWEST_BATCHES = 4, 32, 8
_multiply = lanewise_tile(1, 0, Window(_ROWS))


def is_small(problem: Contraction) -> bool:
    (batches, m, n, k), lanes = problem.sizes, cpu.VECTOR_BYTES // problem.out.dtype.itemsize
    fits = batches >= _FEWEST_BATCHES and max(m, k) <= _MOST_SIZE and n <= lanes
    return fits and problem.b_axes[2].run == n


@cpu.kernel
def multiply_small(start: int, stop: int, a: Any, b: Any, out: Any, sizes: Any) -> None:
    """An operand is a pointer, and the offsets of its batches, of any rows and of any terms."""
    rows, columns, terms = sizes
    for batch in range(start, stop):
        left, right, result = a[0] + a[1][batch], b[0] + b[1][batch], out[0] + out[1][batch]
        for row in range(0, rows, _ROWS):
            _multiply(
                (right, b[2]), (left, a[2] + row, a[3]), (result, out[2] + row), (terms, columns)
            )


def plan_small(plan: Plan, problem: Contraction) -> None:
    (batches, m, n, k), epilogue = problem.sizes, problem.epilogue
    direct = epilogue.only_stores and problem.out_axes[2].run == n
    sums = problem.out if direct else plan.scratch(problem.out.shape, problem.out.dtype)
    (a_batch, a_rows, a_terms), (b_batch, b_terms, _) = problem.a_axes, problem.b_axes
    out_batch, out_rows, _ = problem.axes_of_result(sums)
    a_lines, out_lines = (plan.table(in_tiles(x.offsets(), m, _ROWS)) for x in (a_rows, out_rows))
    plan.launch(
        multiply_small,
        (problem.a, plan.table(a_batch.offsets()), a_lines, plan.table(a_terms.offsets())),
        (problem.b, plan.table(b_batch.offsets()), plan.table(b_terms.offsets())),
        (sums, plan.table(out_batch.offsets()), out_lines),
        (a_lines.numel, n, k),
        count=batches,
        grain=ceil_div(1 << 14, m * k),
    )
    if not direct:
        plan.map(epilogue.function, [sums, *epilogue.operands], epilogue.outputs)
