"""The conjugate, and the views between complex numbers and pairs of real ones."""

from __future__ import annotations

from typing import Any

from retape._codegen import scalar
from retape._codegen.scalar import Scalar
from retape._core import primitives
from retape._core.fusable import elementwise
from retape._core.op import View, takes_complex
from retape._core.tape import Node
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.layout import Shape
from retape._runtime.spec import Spec


@elementwise()
def conj(z: Scalar) -> Scalar:
    return scalar.apply("conj", z)


@View
def as_real(z: Spec) -> tuple[Shape, Shape, int]:
    return (*z.shape, 2), (*(2 * stride for stride in z.strides), 1), 0


@View
def as_complex(x: Spec) -> tuple[Shape, Shape, int]:
    return tuple(x.shape[:-1]), tuple(stride // 2 for stride in x.strides[:-1]), 0


def holds_pairs(x: Spec) -> bool:
    """Whether the strides allow `as_complex`."""
    outer = zip(x.shape[:-1], x.strides)
    return not x.numel or (x.strides[-1] == 1 and all(n == 1 or not s % 2 for n, s in outer))


def paired(x: Tensor) -> Tensor:
    """`as_complex`, of a copy if it has to be."""
    fits = holds_pairs(x._spec) and not x.storage_offset() % 2
    return as_complex(x if fits else primitives.copy(x, dtype=x.dtype, order=None))


def in_parts(x: Tensor) -> Tensor:
    """A real view, whether or not `x` is complex."""
    return as_real(x) if x._spec.dtype.is_complex else x


as_real.retyped, as_complex.retyped = dtypes.dtype.to_real, dtypes.dtype.to_complex
as_real.inverse = lambda parent, value: paired(value)
as_complex.inverse = lambda parent, value: as_real(value)
as_real.gradients(z=lambda grad: paired(grad))
as_complex.gradients(x=lambda grad: as_real(grad))
conj.gradients(z=lambda grad: conj(grad))
takes_complex(conj)
Node.conjugate = conj


def _undo(first: Any, second: Any) -> None:
    second.rewrite(lambda graph, x: (call := x.made_by(first)) and call.inputs[0])


_undo(as_real, as_complex)
_undo(as_complex, as_real)
_undo(conj, conj)
