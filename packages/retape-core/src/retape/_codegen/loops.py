"""The device-independent half of the map and reduce templates.

A scalar function and its buffers become one `Loop`, which a backend turns into one kernel that
does every stage of a row before the next. When rows are too few or too long for that, each stage
is cut into pieces and launched by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from retape._codegen.complexes import split
from retape._codegen.program import Program, linearize
from retape._codegen.scalar import Over, Scalar, as_tuple, substitute, topological
from retape._runtime import dtypes, layout
from retape._runtime.buffer import Buffer
from retape._runtime.dtypes import Number
from retape._runtime.layout import Shape

if TYPE_CHECKING:
    from retape._runtime.plan import Plan

POSITION = -1
"""The slot of an int64 input with no memory: its value is its own offset."""

_Stores = Sequence[tuple[Buffer, Scalar]]


class Loop(NamedTuple):
    """Stores `program.results` to `outputs`. Every buffer has the shape `kept + reduced`.

    `kept` has at least one axis; `reduced` has none in a map. `along_rows` says that memory is
    contiguous along the last reduced axis rather than the last kept one.
    """

    program: Program
    numbers: tuple[Number, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    kept: Shape
    reduced: Shape
    along_rows: bool


class Cuts(NamedTuple):
    """One axis of a reduction falls into `pieces` runs, each of `strands` interleaved parts."""

    pieces: int
    strands: int = 1


def over(shape: Shape, dims: Shape) -> Over:
    sizes = tuple(size if dim in dims else 1 for dim, size in enumerate(shape))
    position = Buffer(POSITION, sizes, layout.dense_strides(sizes), dtypes.int64)

    def first_of(x: Scalar) -> Scalar:
        source = x._detail
        if isinstance(source, Buffer):  # a shape rule has only a spec, and reads nothing
            source = source.strided(_collapsed(shape, dims), source.expand(shape).strides)
        return Scalar("input", x.dtype, detail=source, varies=False)

    return Over(math.prod(sizes), element(position, len(shape), dims), first_of)


def element(source: Any, rank: int, dims: Shape) -> Scalar:
    """The scalar that stands for each element of a buffer or spec, broadcast to `rank`."""
    shape = (1,) * (rank - source.ndim) + tuple(source.shape)
    return Scalar("input", source.dtype, detail=source, varies=any(shape[d] != 1 for d in dims))


def plan_loop(
    plan: Plan,
    function: Callable[..., Any],
    inputs: Sequence[Buffer | None],
    outputs: Sequence[Buffer],
    dims: Shape,
) -> None:
    shape = layout.broadcast_shapes(plan._name, [b.shape for b in (*inputs, *outputs) if b])
    values = [buffer and element(buffer, len(shape), dims) for buffer in inputs]
    results = as_tuple(function(over(shape, dims), *values))
    _launch(plan, split(list(zip(outputs, results, strict=True))), shape, dims, {})


def make_loop(
    stores: _Stores,
    shape: Shape,
    dims: Shape,
    known: Mapping[Scalar, Buffer],
    *,
    view: Callable[[Buffer], Buffer] | None = None,
    reorder: bool = True,
) -> Loop:
    """Without `reorder`, the loop visits `kept` and `reduced` in the row-major order of `shape`."""
    for buffer, value in stores:
        if buffer.dtype is not value.dtype:
            raise TypeError(f"a scalar function gave {value.dtype} for a {buffer.dtype} output")
    program, inputs, numbers = linearize(tuple(value for _, value in stores), known)
    inputs = [view(buffer) if view else buffer for buffer in inputs]
    outputs = [buffer for buffer, _ in stores]
    return loop_of(program, numbers, inputs, outputs, shape, dims, reorder=reorder)


def loop_of(
    program: Program,
    numbers: Sequence[Number],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    shape: Shape,
    dims: Shape = (),
    *,
    reorder: bool = True,
) -> Loop:
    """`make_loop`, for a function that is a program already."""
    buffers = [buffer.expand(shape) for buffer in (*inputs, *outputs)]
    order = _walk_order(shape, buffers[len(inputs) :] + buffers[: len(inputs)], reorder)
    kept, kept_strides = _coalesced(shape, buffers, [d for d in order if d not in dims])
    if dims:
        reduced, strides = _coalesced(shape, buffers, [d for d in order if d in dims])
    else:
        reduced, strides = (), [()] * len(buffers)
    buffers = [
        buffer.strided(kept + reduced, outer + inner)
        for buffer, outer, inner in zip(buffers, kept_strides, strides)
    ]
    innermost = next((dim for dim in reversed(order) if shape[dim] != 1), None)
    ins, outs = tuple(buffers[: len(inputs)]), tuple(buffers[len(inputs) :])
    return Loop(program, tuple(numbers), ins, outs, kept, reduced, innermost in dims)


def _walk_order(shape: Shape, buffers: list[Buffer], reorder: bool) -> Shape:
    wide = [dim for dim, size in enumerate(shape) if size != 1]
    strides = [_picked(x.strides, wide) for x in buffers if reorder and x._slot != POSITION]
    strides.sort(key=lambda steps: steps.count(0))
    return tuple([wide[i] for i in layout.memory_order(_picked(shape, wide), strides)])


def _coalesced(shape: Shape, buffers: list[Buffer], axes: list[int]) -> tuple[Shape, list[Shape]]:
    return layout.coalesce(_picked(shape, axes), [_picked(x.strides, axes) for x in buffers])


def _picked(values: Shape, axes: list[int]) -> Shape:
    return tuple(map(values.__getitem__, axes))


def _collapsed(shape: Shape, dims: Shape) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def _reductions(roots: Iterable[Scalar], known: Container[Scalar]) -> list[Scalar]:
    return [n for n in topological(tuple(roots), known) if n._op == "reduce" and n not in known]


def _launch(
    plan: Plan, stores: _Stores, shape: Shape, dims: Shape, known: dict[Scalar, Buffer]
) -> None:
    if 0 in _collapsed(shape, dims):
        return
    if not _reductions((value for _, value in stores), known):
        for varies, extent in (True, shape), (False, _collapsed(shape, dims)):
            group = [store for store in stores if store[1]._varies is varies]
            if group and 0 not in extent:
                _launch_map(plan, group, extent if dims else shape, known)
        return
    loop = make_loop(stores, shape, dims, known)
    if not dims:  # reducing over no axis is reducing over one of size 1
        loop = make_loop(stores, (1, *shape), (0,), known)
    if (cuts := plan._backend.cuts(loop)).pieces > 1:
        _launch_in_stages(plan, stores, shape, dims, cuts, dict(known))
    else:
        plan._backend.launch_loop(plan, loop)


def _launch_map(plan: Plan, stores: _Stores, shape: Shape, known: dict[Scalar, Buffer]) -> None:
    plan._backend.launch_loop(plan, make_loop(stores, shape, (), known))


def _launch_in_stages(
    plan: Plan, stores: _Stores, shape: Shape, dims: Shape, cuts: Cuts, known: dict[Scalar, Buffer]
) -> None:
    roots = tuple(value for _, value in stores)
    while waiting := _reductions(roots, known):
        ready = [node for node in waiting if not _reductions(node._args, known)]
        partials = _launch_pieces(plan, ready, shape, dims, cuts, known)
        totals = {
            n: Scalar("reduce", n.dtype, (element(part, part.ndim, (0,)),), n._detail, varies=False)
            for n, part in zip(ready, partials)
        }
        settled = _settled_by(ready, roots, known)
        buffers = [plan.scratch(_collapsed(shape, dims), node.dtype) for node in settled]
        combining = list(zip(buffers, substitute(settled, totals, known)))
        _launch(plan, combining, partials[0].shape, (0,), known)
        known |= zip(settled, buffers)
    _launch(plan, stores, shape, dims, known)


def _settled_by(
    ready: list[Scalar], roots: tuple[Scalar, ...], known: dict[Scalar, Buffer]
) -> tuple[Scalar, ...]:
    """The last per-row values that follow from `ready`, so that later sweeps only load them."""
    nodes = topological(roots, {*known, *ready})
    fresh, blocked = set(ready), set[Scalar]()
    for node in nodes:
        if node not in known and node not in fresh:
            if node._varies or node._op == "reduce" or blocked.intersection(node._args):
                blocked.add(node)
            elif fresh.intersection(node._args):
                fresh.add(node)
    used = {arg for node in blocked for arg in node._args}.union(roots)
    return tuple(node for node in nodes if node in fresh and node in used)


def _launch_pieces(
    plan: Plan,
    nodes: list[Scalar],
    shape: Shape,
    dims: Shape,
    cuts: Cuts,
    known: dict[Scalar, Buffer],
) -> list[Buffer]:
    """Reduce each piece of one axis, into buffers with a new first axis that counts pieces."""
    pieces, strands = cuts
    enough = [dim for dim in dims if shape[dim] >= pieces]
    axis = min(enough) if enough else max(dims, key=shape.__getitem__)
    length = layout.ceil_div(shape[axis], pieces)
    if length > 16:  # keeps every piece as aligned as the whole
        length = layout.ceil_div(length, 16) * 16
    whole, rest = divmod(shape[axis], length)
    strands = math.gcd(strands, length)
    outline = (whole * strands + (rest > 0), *_collapsed(shape, dims))
    partials = [plan.scratch(outline, node.dtype) for node in nodes]

    def launch(first: int, count: int, size: int, apart: int) -> None:
        def view(buffer: Buffer) -> Buffer:
            run = buffer.expand(shape).narrow(axis, first * length, size)
            step, part = run.strides[axis], run.narrow(axis, 0, size // apart, apart)
            return part.strided((count, apart, *part.shape), (step * length, step, *part.strides))

        places = (part.narrow(0, first * strands, count * apart) for part in partials)
        stores = [(x.reshape((count, apart, *outline[1:])), n) for x, n in zip(places, nodes)]
        extent = (count, apart, *shape[:axis], size // apart, *shape[axis + 1 :])
        loop = make_loop(stores, extent, tuple(dim + 2 for dim in dims), known, view=view)
        plan._backend.launch_loop(plan, loop)

    launch(0, whole, length, strands)
    if rest:
        launch(whole, 1, rest, 1)
    return partials
