"""The diagonal as a view, and matrices that hold only a diagonal."""

from __future__ import annotations

from retape._api.arguments import dimensions, integer
from retape._api.functions.creation import zeros
from retape._api.functions.views import movedim, narrow
from retape._api.registry import export
from retape._core import primitives
from retape._core.op import View, op, takes_complex, takes_half
from retape._core.tensor import Tensor
from retape._runtime.buffer import Buffer
from retape._runtime.device import DeviceLike
from retape._runtime.dtypes import dtype
from retape._runtime.layout import Shape
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec


def _along_diagonal(x: Spec | Buffer) -> tuple[Shape, Shape, int]:
    return (*x.shape[:-2], min(x.shape[-2:])), (*x.strides[:-2], sum(x.strides[-2:])), 0


@View
def main_diagonal(x: Spec) -> tuple[Shape, Shape, int]:
    """The elements whose last two coordinates are equal."""
    return _along_diagonal(x)


@op()
def paste_diagonal(base: Spec, part: Spec) -> Spec:
    """A copy of `base` with `part` where `main_diagonal` would look."""
    return base.like(order=base.order)


@paste_diagonal.planner()
def _(plan: Plan, base: Buffer, part: Buffer, out: Buffer) -> None:
    plan.copy(base, out)
    plan.copy(part, out.strided(*_along_diagonal(out)))


main_diagonal.inverse = paste_diagonal
main_diagonal.gradients(x=lambda grad, x_spec: paste_diagonal(primitives.filled(x_spec, 0), grad))
paste_diagonal.gradients(
    base=lambda grad, part_spec: paste_diagonal(grad, primitives.filled(part_spec, 0)),
    part=lambda grad: main_diagonal(grad),
)


@export("retape", "Tensor")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal `offset` above the main one, which becomes the last dimension."""
    matrices = movedim(input, dimensions("diagonal", (dim1, dim2), input.ndim), (-2, -1))
    if integer("diagonal", offset):
        dim = -1 if offset > 0 else -2
        skipped = min(abs(offset), matrices.shape[dim])
        matrices = narrow(matrices, dim, skipped, matrices.shape[dim] - skipped)
    return main_diagonal(matrices)


@export("retape", "Tensor")
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The square matrix with a vector on one diagonal, or a copy of a matrix's diagonal."""
    if input.ndim == 2:
        return input.diagonal(diagonal).clone()
    if input.ndim != 1:
        raise RuntimeError(f"diag: expected a vector or a matrix, got shape {list(input.shape)}")
    size = len(input) + abs(integer("diag", diagonal))
    matrix = input.new_zeros(size, size)
    matrix.diagonal(diagonal).copy_(input)
    return matrix


@export("retape")
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default `n`, with ones on its diagonal."""
    shape = integer("eye", n), integer("eye", n if m is None else m)
    if min(shape) < 0:
        raise RuntimeError(f"eye: the sizes must be at least 0, got {list(shape)}")
    matrix = zeros(shape, dtype=dtype, device=device)
    main_diagonal(matrix).fill_(1)
    return matrix.requires_grad_(requires_grad)


takes_complex(paste_diagonal)
takes_half(paste_diagonal)
