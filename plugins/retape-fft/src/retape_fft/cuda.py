"""Transforms on a GPU: host steps that call cuFFT, on dense batches of up to three dimensions."""

from __future__ import annotations

import math

import retape
from retape.plugin import Buffer, Over, Plan, Queue, Scalar
from retape.plugin import scalar as s
from retape_fft import cufft, ops
from retape_fft.ops import Dims

_MOST_DIMS = 3


def _transformed(
    plan: Plan, x: Buffer, dims: Dims, dtype: retape.dtype, size: int, *, inverse: bool
) -> Buffer:
    """Scratch memory of `dtype`, with `size` elements along the last of `dims`."""
    order = [*(dim for dim in range(x.ndim) if dim not in dims), *dims]
    shape = ops.resized(x, dims[-1], size)
    # A copy is what aligns the input, and some transforms overwrite theirs.
    source = plan.scratch(x.shape, x.dtype, order=order)
    target = plan.scratch(shape, dtype, order=order)
    plan.copy(x, source)
    signal = source if dtype.is_complex else target
    sizes = tuple(signal.shape[dim] for dim in dims)
    problem = cufft.Problem(sizes, signal.numel // math.prod(sizes), x.dtype, dtype, inverse)

    def step(queue: Queue, source: int, target: int) -> None:
        cufft.transform(queue, problem, source, target)

    plan.call(step, source, target)
    return target


def _complex(plan: Plan, x: Buffer, dims: Dims, *, inverse: bool) -> Buffer:
    for start in range(0, len(dims), _MOST_DIMS):
        some = dims[start : start + _MOST_DIMS]
        x = _transformed(plan, x, some, x.dtype, x.shape[some[-1]], inverse=inverse)
    return x


def _store(plan: Plan, result: Buffer, out: Buffer, count: int, power: float) -> None:
    for source, target in zip(result.parts, out.parts) if out.dtype.is_complex else [(result, out)]:
        plan.map(lambda x: x * count**-power, [source], [target])


@ops.complex_fft.planner("cuda")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float, inverse: bool) -> None:
    count = math.prod(x.shape[dim] for dim in dims)
    _store(plan, _complex(plan, x, dims, inverse=inverse), out, count, power)


@ops.real_fft.planner("cuda")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float) -> None:
    last, others = dims[-_MOST_DIMS:], dims[:-_MOST_DIMS]
    half = _transformed(plan, x, last, out.dtype, out.shape[dims[-1]], inverse=False)
    count = math.prod(x.shape[dim] for dim in dims)
    _store(plan, _complex(plan, half, others, inverse=False), out, count, power)


@ops.inverse_real_fft.planner("cuda")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float, size: int) -> None:
    """cuFFT defines no result for a spectrum that no real signal has, so this makes one."""

    def symmetric(over: Over, real: Scalar, imag: Scalar) -> Scalar:
        is_mirrored = (over.position > 0) & (2 * over.position < size)
        return s.complex(real, s.where(is_mirrored, imag, 0))

    rows, spectrum = _complex(plan, x, dims[:-1], inverse=True), plan.scratch(x.shape, x.dtype)
    plan.reduce(symmetric, rows.parts, [spectrum], dims=dims[-1:])
    signal = _transformed(plan, spectrum, dims[-1:], out.dtype, size, inverse=True)
    _store(plan, signal, out, math.prod(out.shape[dim] for dim in dims), power)
