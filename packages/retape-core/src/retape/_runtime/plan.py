"""A plan: the launches, scratch memory and tables that compute an op, made without any data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape._codegen import loops
from retape._codegen.scalar import Scalar
from retape._runtime import dtypes, faults, layout
from retape._runtime.backend import Backend
from retape._runtime.buffer import Buffer
from retape._runtime.statistics import Statistics
from retape._runtime.steps import HostStep


class Launch(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]
    geometry: dict[str, Any]


@dataclass(frozen=True)
class Epilogue:
    """Elementwise work that a heavy kernel does on each result before it leaves the cache.

    `function(result, *operands)` gives one scalar per output. The first output has the result's
    dtype, and every operand and output has the result's shape. A result of half precision may be
    given before it is rounded, in float32.
    """

    function: Callable[..., Scalar | tuple[Scalar, ...]]
    operands: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    statistics: Statistics | None = None

    @staticmethod
    def storing(out: Buffer) -> Epilogue:
        """The epilogue that only stores the result."""
        if out.dtype in dtypes.HALF_PRECISION:
            return Epilogue(lambda x: x.to(out.dtype), (), (out,))
        return Epilogue(_unchanged, (), (out,))

    @property
    def only_stores(self) -> bool:
        return self.function is _unchanged

    def after(self, function: Callable[..., Scalar], *operands: Buffer) -> Epilogue:
        """This epilogue, applied to `function(result, *operands)`."""

        def both(result: Scalar, *values: Scalar) -> Scalar | tuple[Scalar, ...]:
            first, rest = values[: len(operands)], values[len(operands) :]
            return self.function(function(result, *first), *rest)

        expanded = tuple(operand.expand(self.outputs[0].shape) for operand in operands)
        return Epilogue(both, expanded + self.operands, self.outputs)

    def viewed(self, view: Callable[[Buffer], Buffer]) -> Epilogue:
        """The same work, with every operand and output seen through `view`."""
        operands, outputs = map(view, self.operands), map(view, self.outputs)
        statistics = self.statistics and self.statistics._viewed(view)
        return Epilogue(self.function, tuple(operands), tuple(outputs), statistics)


def _unchanged(x: Scalar) -> Scalar:
    return x


@functools.cache
def _dtype_of(kind: np.dtype[Any]) -> dtypes.dtype:
    return dtypes.BY_NAME[kind.name]  # which NumPy is slow to give


class Plan:
    """Collects what an op does on one device. A planner gets one, with its op's buffers."""

    loops_only = False
    """Whether it is part of a larger kernel, which only `map` and `reduce` can add to."""

    def __init__(self, name: str, backend: Backend, operands: int) -> None:
        self._name, self._backend = name, backend
        self._operands = self._slots = operands  # slots below this number come from the caller
        self._launches: list[Launch] = []
        self._scratch: dict[int, int] = {}  # bytes, by slot
        self._temporary: list[Buffer] = []  # the scratch memory in use
        self._spare: list[int] = []  # the slots of what no longer is
        self._tables: dict[int, NDArray[Any]] = {}
        self._known_tables: dict[object, Buffer] = {}
        self._faults: Buffer | None = None
        self._suspects: faults.Suspects | None = None
        self._may_alias = True  # whether an operand that is written may share memory with another

    @property
    def device_type(self) -> str:
        return self._backend.device.type

    @property
    def workers(self) -> int:
        """Threads of the CPU, or multiprocessors of the GPU."""
        return self._backend.workers

    @property
    def faults(self) -> Buffer:
        """Three int64 words for a kernel that meets bad data: a `fault_code`, value and limit."""
        if self._faults is None:
            self._faults = self._new_buffer((faults.WORDS,), dtypes.int64)
        return self._faults

    def launch(self, kernel: Any, *arguments: Any, **geometry: Any) -> None:
        """Run a kernel, which is compiled for the types of `arguments`.

        A Buffer arrives as a pointer, an int as int64, a float as float64, a NumPy scalar as
        its own type and a tuple as a tuple. The geometry is `count` and `grain` on the CPU, and
        `grid`, `block` and `shared` (bytes) on CUDA. An empty launch is skipped.
        """
        self._launches.append(Launch(kernel, arguments, geometry))

    def call(self, function: Callable[..., None], *buffers: Buffer) -> None:
        """Call `function(queue, *addresses)` in Python, which splits a replay in two.

        The buffers are operands or scratch memory. `queue` is the device's `Queue`.
        """
        self.launch(HostStep(function), *buffers)

    def scratch(
        self, shape: Sequence[int], dtype: dtypes.dtype, *, order: Sequence[int] | None = None
    ) -> Buffer:
        """Uninitialised memory that lasts for one run of the plan."""
        self._temporary.append(self._take(shape, dtype, order))
        return self._temporary[-1]

    @contextlib.contextmanager
    def reusing_scratch(self) -> Iterator[None]:
        """Scratch memory that is taken in this block lasts only for the block's launches."""
        count = len(self._temporary)
        yield
        while len(self._temporary) > count:
            self._give_back(self._temporary.pop())

    def _take(
        self, shape: Sequence[int], dtype: dtypes.dtype, order: Sequence[int] | None = None
    ) -> Buffer:
        buffer = self._new_buffer(tuple(shape), dtype, order)
        if self._spare:
            buffer, self._slots = replace(buffer, _slot=self._spare.pop()), self._slots - 1
        nbytes = buffer.numel * dtype.itemsize
        self._scratch[buffer._slot] = max(self._scratch.get(buffer._slot, 0), nbytes)
        return buffer

    def _give_back(self, buffer: Buffer) -> None:
        self._spare.append(buffer._slot)

    def table(self, values: NDArray[Any]) -> Buffer:
        """Constants that stay on the device for as long as the plan does. Equal ones are shared."""
        data = values.tobytes()
        if (key := (values.dtype, values.shape, data)) not in self._known_tables:
            buffer = self._new_buffer(values.shape, _dtype_of(values.dtype))
            self._tables[buffer._slot] = np.frombuffer(data, values.dtype).reshape(values.shape)
            self._known_tables[key] = buffer._for_reading()
        return self._known_tables[key]

    def map(
        self, function: Callable[..., Any], inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        """Store `function(*inputs)` at each position of the outputs; inputs broadcast."""
        loops.plan_loop(self, lambda _, *values: function(*values), inputs, outputs, ())

    def reduce(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        *,
        dims: Sequence[int],
    ) -> None:
        """Store `function(over, *inputs)`, where `over` reduces along `dims`.

        An output that does not vary along `dims` has size 1 there.
        """
        loops.plan_loop(self, function, inputs, outputs, tuple(dims))

    def copy(self, source: Buffer, target: Buffer) -> None:
        if source != target:
            self.map(lambda x: x.to(target.dtype), [source], [target])

    def fill(self, target: Buffer, value: dtypes.Number) -> None:
        self.map(lambda: Scalar.of(value, target.dtype), [], [target])

    def dense(self, buffer: Buffer, *, order: Sequence[int] | None = None) -> Buffer:
        """`buffer` with no gaps, row-major or in `order`; copied only if it has to be."""
        if buffer.is_dense(order):
            return buffer.strided(buffer.shape, layout.dense_strides(buffer.shape, order))
        packed = self.scratch(buffer.shape, buffer.dtype, order=order)
        self.copy(buffer, packed)
        return packed

    def widened(self, buffer: Buffer) -> Buffer:
        """`buffer`, or a copy in float32 if it has half precision. Repeats are not spelt out."""
        if buffer.dtype not in dtypes.HALF_PRECISION:
            return buffer
        sizes = [size if step else min(size, 1) for size, step in zip(buffer.shape, buffer.strides)]
        distinct = buffer.strided(sizes, buffer.strides)
        if distinct.numel <= buffer.extent:
            self.copy(distinct, wide := self.scratch(sizes, dtypes.float32, order=distinct.order))
            return wide.expand(buffer.shape)
        back = buffer._offset - buffer._byte_span[0] // buffer.dtype.itemsize
        span = self.widened(buffer.strided((buffer.extent,), (1,), -back))
        return span.strided(buffer.shape, buffer.strides, back)

    def _new_buffer(
        self, shape: layout.Shape, dtype: dtypes.dtype, order: Sequence[int] | None = None
    ) -> Buffer:
        self._slots += 1
        return Buffer(self._slots - 1, shape, layout.dense_strides(shape, order), dtype)
