"""Plans a contraction for a GPU: the order of its axes, its tiles, and split-K."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import retape
from retape.plugin import Buffer, Epilogue, Plan, ceil_div, cuda
from retape_matmul.contraction import Axes, Contraction, sum_parts
from retape_matmul.cuda_kernels import Tiling, kernel
from retape_matmul.cuda_pairs import in_pairs
from retape_matmul.cuda_panels import CHUNKS, THREADS, Panel
from retape_matmul.cuda_statistics import summer


class _Tile(NamedTuple):
    """`rate` estimates the multiply-adds per cycle of a multiprocessor that runs such tiles."""

    m: int
    n: int
    rate: int


# By item size, and whether tensor cores are used.
_TILES = {
    (4, True): (_Tile(64, 64, 230), _Tile(128, 64, 240), _Tile(64, 128, 240), _Tile(128, 128, 275)),
    (4, False): (_Tile(64, 64, 80), _Tile(128, 64, 100)),
    (8, False): (_Tile(64, 64, 40),),
}
# These and the TF32 rates are fitted to ResNet-50's convolutions on Hopper. They only rank choices.
_STEPS_TO_START_AND_FINISH, _CYCLES_TO_WAIT_IN_A_STEP = 6, 370
_CYCLES_TO_LAUNCH, _BYTES_PER_CYCLE = 2200, 8000
_SHORTEST_SPLIT, _MOST_SPLITS = 4, 512
_STAGES = 4, 3, 2
_SPLITS_TO_TIME, _APART = 4, 1.25  # for each tile; and the least ratio of their lengths
_WORTH_PACKING = 512  # uses of each element
_WORTH_VECTORS = 1024  # elements; smaller operands share one kernel, whatever their alignment
_VECTOR_BYTES, _SECTOR_BYTES = 16, 32
_LARGEST_32_BIT = 2**31 - 1024  # a block looks a few steps past the end


class _Choice(NamedTuple):
    """A kernel, and the steps along K that each of its blocks takes."""

    tiling: Tiling
    steps: int


def plan_tiled(plan: Plan, problem: Contraction, tf32: bool, tune: bool = False) -> None:
    kind, capability = problem.a.dtype, cuda.properties(plan).capability
    if kind.itemsize == 2:
        possible = kind is retape.float16 or capability >= 80
        works = possible and cuda.passes_trial(plan, _trial(kind))
        if works and (paired := in_pairs(plan, _in_order_of_the_larger(problem))):
            _plan(plan, paired, True, tune, kind.name)
            return
        problem, tf32 = problem.widened(plan), True  # which holds either dtype exactly
    tf32 = tf32 and problem.a.dtype is retape.float32 and capability >= 80
    _plan(plan, problem, tf32 and cuda.passes_trial(plan, _trial(retape.float32)), tune)


def _plan(
    plan: Plan, problem: Contraction, tensor_cores: bool, tune: bool = False, pairs: str = ""
) -> None:
    problem = _in_order_of_the_larger(problem)
    _, rows, columns = problem.out_axes
    if _sectors(rows, problem.out) < _sectors(columns, problem.out):
        problem = problem.transposed()
    problem = _with_a_packed(plan, _with_a_packed(plan, problem).transposed()).transposed()
    choices = _choices(problem, tensor_cores, cuda.properties(plan), pairs)
    _launch(plan, problem, _fastest(plan, problem, choices) if tune else choices[0])


def _launch(plan: Plan, problem: Contraction, choice: _Choice) -> None:
    (tiling, steps), (batches, m, n, k) = choice, problem.sizes
    a, b = (
        (side.a, *(cuda.walk(axes.shape, axes.strides, tiling.index) for axes in side.a_axes))
        for side in (problem, problem.transposed())
    )
    tiles = ceil_div(m, tiling.a.size), ceil_div(n, tiling.b.size)
    splits = ceil_div(k, steps * CHUNKS * tiling.a.lanes)

    epilogue = problem.epilogue
    if splits > 1:
        epilogue = Epilogue.storing(plan.scratch((splits, *problem.out.shape), problem.a.dtype))
    finish, argument, lanes = cuda.epilogue_routine(plan, epilogue, n)
    sum_lines, statistics = (splits == 1 and summer(plan, problem, tiling)) or (None, ())
    plan.launch(
        kernel(tiling, finish, sum_lines),
        *(a, b, argument, lanes.bit_length() - 1, problem.sizes, tiles, steps, statistics),
        grid=splits * batches * tiles[0] * tiles[1],
        block=THREADS,
        shared=tiling.shared_bytes,
    )
    if splits > 1:
        sum_parts(plan, epilogue.outputs[0], problem.epilogue)


def _fastest(plan: Plan, problem: Contraction, choices: Sequence[_Choice]) -> _Choice:
    """Times each tile at its likeliest splits. The epilogue is left out, so layers share times."""
    buffers, contenders = (problem.a, problem.b, problem.out), list[_Choice]()
    for choice in choices:
        rivals = [x.steps for x in contenders if x.tiling == choice.tiling]
        differs = all(max(x, choice.steps) >= _APART * min(x, choice.steps) for x in rivals)
        if differs and len(rivals) < _SPLITS_TO_TIME:
            contenders.append(choice)

    def planner(trial: Plan, choice: _Choice) -> None:
        a, b, out = (_stand_in(trial, x) for x in buffers)
        _launch(
            trial, dataclasses.replace(problem, a=a, b=b, epilogue=Epilogue.storing(out)), choice
        )

    layouts = [(x.shape, x.strides, x.dtype, x.aligned) for x in buffers]
    return cuda.fastest(plan, (layouts, problem.sizes), contenders, planner)


def _stand_in(plan: Plan, buffer: Buffer) -> Buffer:
    """Scratch memory with the buffer's strides and alignment."""
    back = sum((size - 1) * max(-stride, 0) for size, stride in zip(buffer.shape, buffer.strides))
    first = ceil_div(back, 8) * 8 + (not buffer.aligned)
    memory = plan.scratch((first + buffer.extent,), buffer.dtype)
    return memory.strided(buffer.shape, buffer.strides, first)


def _in_order_of_the_larger(problem: Contraction) -> Contraction:
    """Any order of a group's axes gives the same sums; take that of its larger buffer."""
    _, m, n, k = problem.sizes
    (_, a_m, a_k), (_, b_k, b_n) = problem.a_axes, problem.b_axes
    _, out_m, out_n = problem.out_axes

    def order(axes: Axes) -> list[int]:
        return sorted(range(len(axes.shape)), key=lambda dim: -abs(axes.strides[dim] or np.inf))

    by_m = order(a_m if k > n else out_m)
    by_n = order(b_n if k > m else out_n)
    by_k = order(a_k if problem.a.extent >= problem.b.extent else b_k)
    return problem.reordered(by_m, by_n, by_k)


def _sectors(axes: Axes, buffer: Buffer) -> tuple[float, int]:
    """The sectors of memory that neighbours along these axes touch, per element; and their span."""
    nearest = Axes(tuple(min(size, 16) for size in axes.shape[-4:]), axes.strides[-4:])
    offsets = nearest.offsets()[:16] * buffer.dtype.itemsize
    offsets -= offsets.min()
    return len(np.unique(offsets // _SECTOR_BYTES)) / len(offsets), int(offsets.max())


def _has_vectors(buffer: Buffer, along: Axes) -> bool:
    """Whether `along`, a group of the buffer's axes, falls into aligned vectors."""
    lanes = _VECTOR_BYTES // buffer.dtype.itemsize
    uneven = [
        sum(size > 1 and stride % lanes != 0 for size, stride in zip(axes.shape, axes.strides))
        for axes in (buffer, along)
    ]
    starts = along.offsets()[::lanes]
    whole = along.run % lanes == 0 and not (starts % lanes).any()
    return buffer.aligned and whole and uneven[0] == uneven[1]


def _with_a_packed(plan: Plan, problem: Contraction) -> Contraction:
    """Copy an operand that is much used and awkward to read, such as a permuted filter."""
    (_, m, k), a = problem.a_axes, problem.a
    if problem.sizes[2] < _WORTH_PACKING or a.numel > a.extent or k.size % 4:
        return problem
    if _has_vectors(a, k) or _has_vectors(a, m):
        return problem
    packed = plan.scratch(a.shape, a.dtype)
    plan.copy(a, packed)
    return dataclasses.replace(problem, a=packed)


def _choices(
    problem: Contraction, tensor_cores: bool, gpu: cuda.DeviceProperties, pairs: str = ""
) -> list[_Choice]:
    """Every tile that suits the GPU with every split of K, the one that should be fastest first."""
    (batches, m, n, k), itemsize = problem.sizes, problem.a.dtype.itemsize
    reach = max(problem.a.extent, problem.b.extent, *problem.sizes)
    index = np.int32 if reach < _LARGEST_32_BIT else np.int64
    a, b = (_largest_panel(side, tensor_cores) for side in (problem, problem.transposed()))
    step_k = CHUNKS * _VECTOR_BYTES // itemsize
    total = ceil_div(k, step_k)

    def cycles(tile: _Tile, steps: int) -> float:
        splits = ceil_div(total, steps)
        blocks = splits * batches * ceil_div(m, tile.m) * ceil_div(n, tile.n)
        turns = ceil_div(blocks, gpu.multiprocessors)
        waiting = ceil_div(turns, occupancy(tilings[tile])) * _CYCLES_TO_WAIT_IN_A_STEP
        step = turns * step_k * tile.m * tile.n / tile.rate + waiting
        traffic = 2 * splits * problem.out.numel * itemsize / _BYTES_PER_CYCLE
        summing = (splits > 1) * (_CYCLES_TO_LAUNCH + traffic)
        return step * (steps + _STEPS_TO_START_AND_FINISH) + summing

    def occupancy(tiling: Tiling) -> int:
        return min(gpu.blocks_with(tiling.shared_bytes), tiling.blocks_per_sm)

    tilings: dict[_Tile, Tiling] = {}
    for tile in _TILES[itemsize, tensor_cores]:
        panels = a._replace(size=tile.m), b._replace(size=tile.n)
        deepest_first = (Tiling(*panels, tensor_cores, index, stages, pairs) for stages in _STAGES)
        tiling = max(deepest_first, key=occupancy)
        suits = occupancy(tiling) == tiling.blocks_per_sm and tile.m <= a.size and tile.n <= b.size
        if suits or not tilings:  # the smallest must always do
            tilings[tile] = tiling
    most = min(max(total // _SHORTEST_SPLIT, 1), _MOST_SPLITS)
    lengths = sorted({ceil_div(total, splits) for splits in range(1, most + 1)})
    ranked = sorted(itertools.product(tilings, lengths), key=lambda pair: cycles(*pair))
    return [_Choice(tilings[tile], steps) for tile, steps in ranked]


def _largest_panel(problem: Contraction, tensor_cores: bool) -> Panel:
    """Of `problem.a`."""
    (_, m, k), a = problem.a_axes, problem.a
    costs = [(not _has_vectors(a, axes), _sectors(axes, a)) for axes in (k, m)]
    lanes = _VECTOR_BYTES // a.dtype.itemsize
    vectors = not min(costs)[0] and a.numel >= _WORTH_VECTORS
    size, width = (128, lanes) if vectors else (64, 1)  # each copy takes a register
    return Panel(size, costs[0] <= costs[1], lanes, width, tensor_cores)


@functools.cache
def _trial(kind: retape.dtype) -> Callable[..., bool]:
    return functools.partial(_tensor_cores_work, kind=kind)


def _tensor_cores_work(run: Callable[..., None], kind: retape.dtype = retape.float32) -> bool:
    """Small integers are exact in any precision, so the two kernels must agree to the last bit."""

    def multiply(plan: Plan, a: Buffer, b: Buffer, out: Buffer, *, tensor_cores: bool) -> None:
        problem: Any = Contraction(a, b, Epilogue.storing(out), 0, 1)
        pairs = kind.name if tensor_cores and kind.itemsize == 2 else ""
        if pairs:
            plan.copy(a, a := plan.scratch(a.shape, kind))
            plan.copy(b, b := plan.scratch(b.shape, kind))
            problem = in_pairs(plan, dataclasses.replace(problem, a=a, b=b))
        _plan(plan, problem, tensor_cores, pairs=pairs)

    def product(tensor_cores: bool) -> NDArray[np.float32]:
        rng, shapes = np.random.default_rng(0), [(70, 88), (88, 75), (70, 75)]
        a, b, out = (rng.integers(-9, 10, shape).astype(np.float32) for shape in shapes)
        run(functools.partial(multiply, tensor_cores=tensor_cores), a, b, out)
        return out

    if np.array_equal(product(True), product(False)):
        return True
    warnings.warn(
        f"retape's {'TF32' if kind.itemsize == 4 else kind.name} kernel disagrees with its plain "
        "kernel on this GPU, so matmul and convolution will run in higher precision, which is "
        "slower; please report this",
        RuntimeWarning,
        stacklevel=1,
    )
    return False
