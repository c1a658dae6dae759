# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from numpy import ndarray
from retape import Tensor
from retape._devices.device import device
from retape._devices.dtypes import dtype
from retape._functions.conversion import memory_format
from typing import Any

def abs(input: Tensor) -> Tensor:
    """`abs` of each element."""
def acos(input: Tensor) -> Tensor:
    """`acos` of each element."""
def add(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """`input + alpha * other`"""
def arange(start: bool | int | float, end: bool | int | float | None = None, step: bool | int | float = 1, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """The values from `start` up to but not including `end`; from 0 if only one is given."""
def as_tensor(data: Any, dtype: dtype | None = None, device: device | str | int | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where possible."""
def asin(input: Tensor) -> Tensor:
    """`asin` of each element."""
def atan(input: Tensor) -> Tensor:
    """`atan` of each element."""
def atan2(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`atan2` of each pair of elements."""
def bitwise_and(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_and` of each pair of elements."""
def bitwise_not(input: Tensor) -> Tensor:
    """`bitwise_not` of each element."""
def bitwise_or(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_or` of each pair of elements."""
def bitwise_xor(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_xor` of each pair of elements."""
def broadcast_to(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
def ceil(input: Tensor) -> Tensor:
    """`ceil` of each element."""
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of equal size along `dim`; the last may be smaller."""
def clamp(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
def clip(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
def clone(input: Tensor, *, memory_format: memory_format = ...) -> Tensor:
    """A copy that gradients flow through."""
def cos(input: Tensor) -> Tensor:
    """`cos` of each element."""
def cosh(input: Tensor) -> Tensor:
    """`cosh` of each element."""
def div(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, exactly or rounded by "trunc" or "floor"."""
def empty(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of uninitialised memory."""
def empty_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of uninitialised memory, like `input`."""
def eq(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`eq` of each pair of elements."""
def erf(input: Tensor) -> Tensor:
    """`erf` of each element."""
def exp(input: Tensor) -> Tensor:
    """`exp` of each element."""
def expm1(input: Tensor) -> Tensor:
    """`expm1` of each element."""
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`."""
def floor(input: Tensor) -> Tensor:
    """`floor` of each element."""
def floor_divide(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`floor_divide` of each pair of elements."""
def from_numpy(ndarray: ndarray[Any, Any]) -> Tensor:
    """A CPU tensor that shares the array's memory."""
def full(size: Sequence[int], fill_value: bool | int | float, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor with one value everywhere."""
def full_like(input: Tensor, fill_value: bool | int | float, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor like `input`, with one value everywhere."""
def ge(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`ge` of each pair of elements."""
def get_float32_matmul_precision() -> str:
    """The setting of `set_float32_matmul_precision`."""
def gt(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`gt` of each pair of elements."""
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
def isfinite(input: Tensor) -> Tensor:
    """`isfinite` of each element."""
def isinf(input: Tensor) -> Tensor:
    """`isinf` of each element."""
def isnan(input: Tensor) -> Tensor:
    """`isnan` of each element."""
def le(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`le` of each pair of elements."""
def lerp(input: Tensor, end: Tensor, weight: Tensor | bool | int | float) -> Tensor:
    """`input + weight * (end - input)`"""
def linspace(start: float, end: float, steps: int, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
def log(input: Tensor) -> Tensor:
    """`log` of each element."""
def log1p(input: Tensor) -> Tensor:
    """`log1p` of each element."""
def logical_and(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_and` of each pair of elements."""
def logical_not(input: Tensor) -> Tensor:
    """`logical_not` of each element."""
def logical_or(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_or` of each pair of elements."""
def logical_xor(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_xor` of each pair of elements."""
def lt(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`lt` of each pair of elements."""
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | bool | int | float) -> Tensor:
    """`input`, with `value` where `mask` holds."""
def maximum(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`maximum` of each pair of elements."""
def minimum(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`minimum` of each pair of elements."""
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new positions, and keep the order of the others."""
def mul(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`mul` of each pair of elements."""
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`."""
def ne(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`ne` of each pair of elements."""
def neg(input: Tensor) -> Tensor:
    """`neg` of each element."""
def ones(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of ones."""
def ones_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of ones, like `input`."""
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """The dimensions in another order."""
def pow(input: Tensor | bool | int | float, exponent: Tensor | bool | int | float) -> Tensor:
    """`input ** exponent`"""
def reciprocal(input: Tensor) -> Tensor:
    """`reciprocal` of each element."""
def relu(input: Tensor) -> Tensor:
    """`relu` of each element."""
def remainder(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`remainder` of each pair of elements."""
def reshape(input: Tensor, *size: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
def round(input: Tensor) -> Tensor:
    """`round` of each element."""
def rsqrt(input: Tensor) -> Tensor:
    """`rsqrt` of each element."""
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
def set_float32_matmul_precision(precision: str) -> None:
    """Keep float32 products exact ("highest"), or allow TF32 on a GPU ("high", "medium")."""
def sigmoid(input: Tensor) -> Tensor:
    """`sigmoid` of each element."""
def sign(input: Tensor) -> Tensor:
    """`sign` of each element."""
def sin(input: Tensor) -> Tensor:
    """`sin` of each element."""
def sinh(input: Tensor) -> Tensor:
    """`sinh` of each element."""
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive pieces along `dim`: of one size (the last may be smaller), or of listed sizes."""
def sqrt(input: Tensor) -> Tensor:
    """`sqrt` of each element."""
def square(input: Tensor) -> Tensor:
    """`square` of each element."""
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Drop dimensions of size 1: all of them, or those among `dim`."""
def sub(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """`input - alpha * other`"""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
def tan(input: Tensor) -> Tensor:
    """`tan` of each element."""
def tanh(input: Tensor) -> Tensor:
    """`tanh` of each element."""
def tensor(data: Any, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, an array or a tensor."""
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Exchange two dimensions."""
def trunc(input: Tensor) -> Tensor:
    """`trunc` of each element."""
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All the slices along `dim`."""
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
def where(condition: Tensor, input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
def zeros(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of zeros."""
def zeros_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of zeros, like `input`."""
