"""Complex tensors as pairs of real numbers, and their conjugates."""

from __future__ import annotations

from retape._api.arguments import check_tensors
from retape._api.registry import export
from retape._core import complexes
from retape._core.tensor import Tensor
from retape._runtime import dtypes


@export("retape", "Tensor")
def is_complex(input: Tensor) -> bool:
    """Whether the tensor's dtype is a complex one."""
    check_tensors("is_complex", input)
    return input.dtype.is_complex


@export("retape")
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor, with a last dimension for the real and the imaginary part."""
    check_tensors("view_as_real", input)
    if not input.dtype.is_complex:
        raise RuntimeError(
            f"view_as_real: expected a complex tensor, got {input.dtype.name}; convert with "
            ".to(retape.complex64)"
        )
    return complexes.as_real(input)


@export("retape")
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`."""
    check_tensors("view_as_complex", input)
    if input.dtype not in (dtypes.float32, dtypes.float64) or input.shape[-1:] != (2,):
        raise RuntimeError(
            f"view_as_complex: expected float32 or float64 with a last dimension of size 2, got "
            f"{input._spec}"
        )
    if not complexes.holds_pairs(input._spec) or input.storage_offset() % 2:
        raise RuntimeError(
            f"view_as_complex: the last stride must be 1, and the others and the storage offset "
            f"even, but got {input._spec} from element {input.storage_offset()}; clone() it into "
            "contiguous_format first"
        )
    return complexes.as_complex(input)


@export("retape", "Tensor._real")
def real(input: Tensor) -> Tensor:
    """A view of the real part, or the tensor itself if it is real."""
    return view_as_real(input).select(-1, 0) if is_complex(input) else input


@export("retape", "Tensor._imag")
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part."""
    if not is_complex(input):
        raise RuntimeError(f"imag: {input.dtype.name} has no imaginary part; use zeros_like")
    return view_as_real(input).select(-1, 1)


@export("retape", "Tensor", "retape.conj_physical", "Tensor.conj_physical")
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy; or the tensor itself if it is real."""
    return complexes.conj(input) if is_complex(input) else input


@export("retape", "Tensor")
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions exchanged."""
    if (conjugate := conj(input)).ndim == 1:
        raise RuntimeError("adjoint: expected matrices, got a vector; unsqueeze it, or use conj")
    return conjugate.mT


@export("retape", "Tensor", "retape.resolve_neg", "Tensor.resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, as no conjugate is left for later."""
    check_tensors("resolve_conj", input)
    return input


@export("retape", "Tensor")
def is_conj(input: Tensor) -> bool:
    """False, as no conjugate is left for later."""
    check_tensors("is_conj", input)
    return False
