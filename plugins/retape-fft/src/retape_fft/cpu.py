"""Transforms on the CPU: host steps that call SciPy."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

import retape
from retape.plugin import Buffer, Plan, Queue
from retape_fft import ops
from retape_fft.ops import Dims

_FORWARD = {0: "backward", 0.5: "ortho", 1: "forward"}  # SciPy's `norm`, by the power
_INVERSE = {0: "forward", 0.5: "ortho", 1: "backward"}
_ELEMENTS_FOR_THREADS = 1 << 17


def _viewer(x: Buffer) -> Callable[[int], NDArray[Any]]:
    memory = ctypes.c_char * (x.extent * x.dtype.itemsize)
    strides = [stride * x.dtype.itemsize for stride in x.strides]
    return lambda at: np.ndarray(
        x.shape, x.dtype.name, memoryview(memory.from_address(at)), strides=strides
    )


def _plan(plan: Plan, function: Callable[..., Any], x: Buffer, out: Buffer, **options: Any) -> None:
    source, target = _viewer(x), _viewer(out)

    def step(queue: Queue, x_address: int, out_address: int) -> None:
        workers = retape.get_num_threads() if x.numel >= _ELEMENTS_FOR_THREADS else 1
        target(out_address)[...] = function(source(x_address), workers=workers, **options)

    plan.call(step, x, out)


@ops.complex_fft.planner("cpu")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float, inverse: bool) -> None:
    function, norms = (scipy.fft.ifftn, _INVERSE) if inverse else (scipy.fft.fftn, _FORWARD)
    _plan(plan, function, x, out, axes=dims, norm=norms[power])


@ops.real_fft.planner("cpu")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float) -> None:
    _plan(plan, scipy.fft.rfftn, x, out, axes=dims, norm=_FORWARD[power])


@ops.inverse_real_fft.planner("cpu")
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Dims, power: float, size: int) -> None:
    sizes = [out.shape[dim] for dim in dims]
    _plan(plan, scipy.fft.irfftn, x, out, s=sizes, axes=dims, norm=_INVERSE[power])
