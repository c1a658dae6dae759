"""The few ops that the tape and in-place writes need for themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from retape._codegen.scalar import Over, Scalar
from retape._core import host
from retape._core.fusable import elementwise, reduction
from retape._core.op import Attributes, Op, View, op, takes_complex, takes_half
from retape._core.rules import VjpRules
from retape._core.state import state
from retape._core.tensor import Tensor
from retape._runtime import dtypes, layout
from retape._runtime.buffer import Buffer
from retape._runtime.device import device
from retape._runtime.layout import Shape
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec

_Geometry = tuple[Shape, Shape, int]


@elementwise(order=lambda x, *, dtype, order: order)
def copy(x: Scalar, *, dtype: dtypes.dtype, order: Shape | None) -> Scalar:
    """A cast into fresh memory, row-major or with dimensions in `order`."""
    return x.to(dtype)


@elementwise()
def assign(old: Scalar, new: Scalar) -> Scalar:
    """What `old.copy_(new)` makes of `old`."""
    return new.to(old.dtype)


@elementwise()
def add(x: Scalar, y: Scalar) -> Scalar:
    return x + y


@reduction()
def unbroadcast(over: Over, x: Scalar) -> Scalar:
    """The sum along `dims`, which undoes `expand` in a gradient."""
    return over.sum(x)


copy.gradients(x=lambda grad: grad)
assign.gradients(old=lambda: None, new=lambda grad: grad)
add.gradients(x=lambda grad: grad, y=lambda grad: grad)
unbroadcast.gradients(x=lambda grad: grad)


def cast(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    return x if x._spec.dtype is dtype else copy(x, dtype=dtype, order=x._spec.order)


def filled(spec: Spec, value: dtypes.Number) -> Tensor:
    """A read-only tensor of one value that takes no memory, shaped like `spec`."""
    if hasattr(value, "item"):  # whatever `number` lets stand for a number
        value = value.item()
    single = host.constant(value, spec.dtype, spec.device)
    return expand(single, shape=tuple(spec.shape)) if spec.shape else single.detach()


VjpRules.filled = filled


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Sum or broadcast `x` to `shape`, as the gradient of a broadcast operand needs."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    dims = tuple(d for d in range(x.ndim) if padded[d - x.ndim] == 1 and x.shape[d] != 1)
    x = unbroadcast(x, dims=dims) if dims else x
    x = reshape(x, shape=tuple(x.shape[x.ndim - len(shape) :])) if x.ndim > len(shape) else x
    return x if x.shape == shape else expand(x, shape=tuple(shape))


# Views


class _Reshape(View):
    def __call__(self, *inputs: Any, **attributes: Any) -> Tensor:
        """A view if the strides allow one, otherwise a view of a copy."""
        (x,) = inputs
        if _can_view(x._spec, attributes["shape"]):
            return View.__call__(self, x, **attributes)
        return reshaped(x, attributes["shape"])


def reshaped(result: Tensor, shape: Sequence[int]) -> Tensor:
    """A result that nothing else refers to, in another shape. It does not count as a view."""
    if not _can_view(result._spec, shape := tuple(shape)):
        result = copy(result, dtype=result.dtype, order=None)
    shaped: Tensor = Op.__call__(reshape, result, shape=shape)
    return shaped


def _can_view(x: Spec, shape: Shape) -> bool:
    return layout.reshaped_strides(x.shape, x.strides, shape) is not None


@_Reshape
def reshape(x: Spec, *, shape: Shape) -> _Geometry:
    strides = layout.reshaped_strides(x.shape, x.strides, shape)
    assert strides is not None and math.prod(shape) == x.numel
    return shape, strides, 0


@View
def permute(x: Spec, *, order: Shape) -> _Geometry:
    return tuple(x.shape[dim] for dim in order), tuple(x.strides[dim] for dim in order), 0


def whole_view(x: Tensor) -> Tensor:
    return permute(x, order=tuple(range(x.ndim)))


@View
def expand(x: Spec, *, shape: Shape) -> _Geometry:
    return shape, layout.broadcast_strides(x.shape, x.strides, shape), 0


@View
def narrow(x: Spec, *, dim: int, start: int, length: int, step: int) -> _Geometry:
    part = Buffer._of(0, x).narrow(dim, start, length, step)
    return part.shape, part.strides, part._offset


@View
def select(x: Spec, *, dim: int, index: int) -> _Geometry:
    """`narrow` and `reshape` in one call, which a graph spells out."""
    shape, strides = list(x.shape), list(x.strides)
    del shape[dim]
    offset = strides.pop(dim) * index
    return tuple(shape), tuple(strides), offset


@op(updates=True)
def slice_scatter(base: Spec, part: Spec, *, dim: int, start: int, length: int, step: int) -> Spec:
    """A copy of `base` with `part` where `narrow` would look."""
    return base.like(order=(part if base.nbytes <= base.dtype.itemsize else base).order)


@slice_scatter.planner()
def _plan_slice_scatter(plan: Plan, base: Buffer, part: Buffer, out: Buffer, **window: int) -> None:
    plan.copy(base, out)
    plan.copy(part, out.narrow(**window))


class Window(NamedTuple):
    """The attributes of `narrow`."""

    dim: int
    start: int
    length: int
    step: int


class Slice(NamedTuple):
    """A gradient like `whole` that is zero outside one window. The engine adds many at once."""

    part: Tensor
    window: Window
    whole: Spec


def inverted(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _unsqueezed(x: Tensor, dim: int) -> Tensor:
    return reshape(x, shape=(*x.shape[:dim], 1, *x.shape[dim:]))


reshape.gradients(x=lambda grad, x_spec: reshape(grad, shape=tuple(x_spec.shape)))
permute.gradients(x=lambda grad, order: permute(grad, order=inverted(order)))
expand.gradients(x=lambda grad: grad)
narrow.gradients(
    x=lambda grad, x_spec, dim, start, length, step: Slice(
        grad, Window(dim, start, length, step), x_spec
    )
)
select.gradients(
    x=lambda grad, x_spec, dim, index: Slice(
        _unsqueezed(grad, dim), Window(dim, index, 1, 1), x_spec
    )
)
slice_scatter.gradients(
    base=lambda grad, part_spec, dim, start, length, step: slice_scatter(
        grad, filled(part_spec, 0), dim=dim, start=start, length=length, step=step
    ),
    part=lambda grad, dim, start, length, step: narrow(
        grad, dim=dim, start=start, length=length, step=step
    ),
)


class NoInverseError(RuntimeError):
    """A write through a view cannot be told as a new value of its base."""


def _unexpand(parent: Tensor, value: Tensor, *, shape: Shape) -> Tensor:
    if value.numel() != parent.numel():
        raise NoInverseError(
            f"cannot follow an in-place write through an expansion of {list(parent.shape)} to "
            f"{list(shape)}; clone() the expanded tensor before writing to it"
        )
    return reshape(value, shape=tuple(parent.shape))


reshape.inverse = lambda parent, value, shape: reshape(value, shape=tuple(parent.shape))
permute.inverse = lambda parent, value, order: permute(value, order=inverted(order))
expand.inverse = _unexpand
narrow.inverse = slice_scatter
select.inverse = lambda parent, value, dim, index: slice_scatter(
    parent, _unsqueezed(value, dim), dim=dim, start=index, length=1, step=1
)


# Fresh memory and other devices


@op()
def blank(like: Spec, *, order: Shape | None) -> Spec:
    """Uninitialised memory."""
    return like.like(order=order)


blank.planner()(lambda plan, like, out, order: None)


class _Transfer(Op):
    def _run(
        self, inputs: Any, attributes: Attributes, targets: tuple[Tensor, ...] = ()
    ) -> Sequence[Tensor]:
        if (results := state.tracer.call(self, inputs, attributes, targets)) is not None:
            return results
        (x,) = inputs
        (spec,) = self._infer([x._spec], attributes)
        moved = host.upload(host.peek(x).transpose(x._spec.order), spec.dtype, spec.device)
        moved._spec = spec
        return [moved]


@_Transfer
def transfer(x: Spec, *, to: device) -> Spec:
    """A copy on another device."""
    return Spec(x.shape, layout.dense_strides(x.shape, x.order), x.dtype, to)


transfer.gradients(x=lambda grad, x_spec: transfer(grad, to=x_spec.device))
takes_complex(copy, assign, add, unbroadcast, slice_scatter, blank, transfer)
takes_half(copy, assign, slice_scatter, blank)
