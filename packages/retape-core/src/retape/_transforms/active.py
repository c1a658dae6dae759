"""The transforms that a thread is inside, which see each call of an op first."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from retape._codegen.scalar import as_tuple
from retape._core import primitives
from retape._core.op import Attributes, Inputs, Op
from retape._core.state import state, transformed
from retape._core.tensor import Tensor
from retape._core.writes import in_place
from retape._transforms import batching
from retape._transforms.batched import Batched, Levels, broadcast, levels_of, physical, unbatch


@dataclasses.dataclass(frozen=True)
class Transforms:
    """`has_tangent` has a test for each running forward mode: whether a tensor depends on it."""

    levels: Levels = ()
    has_tangent: tuple[Callable[[Tensor], bool], ...] = ()
    transposing: bool = False  # whether this backward pass is the first half of a forward one

    def call(self, op: Op, inputs: Inputs, attributes: Attributes) -> Any:
        """The op's results, or None if it is to be called as usual."""
        if self.has_tangent and not state.grad_enabled:
            self.refuse_tangents(op.name, inputs)
        if Batched not in map(type, inputs):
            return None
        return batching.call(op, levels_of(*inputs)[-1], inputs, attributes)

    def write(
        self, op: Op, targets: Sequence[Tensor], inputs: Inputs, attributes: Attributes
    ) -> bool:
        """Whether the results are now in `targets`; if not, they are to be written as usual."""
        if self.has_tangent and not state.grad_enabled:
            self.refuse_tangents(op.name, (*targets, *inputs))
        if not levels_of(*targets, *inputs):
            return False
        if op is not primitives.assign and state.grad_enabled and op._edges(_physical(inputs)):
            written = {x._storage.owner for x in _physical(targets)}
            inputs = [  # the op may save them
                x.clone() if x is not None and physical(x)._storage.owner in written else x
                for x in inputs
            ]
        for target, result in zip(targets, as_tuple(op(*inputs, **attributes))):
            if levels_of(target, result) != (levels := levels_of(target)):
                raise RuntimeError(
                    f"vmap: {op.name} cannot write a batch in place to a tensor that all examples "
                    "share; use the out-of-place form, or make the tensor with x.new_zeros"
                )
            whole = physical(target)
            in_place(primitives.assign, whole, whole, unbatch(result, levels))
        return True

    def refuse_tangents(self, name: str, operands: Sequence[object]) -> None:
        """Forward mode reads the tape, so it would lose the tangent of a call that is left out."""
        tensors = [x for x in operands if isinstance(x, Tensor) and x.requires_grad]
        if any(test(x) for x in tensors for test in self.has_tangent):
            raise NotImplementedError(
                f"{name}: forward mode cannot follow a call that the tape does not record; leave "
                "no_grad, pass create_graph=True, or detach() what is meant to be constant"
            )


def _physical(tensors: Inputs) -> list[Any]:
    return list(map(physical, tensors))


_NONE = Transforms()


def active() -> Transforms:
    return state.transform or _NONE


def changed(**changes: Any) -> AbstractContextManager[None]:
    """A `with` block in which the active transforms have these fields."""
    transforms = dataclasses.replace(active(), **changes)
    return transformed(None if transforms == _NONE else transforms)


def inside(levels: Levels) -> AbstractContextManager[None]:
    """A `with` block in which tensors may be batched at these levels."""
    present = active().levels
    return changed(levels=(*present, *(level for level in levels if level not in present)))


def per_example(name: str, like: Tensor) -> Tensor:
    """What a random op should fill: `like`, or under `vmap` one for each example that draws."""
    levels = active().levels
    if any(level.randomness == "error" for level in levels):
        raise RuntimeError(
            f"vmap: {name} draws random numbers; pass randomness='different' or 'same' to say "
            "whether each example gets its own"
        )
    return broadcast(like, [level for level in levels if level.randomness == "different"])
