"""A plan's launches, flattened into what a driver needs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from retape._runtime import dtypes
from retape._runtime.buffer import Buffer

if TYPE_CHECKING:
    from retape._runtime.cuda.toolchain.language import Description
    from retape._runtime.plan import Launch, Plan

Extent = tuple[int, int, int]
_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
MOST_PARAMETER_BYTES = 4096
_NEVER_HALT = np.uint64(0)


class Variant(NamedTuple):
    """A `@cuda.jit` function and the types that it is compiled for."""

    kernel: Any
    signature: tuple[Description, ...]

    @property
    def name(self) -> str:
        return str(self.kernel.__name__)


class KernelCall(NamedTuple):
    """One launch, lacking only the address of each Buffer among its flattened `parameters`.

    The last parameter is the compiler's, not the kernel's own: see `unless`.
    """

    variant: Variant
    grid: Extent
    block: Extent
    shared: int
    parameters: tuple[Buffer | np.generic, ...]

    @property
    def buffers(self) -> list[Buffer]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Buffer)]

    @property
    def parameter_bytes(self) -> int:
        """Each parameter is aligned to its own size."""
        total = 0
        for size in (8 if isinstance(x, Buffer) else x.itemsize for x in self.parameters):
            total += -total % size + size
        return total

    def unless(self, halt: Buffer) -> KernelCall:
        """This call, doing nothing if the int64 in `halt` is set. It must not change meanwhile."""
        return self._replace(parameters=(*self.parameters[:-1], halt._for_reading()))


def calls_of(plan: Plan) -> list[KernelCall]:
    return [call for launch in plan._launches if (call := call_of(launch))]


def call_of(launch: Launch) -> KernelCall | None:
    """None if the grid is empty."""
    variant = Variant(launch.kernel, tuple(map(describe, launch.arguments)))
    grid, block, shared = _geometry(**launch.geometry)
    if 0 in grid:
        return None
    sizes, limits = grid + block, _LARGEST_GRID + _LARGEST_BLOCK
    if math.prod(block) > _MOST_THREADS or not all(0 < n <= most for n, most in zip(sizes, limits)):
        raise ValueError(
            f"{variant.name}: cannot launch grid {grid} with block {block}; CUDA allows a grid up "
            f"to {_LARGEST_GRID} and {_MOST_THREADS} threads in a block"
        )
    return KernelCall(variant, grid, block, shared, (*_flatten(launch.arguments), _NEVER_HALT))


def describe(argument: Any) -> Description:
    if isinstance(argument, tuple):
        return tuple(map(describe, argument))
    if isinstance(argument, Buffer):
        return f"*{register_name(argument.dtype)}"
    return _scalar(argument).dtype.name


def register_name(kind: dtypes.dtype) -> str:
    """The type that a kernel sees: half-precision numbers are plain 16-bit words."""
    return "uint16" if kind in dtypes.HALF_PRECISION else kind.name


def _geometry(
    *, grid: int | tuple[int, ...], block: int | tuple[int, ...], shared: int = 0
) -> tuple[Extent, Extent, int]:
    return _extent(grid), _extent(block), shared


def _extent(sizes: int | tuple[int, ...]) -> Extent:
    given = sizes if isinstance(sizes, tuple) else (sizes,)
    x, y, z = *map(int, given), *[1] * (3 - len(given))
    return x, y, z


def _scalar(value: object) -> np.generic:
    if isinstance(value, np.generic):
        return value
    for kind, convert in (bool, np.bool_), (int, np.int64), (float, np.float64):
        if isinstance(value, kind):
            return convert(value)
    raise TypeError(f"a kernel takes Buffers, numbers and tuples of them, not {value!r}")


def _flatten(argument: Any) -> Iterator[Buffer | np.generic]:
    if isinstance(argument, tuple):
        for part in argument:
            yield from _flatten(part)
    else:
        yield argument if isinstance(argument, Buffer) else _scalar(argument)
