"""Calls an op on batched tensors, by its batching rule or by one that suits its kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, overload

from retape._api.functions.diagonals import main_diagonal, paste_diagonal
from retape._api.functions.windows import overlapping
from retape._codegen.scalar import as_tuple
from retape._core import complexes, primitives, shortcuts
from retape._core.effects import Effect
from retape._core.fusable import Fusable
from retape._core.op import Attributes, Inputs, Op
from retape._core.tensor import Tensor
from retape._runtime.layout import Shape
from retape._transforms.batched import Batched, Level, batch, unbatch


class Batch:
    """What a batching rule knows: the batch's `size`, and whether an input is `in` it.

    An input that is has one more dimension, the first.
    """

    def __init__(self, size: int, members: Iterable[Tensor]) -> None:
        self.size, self._members = size, set(map(id, members))

    def __contains__(self, x: object) -> bool:
        return id(x) in self._members

    def ndim(self, x: Tensor) -> int:
        """That of one example."""
        return len(x._spec.shape) - (id(x) in self._members)

    def align(self, x: Tensor, ndim: int) -> Tensor:
        """The input, such that it broadcasts against a batch of `ndim`-d examples."""
        if len(x._spec.shape) > ndim or id(x) not in self._members:
            return x
        return primitives.reshape(x, shape=(self.size, *[1] * (ndim + 1 - x.ndim), *x.shape[1:]))

    def expand(self, x: Tensor) -> Tensor:
        """The input with the batch's dimension, along which it repeats if it had none."""
        return x if x in self else primitives.expand(x, shape=(self.size, *x.shape))


@overload
def shifted(dims: int) -> int: ...
@overload
def shifted(dims: Shape) -> Shape: ...
def shifted(dims: int | Shape) -> int | Shape:
    """A dimension of an example, or a tuple of them, as those of the batch."""
    return dims + 1 if isinstance(dims, int) else tuple([dim + 1 for dim in dims])


def shifted_order(order: Shape | None) -> Shape | None:
    """An order of an example's dimensions, with the batch's outermost."""
    return None if order is None else (0, *shifted(order))


def batch_in_front(*ops: Op, **changes: Callable[[Any], Any]) -> None:
    """Declare that these ops take a batch as a first dimension of all their inputs and outputs.

    Each attribute that `changes` names goes through its function, such as `dim=shifted`.
    """

    def declare(op: Op) -> None:
        @op.batching
        def _(batch: Batch, *inputs: Tensor | None, **attributes: Any) -> Any:
            changed = {name: change(attributes[name]) for name, change in changes.items()}
            operands = [None if x is None else batch.expand(x) for x in inputs]
            return op(*operands, **attributes | changed)

    for op in ops:
        declare(op)


def call(op: Op, level: Level, inputs: Inputs, attributes: Attributes) -> Any:
    """The op's results. The call that makes them meets the next level that is left."""
    if op._batching is None and op._definition is not None:
        return op._definition(*inputs, **attributes)
    operands, members, levels = list(inputs), [], (level,)
    for at, x in enumerate(inputs):
        if type(x) is Batched and level in x._levels:
            members.append(member := unbatch(x, levels))
            operands[at] = member
    these = Batch(level.batch_size, members)
    try:
        if op._batching is not None:
            results = op._batching(these, *operands, **attributes)
        elif isinstance(op, Fusable):
            results = _broadcasting(op, these, operands, attributes)
        else:
            results = _one_by_one(op, these, operands, attributes)
    except RuntimeError:
        op._infer([None if x is None else x._spec for x in inputs], attributes)  # says it better
        raise
    if isinstance(results, Tensor):
        return batch(results, levels)
    return tuple([batch(y, levels) for y in results])


def _broadcasting(op: Fusable, batch: Batch, inputs: Sequence[Any], attributes: Attributes) -> Any:
    ndim = max([batch.ndim(x) for x in inputs if x is not None])
    operands = [None if x is None else batch.align(x, ndim) for x in inputs]
    if op._reduces or op._order:  # its rules may take the rank from any operand that had it all
        operands = [x if x is None or x.ndim != ndim else batch.expand(x) for x in operands]
    if op._reduces:
        attributes = attributes | {"dims": shifted(attributes["dims"])}
    return op(*operands, **attributes)


def _one_by_one(op: Op, batch: Batch, inputs: Sequence[Any], attributes: Attributes) -> Any:
    if isinstance(op, Effect) or not batch.size:
        reason = "others can observe it" if batch.size else "it has no batching rule and no example"
        raise NotImplementedError(f"vmap: cannot batch {op.name}, as {reason}; call it outside")
    columns = [x.unbind() if x in batch else [x] * batch.size for x in inputs]
    results = [as_tuple(op(*example, **attributes)) for example in zip(*columns)]
    stacked = tuple(map(import_module("retape").stack, zip(*results)))  # a plugin's
    return stacked[0] if len(stacked) == 1 else stacked


# The core's own ops

batch_in_front(primitives.copy, primitives.blank, primitives.permute, order=shifted_order)
batch_in_front(primitives.narrow, primitives.select, primitives.slice_scatter, dim=shifted)
batch_in_front(primitives.transfer, main_diagonal, paste_diagonal)
batch_in_front(shortcuts.strided, shortcuts.strided_scatter, overlapping)
batch_in_front(complexes.as_real)


@complexes.as_complex.batching
def _(batch: Batch, x: Tensor) -> Tensor:
    return complexes.paired(x)


@primitives.reshape.batching
def _(batch: Batch, x: Tensor, *, shape: Shape) -> Tensor:
    return primitives.reshape(x, shape=(batch.size, *shape))


@primitives.expand.batching
def _(batch: Batch, x: Tensor, *, shape: Shape) -> Tensor:
    return primitives.expand(batch.align(x, len(shape)), shape=(batch.size, *shape))
