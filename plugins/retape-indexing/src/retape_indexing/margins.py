"""Where the margins of a padded buffer lie, and the copies that fill them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from retape.plugin import Buffer, Plan, import_lazily

Shape = tuple[int, ...]
_THIN_MARGINS, _SHORT_ROW = 32, 1024  # elements


def margins_of(
    whole: Buffer, before: Shape, after: Shape, mode: str
) -> Iterator[tuple[Buffer, Buffer]]:
    """Each margin with what it shows, which is inside the margins that come after it."""
    for dim in reversed(range(whole.ndim)):
        part = inside(whole, before[:dim], after[:dim])
        first, stop = before[dim], whole.shape[dim] - after[dim]
        starts, step = {
            "reflect": ((2 * first, stop - 2), -1),
            "replicate": ((first, stop - 1), 0),
            "circular": ((stop - first, first), 1),
        }[mode]
        for place, width, start in zip((0, stop), (first, after[dim]), starts):
            if width:
                source = part.narrow(dim, start, width if step else 1, step)
                yield part.narrow(dim, place, width), source


def inside(whole: Buffer, before: Shape, after: Shape) -> Buffer:
    for dim, (first, last) in enumerate(zip(before, after)):
        whole = whole.narrow(dim, first, whole.shape[dim] - first - last)
    return whole


def plan_padding(
    plan: Plan, x: Buffer, out: Buffer, before: Shape, after: Shape, filling: Buffer | str
) -> None:
    """`filling` is the margins' one value, or the mode in which they show `x`."""
    dim = next((dim for dim in reversed(out.order) if before[dim] or after[dim]), None)
    if plan.device_type == "cpu" and dim is not None and _has_short_rows(x, out, dim):
        first = before[dim]
        before, after = ((*side[:dim], 0, *side[dim + 1 :]) for side in (before, after))
        plan_rows = import_lazily("retape_indexing.cpu_margins").plan_rows
        plan_rows(plan, x, inside(out, before, after), dim, first, filling)
    else:
        plan.copy(x, inside(out, before, after))
    if isinstance(filling, str):
        for margin, source in margins_of(out, before, after, filling):
            plan.copy(source, margin)
        return
    for dim, (first, last) in enumerate(zip(before, after)):
        part = inside(out, before[:dim], after[:dim])
        plan.copy(filling, part.narrow(dim, 0, first))
        plan.copy(filling, part.narrow(dim, part.shape[dim] - last, last))


def _has_short_rows(x: Buffer, out: Buffer, dim: int) -> bool:
    """Whether `dim` and all inside it make a short, dense row of both, with thin margins."""
    inner = out.order[out.order.index(dim) :]
    run = math.prod(out.shape[d] for d in inner[1:])
    return (
        x.numel > 0
        and out.is_dense(out.order)
        and all(x.shape[d] == 1 or x.strides[d] == out.strides[d] for d in inner)
        and x.shape[dim] * run <= _SHORT_ROW
        and (out.shape[dim] - x.shape[dim]) * run <= _THIN_MARGINS
    )
