"""Horizontal fusion: small launches that do not wait for each other become one.

A kernel takes part if it is marked `mergeable`. It then has a grid of one dimension, and its last
argument is the int32 index of its first block. All such kernels have blocks of one shape.
"""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from retape._runtime.cuda import ordering
from retape._runtime.cuda.calls import MOST_PARAMETER_BYTES, KernelCall, Variant
from retape._runtime.cuda.toolchain.language import blockIdx, emits, jit, special_register

_FEWEST = 3  # launches that are worth compiling one more kernel
_LEVELS = 3  # from the end; further up, independent launches overlap anyway
_MOST_KINDS = 12
_SMALL_GRID = 512  # a larger launch fills the GPU by itself
_LARGE_GRID = 1 << 20  # keeps the sum of grids far below CUDA's limit


def merged(calls: Sequence[KernelCall]) -> list[KernelCall]:
    """Calls with the same effect. Those that are equally far from the end of the graph merge."""
    waits, heights = ordering.by_memory(calls), [0] * len(calls)
    for at in reversed(range(len(calls))):
        for earlier in waits[at]:
            heights[earlier] = max(heights[earlier], heights[at] + 1)
    levels = defaultdict[int, list[int]](list)
    for at, (call, height) in enumerate(zip(calls, heights)):
        small = call.grid[0] <= (_SMALL_GRID if height else _LARGE_GRID)
        if small and height < _LEVELS and getattr(call.variant.kernel, "mergeable", False):
            levels[height].append(at)
    groups = {at: [at] for at in range(len(calls))}
    for level in levels.values():
        for group in _packed(level, calls) if len(level) >= _FEWEST else ():
            groups.update(dict.fromkeys(group, group))
    return [_as_one([calls[at] for at in group]) for group in _in_order(groups, waits)]


def _packed(level: Sequence[int], calls: Sequence[KernelCall]) -> Iterator[list[int]]:
    """Groups whose parameters fit into one launch, with the calls of one kernel side by side."""
    by_variant = defaultdict[Variant, list[int]](list)
    for at in level:
        by_variant[calls[at].variant].append(at)
    group, kinds, room = list[int](), set[Variant](), MOST_PARAMETER_BYTES - 8
    for variant, alike in by_variant.items():
        for at in alike:
            size = calls[at].parameter_bytes
            if group and (size > room or len(kinds | {variant}) > _MOST_KINDS):
                yield group
                group, kinds, room = [], set(), MOST_PARAMETER_BYTES - 8
            group.append(at)
            kinds.add(variant)
            room -= size
    yield group


def _in_order(groups: dict[int, list[int]], waits: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Each group once it may run, as near to the calls' own order as that allows."""
    lacking, followers = dict[int, int](), defaultdict[int, list[int]](list)
    for at, group in groups.items():
        lacking[group[0]] = lacking.get(group[0], 0) + len(waits[at])
        for earlier in waits[at]:
            followers[groups[earlier][0]].append(group[0])
    ready = sorted(first for first, count in lacking.items() if not count)
    while ready:
        yield groups[first := heapq.heappop(ready)]
        for follower in followers[first]:
            lacking[follower] -= 1
            if not lacking[follower]:
                heapq.heappush(ready, follower)


def _as_one(calls: Sequence[KernelCall]) -> KernelCall:
    if len(calls) == 1:
        return calls[0]
    jobs, parameters, blocks = defaultdict[Variant, int](int), list[Any](), 0
    for call in calls:
        jobs[call.variant] += 1
        *own, _, halt = call.parameters
        parameters += [*own, np.int32(blocks)]
        blocks += call.grid[0]
    kernel = _kernel(tuple(variant.kernel for variant in jobs), calls[0].block[0])
    signature = (tuple((variant.signature,) * count for variant, count in jobs.items()),)
    shared = max(call.shared for call in calls)
    variant = Variant(kernel, signature)
    return KernelCall(variant, (blocks, 1, 1), calls[0].block, shared, (*parameters, halt))


@functools.cache
def _kernel(kernels: tuple[Any, ...], threads: int) -> Any:
    run = _dispatcher(kernels)

    @jit(launch_bounds=threads, widens=any(kernel.widens for kernel in kernels))
    def merged_launches(jobs: Any) -> None:
        run(jobs)

    return merged_launches


@functools.cache
def _dispatcher(kernels: tuple[Any, ...]) -> Any:
    """A helper that runs this block's job. `jobs` holds a tuple of arguments' tuples per kernel."""
    body = _as_helper(kernels[0])
    if len(kernels) == 1:

        def run_last(jobs: Any) -> None:
            body(*_own_job(jobs[0]))

        return jit(run_last, device=True)
    run_others = _dispatcher(kernels[1:])

    def run(jobs: Any) -> None:
        if blockIdx.x < jobs[1][0][-1]:
            body(*_own_job(jobs[0]))
        else:
            run_others(jobs[1:])

    return jit(run, device=True)


@functools.cache
def _as_helper(kernel: Any) -> Any:
    return jit(kernel.py_func, device=True)


@emits(lambda jobs: jobs[0](jobs))
def _own_job(builder: ir.IRBuilder, jobs: Any) -> Any:
    """The last arguments whose first block is not past this one, by a binary search."""

    def search(jobs: Any) -> Any:
        if len(jobs) == 1:
            return jobs[0]
        middle, found = len(jobs) // 2, []
        with builder.if_else(builder.icmp_signed("<", block, jobs[middle][-1])) as sides:
            for side, half in zip(sides, (jobs[:middle], jobs[middle:])):
                with side:
                    found.append((search(half), builder.block))
        return either(*zip(*found))

    def either(values: Any, blocks: Any) -> Any:
        if isinstance(values[0], tuple):
            return tuple(either(pair, blocks) for pair in zip(*values))
        phi = builder.phi(values[0].type)
        for value, origin in zip(values, blocks):
            phi.add_incoming(value, origin)
        return phi

    block = special_register(builder, "ctaid.x")
    return search(jobs)
