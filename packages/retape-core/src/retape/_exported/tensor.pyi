# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from builtins import bool as _builtins_bool
from builtins import float as _builtins_float
from builtins import int as _builtins_int
from builtins import type as _builtins_type
from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
from numpy import ndarray
from retape import Tensor
from retape._api.functions.conversion import memory_format
from retape._core.hooks import RemovableHandle
from retape._runtime.device import device
from retape._runtime.dtypes import dtype
from retape.return_types import cummax as _return_types_cummax
from retape.return_types import cummin as _return_types_cummin
from retape.return_types import kthvalue as _return_types_kthvalue
from retape.return_types import max as _return_types_max
from retape.return_types import median as _return_types_median
from retape.return_types import min as _return_types_min
from retape.return_types import mode as _return_types_mode
from retape.return_types import nanmedian as _return_types_nanmedian
from retape.return_types import sort as _return_types_sort
from retape.return_types import topk as _return_types_topk
from retape_composites.statistics import Extremes
from retape_linalg.results import LegacySVDResult
from retape_linalg.results import QRResult
from retape_linalg.results import SlogdetResult
from retape_linalg.results import TriangularSolveResult
from retape_random.generators import Generator
from typing import Any
from typing import Literal
from typing import overload

class TensorMethods:
    def __abs__(self) -> Tensor:
        """`abs` of each element."""
    def __add__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __and__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __array__(self, dtype: Any = None, copy: _builtins_bool | None = None) -> ndarray[Any, Any]: ...
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: _builtins_bool = False) -> Any:
        """What a NumPy function of a tensor returns is a tensor too, if its dtype allows."""
    def __bool__(self) -> _builtins_bool: ...
    def __complex__(self) -> complex: ...
    def __contains__(self, element: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> _builtins_bool:
        """Whether any element equals this one."""
    def __copy__(self) -> Tensor: ...
    def __deepcopy__(self, memo: dict[_builtins_int, Any]) -> Tensor: ...
    def __dlpack__(self, *, stream: Any = None, max_version: tuple[_builtins_int, _builtins_int] | None = None, dl_device: tuple[_builtins_int, _builtins_int] | None = None, copy: _builtins_bool | None = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[_builtins_int, _builtins_int]: ...
    def __eq__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __float__(self) -> _builtins_float: ...
    def __floordiv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __format__(self, format_spec: str) -> str: ...
    def __ge__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __getitem__(self, key: Any) -> Tensor: ...
    def __gt__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __iadd__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __iand__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ifloordiv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ilshift__(self, *args: Any, **kwargs: Any) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def __imod__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __imul__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __index__(self) -> _builtins_int: ...
    def __init__(self, *args: Any, device: device | str | _builtins_int | None = None) -> None:
        """A CPU tensor of the default dtype, from sizes or data; or a view of another tensor."""
    def __int__(self) -> _builtins_int: ...
    def __invert__(self) -> Tensor:
        """`bitwise_not` of each element."""
    def __ior__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ipow__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __irshift__(self, *args: Any, **kwargs: Any) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def __isub__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __itruediv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ixor__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __le__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __lshift__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input << other`"""
    def __lt__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __matmul__(self, other: Tensor) -> Tensor:
        """The matrix product. Leading dimensions broadcast, and a 1-D operand is a row or a column."""
    def __mod__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __mul__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ne__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __neg__(self) -> Tensor:
        """`neg` of each element."""
    def __or__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __pow__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __radd__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rand__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]: ...
    def __repr__(self) -> str: ...
    def __rfloordiv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rlshift__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rmod__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rmul__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __ror__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rpow__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rrshift__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rshift__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input >> other`"""
    def __rsub__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rtruediv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __rxor__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __setitem__(self, key: Any, value: Tensor | _builtins_bool | _builtins_int | _builtins_float | ndarray[Any, Any]) -> None: ...
    def __sub__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __truediv__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def __xor__(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor: ...
    def _cuda_array_interface(self) -> dict[str, Any]: ...
    def _imag(self) -> Tensor:
        """A view of the imaginary part."""
    def _real(self) -> Tensor:
        """A view of the real part, or the tensor itself if it is real."""
    def abs(self) -> Tensor:
        """`abs` of each element."""
    def abs_(self) -> Tensor:
        """`abs`, in place."""
    def absolute(self) -> Tensor:
        """Another name for `abs`."""
    def absolute_(self) -> Tensor:
        """Another name for `abs_`."""
    def acos(self) -> Tensor:
        """`acos` of each element."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def acosh(self) -> Tensor:
        """`acosh` of each element."""
    def acosh_(self) -> Tensor:
        """`acosh`, in place."""
    def add(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`input + alpha * other`"""
    def add_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`add`, in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`input + value * tensor1 / tensor2`"""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`addcdiv`, in place."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`input + value * tensor1 * tensor2`"""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`addcmul`, in place."""
    def addmm(self, mat1: Tensor, mat2: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`beta * input + alpha * mm(mat1, mat2)`"""
    def addmm_(self, mat1: Tensor, mat2: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`addmm`, in place."""
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`beta * input + alpha * mv(mat, vec)`"""
    def addmv_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`addmv`, in place."""
    def addr(self, vec1: Tensor, vec2: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`beta * input + alpha * outer(vec1, vec2)`"""
    def addr_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`addr`, in place."""
    def adjoint(self) -> Tensor:
        """The conjugate, with the last two dimensions exchanged."""
    def all(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """Whether every element is non-zero, along `dim` or everywhere."""
    def allclose(self, other: Tensor, rtol: _builtins_float = 1e-05, atol: _builtins_float = 1e-08, equal_nan: _builtins_bool = False) -> _builtins_bool:
        """Whether `isclose` holds everywhere."""
    def amax(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """The largest value along `dim`. Ties share the gradient."""
    def amin(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """The smallest value along `dim`. Ties share the gradient."""
    def aminmax(self, *, dim: _builtins_int | None = None, keepdim: _builtins_bool = False) -> Extremes:
        """`amin` and `amax`."""
    def angle(self) -> Tensor:
        """The argument of each element, from -pi to pi. That of a real number is 0 or pi."""
    def any(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """Whether any element is non-zero, along `dim` or anywhere."""
    def arccos(self) -> Tensor:
        """Another name for `acos`."""
    def arccos_(self) -> Tensor:
        """Another name for `acos_`."""
    def arccosh(self) -> Tensor:
        """`acosh` of each element."""
    def arcsin(self) -> Tensor:
        """Another name for `asin`."""
    def arcsin_(self) -> Tensor:
        """Another name for `asin_`."""
    def arcsinh(self) -> Tensor:
        """`asinh` of each element."""
    def arctan(self) -> Tensor:
        """Another name for `atan`."""
    def arctan2(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `atan2`."""
    def arctan2_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `atan2_`."""
    def arctan_(self) -> Tensor:
        """Another name for `atan_`."""
    def arctanh(self) -> Tensor:
        """`atanh` of each element."""
    def argmax(self, dim: _builtins_int | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """The index of the first largest element along `dim`, or in the flattened tensor."""
    def argmin(self, dim: _builtins_int | None = None, keepdim: _builtins_bool = False) -> Tensor:
        """The index of the first smallest element along `dim`, or in the flattened tensor."""
    def argsort(self, dim: _builtins_int = -1, descending: _builtins_bool = False, *, stable: _builtins_bool = False) -> Tensor:
        """The indices that `sort` gives."""
    def argwhere(self) -> Tensor:
        """The coordinates of the elements that are not zero, one in each row."""
    def as_strided(self, size: Sequence[_builtins_int], stride: Sequence[_builtins_int], storage_offset: _builtins_int | None = None) -> Tensor:
        """A view of the same memory, which must be that of a tensor with no gaps, or of its view."""
    def as_subclass(self, cls: _builtins_type[Tensor]) -> Any:
        """A view of the whole tensor, as an instance of `cls`."""
    def asin(self) -> Tensor:
        """`asin` of each element."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def asinh(self) -> Tensor:
        """`asinh` of each element."""
    def asinh_(self) -> Tensor:
        """`asinh`, in place."""
    def atan(self) -> Tensor:
        """`atan` of each element."""
    def atan2(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`atan2` of each pair of elements."""
    def atan2_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self) -> Tensor:
        """`atanh` of each element."""
    def atanh_(self) -> Tensor:
        """`atanh`, in place."""
    def backward(self, gradient: Tensor | None = None, retain_graph: _builtins_bool | None = None, create_graph: _builtins_bool = False, inputs: Tensor | Iterable[Tensor] | None = None) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf it reaches, or of `inputs`."""
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`beta * input + alpha * bmm(batch1, batch2)`"""
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: _builtins_bool | _builtins_int | _builtins_float = 1, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`baddbmm`, in place."""
    def bernoulli(self, p: _builtins_float | None = None, *, generator: Generator | None = None) -> Tensor:
        """Zeros and ones: each is 1 with the probability in `input`, or with probability `p`."""
    def bernoulli_(self, p: Tensor | _builtins_bool | _builtins_int | _builtins_float = 0.5, *, generator: Generator | None = None) -> Tensor:
        """Overwrite this tensor with zeros and ones, each 1 with probability `p`."""
    def bfloat16(self) -> Tensor:
        """This tensor as bfloat16."""
    def bincount(self, weights: Tensor | None = None, minlength: _builtins_int = 0) -> Tensor:
        """How often each integer from 0 up occurs, or the sum of its `weights`."""
    def bitwise_and(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_and` of each pair of elements."""
    def bitwise_and_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input << other`"""
    def bitwise_left_shift_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self) -> Tensor:
        """`bitwise_not` of each element."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_or` of each pair of elements."""
    def bitwise_or_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input >> other`"""
    def bitwise_right_shift_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_xor` of each pair of elements."""
    def bitwise_xor_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, mat2: Tensor) -> Tensor:
        """The products of two equally long stacks of matrices."""
    def bool(self) -> Tensor:
        """This tensor as bool."""
    def broadcast_to(self, *size: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    def byte(self) -> Tensor:
        """This tensor as uint8."""
    def cdouble(self) -> Tensor:
        """This tensor as complex128."""
    def ceil(self) -> Tensor:
        """`ceil` of each element."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def cfloat(self) -> Tensor:
        """This tensor as complex64."""
    def char(self) -> Tensor:
        """This tensor as int8."""
    def cholesky(self, upper: _builtins_bool = False) -> Tensor:
        """`linalg.cholesky`"""
    def cholesky_inverse(self, upper: _builtins_bool = False) -> Tensor:
        """The inverse of a matrix, from its Cholesky factor."""
    def cholesky_solve(self, input2: Tensor, upper: _builtins_bool = False) -> Tensor:
        """The `X` for which `A @ X = input`, from the Cholesky factor `input2` of `A`."""
    def chunk(self, chunks: _builtins_int, dim: _builtins_int = 0) -> tuple[Tensor, ...]:
        """At most `chunks` pieces of equal size along `dim`; the last may be smaller."""
    def clamp(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, max: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None) -> Tensor:
        """Each element, but at least `min` and at most `max`."""
    def clamp_(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, max: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`clamp` with only a `max`."""
    def clamp_max_(self, max: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`clamp` with only a `max`, in place."""
    def clamp_min(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`clamp` with only a `min`."""
    def clamp_min_(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`clamp` with only a `min`, in place."""
    def clip(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, max: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None) -> Tensor:
        """Each element, but at least `min` and at most `max`."""
    def clip_(self, min: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, max: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None) -> Tensor:
        """`clamp`, in place."""
    def clone(self, *, memory_format: memory_format = ...) -> Tensor:
        """A copy that gradients flow through."""
    def conj(self) -> Tensor:
        """The complex conjugate, as a copy; or the tensor itself if it is real."""
    def conj_physical(self) -> Tensor:
        """The complex conjugate, as a copy; or the tensor itself if it is real."""
    def contiguous(self, memory_format: memory_format = ...) -> Tensor:
        """This tensor if it is contiguous in this format, otherwise a copy that is."""
    def copy_(self, src: Tensor | _builtins_bool | _builtins_int | _builtins_float, non_blocking: _builtins_bool = False) -> Tensor:
        """Overwrite this tensor with `src`, which is broadcast, cast and moved as needed."""
    def copysign(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`copysign` of each pair of elements."""
    def copysign_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`copysign`, in place."""
    def cos(self) -> Tensor:
        """`cos` of each element."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self) -> Tensor:
        """`cosh` of each element."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(self, dim: _builtins_int | Sequence[_builtins_int] | None = None) -> Tensor:
        """How many elements are not zero, along `dim` or in all."""
    def cov(self, *, correction: _builtins_int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
        """The covariance matrix of variables in rows, whose columns are observations.

        `fweights` count how often each observation occurred, and `aweights` say how much it matters."""
    def cpu(self) -> Tensor:
        """This tensor on the CPU."""
    def cross(self, other: Tensor, dim: _builtins_int | None = None) -> Tensor:
        """`linalg.cross`, by default along the first dimension of size 3."""
    def cuda(self, device: device | str | _builtins_int | None = None, non_blocking: _builtins_bool = False) -> Tensor:
        """This tensor on a GPU."""
    def cummax(self, dim: _builtins_int) -> _return_types_cummax:
        """The largest element so far along `dim`, and where it last was."""
    def cummin(self, dim: _builtins_int) -> _return_types_cummin:
        """The smallest element so far along `dim`, and where it last was."""
    def cumprod(self, dim: _builtins_int, *, dtype: dtype | None = None) -> Tensor:
        """Running products along `dim`."""
    def cumprod_(self, dim: _builtins_int, *, dtype: dtype | None = None) -> Tensor:
        """`cumprod`, in place."""
    def cumsum(self, dim: _builtins_int, *, dtype: dtype | None = None) -> Tensor:
        """Running sums along `dim`."""
    def cumsum_(self, dim: _builtins_int, *, dtype: dtype | None = None) -> Tensor:
        """`cumsum`, in place."""
    def deg2rad(self) -> Tensor:
        """Degrees as radians."""
    def deg2rad_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`deg2rad`, in place."""
    def det(self) -> Tensor:
        """`linalg.det`"""
    def diag(self, diagonal: _builtins_int = 0) -> Tensor:
        """The square matrix with a vector on one diagonal, or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: _builtins_int = 0, dim1: _builtins_int = -2, dim2: _builtins_int = -1) -> Tensor:
        """Square matrices in `dim1` and `dim2`, with the input's last dimension on a diagonal."""
    def diagonal(self, offset: _builtins_int = 0, dim1: _builtins_int = 0, dim2: _builtins_int = 1) -> Tensor:
        """A view of the diagonal `offset` above the main one, which becomes the last dimension."""
    def diff(self, n: _builtins_int = 1, dim: _builtins_int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
        """Each element minus the one before it, `n` times over."""
    def digamma(self) -> Tensor:
        """`digamma` of each element."""
    def digamma_(self) -> Tensor:
        """`digamma`, in place."""
    def dist(self, other: Tensor, p: _builtins_float = 2) -> Tensor:
        """The `p`-norm of the difference."""
    def div(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """`input / other`, exactly or rounded by "trunc" or "floor"."""
    def div_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def divide(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """Another name for `div`."""
    def divide_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """Another name for `div_`."""
    def dot(self, tensor: Tensor) -> Tensor:
        """The inner product of two vectors."""
    def double(self) -> Tensor:
        """This tensor as float64."""
    def eq(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`eq` of each pair of elements."""
    def eq_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`eq`, in place."""
    def equal(self, other: Tensor) -> _builtins_bool:
        """Whether two tensors have the same shape and elements."""
    def erf(self) -> Tensor:
        """`erf` of each element."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self) -> Tensor:
        """`erfc` of each element."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def erfinv(self) -> Tensor:
        """`erfinv` of each element."""
    def erfinv_(self) -> Tensor:
        """`erfinv`, in place."""
    def exp(self) -> Tensor:
        """`exp` of each element."""
    def exp2(self) -> Tensor:
        """`exp2` of each element."""
    def exp2_(self) -> Tensor:
        """`exp2`, in place."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(self, *size: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    def expand_as(self, other: Tensor) -> Tensor:
        """Expand to the shape of `other`."""
    def expm1(self) -> Tensor:
        """`expm1` of each element."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(self, lambd: _builtins_float = 1, *, generator: Generator | None = None) -> Tensor:
        """Overwrite this tensor with exponential numbers, whose mean is `1 / lambd`."""
    def fill_(self, value: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Overwrite every element with a number or a 0-d tensor."""
    def fix(self) -> Tensor:
        """Another name for `trunc`."""
    def fix_(self) -> Tensor:
        """Another name for `trunc_`."""
    def flatten(self, start_dim: _builtins_int = 0, end_dim: _builtins_int = -1) -> Tensor:
        """Merge the dimensions from `start_dim` to `end_dim`."""
    def flip(self, *along: _builtins_int | Sequence[_builtins_int], dims: Sequence[_builtins_int] | None = None) -> Tensor:
        """A copy in reverse order along `dims`."""
    def fliplr(self) -> Tensor:
        """The columns in reverse order."""
    def flipud(self) -> Tensor:
        """The rows in reverse order."""
    def float(self) -> Tensor:
        """This tensor as float32."""
    def floor(self) -> Tensor:
        """`floor` of each element."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`floor_divide` of each pair of elements."""
    def floor_divide_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`floor_divide`, in place."""
    def fmax(self, other: Tensor) -> Tensor:
        """The larger of each pair, where a NaN loses to any number."""
    def fmin(self, other: Tensor) -> Tensor:
        """The smaller of each pair, where a NaN loses to any number."""
    def fmod(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`fmod` of each pair of elements."""
    def fmod_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`fmod`, in place."""
    def frac(self) -> Tensor:
        """`frac` of each element."""
    def frac_(self) -> Tensor:
        """`frac`, in place."""
    def gather(self, dim: _builtins_int, index: Tensor) -> Tensor:
        """For each position of `index`, the element whose coordinate along `dim` is the index there."""
    def ge(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`ge` of each pair of elements."""
    def ge_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`ge`, in place."""
    def greater(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `gt`."""
    def greater_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `gt_`."""
    def greater_equal(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `ge`."""
    def greater_equal_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `ge_`."""
    def gt(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`gt` of each pair of elements."""
    def gt_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`gt`, in place."""
    def half(self) -> Tensor:
        """This tensor as float16."""
    def hardshrink(self, lambd: _builtins_float = 0.5) -> Tensor:
        """Each element, or zero if it is within `lambd` of zero."""
    def heaviside(self, values: Tensor) -> Tensor:
        """0 below zero, 1 above it, and `values` at zero."""
    def heaviside_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`heaviside`, in place."""
    def histc(self, bins: _builtins_int = 100, min: _builtins_bool | _builtins_int | _builtins_float = 0, max: _builtins_bool | _builtins_int | _builtins_float = 0) -> Tensor:
        """The counts in equal bins from `min` to `max`, or if those are equal, over the whole range."""
    def hypot(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`hypot` of each pair of elements."""
    def hypot_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`hypot`, in place."""
    def i0(self) -> Tensor:
        """The modified Bessel function of the first kind and of order 0."""
    def i0_(self) -> Tensor:
        """`i0`, in place."""
    def index_add(self, dim: _builtins_int, index: Tensor, source: Tensor, *, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """A copy with the slices of `alpha * source` added to those that `index` lists."""
    def index_add_(self, dim: _builtins_int, index: Tensor, source: Tensor, *, alpha: _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: _builtins_int, index: Tensor, source: Tensor) -> Tensor:
        """A copy with the slices of `source` in place of those that `index` lists."""
    def index_copy_(self, dim: _builtins_int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(self, dim: _builtins_int, index: Tensor, value: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input`, with `value` at these indices along `dim`."""
    def index_fill_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`index_fill`, in place."""
    def index_put(self, indices: Sequence[Tensor], values: Tensor, accumulate: _builtins_bool = False) -> Tensor:
        """`index_put_` on a copy."""
    def index_put_(self, indices: Sequence[Tensor], values: Tensor, accumulate: _builtins_bool = False) -> Tensor:
        """`self[indices] = values`; with `accumulate`, `+=` in which repeated indices all count."""
    def index_select(self, dim: _builtins_int, index: Tensor) -> Tensor:
        """The slices along `dim` that a vector of indices lists."""
    def inner(self, other: Tensor) -> Tensor:
        """The dot product of each vector along the last dimension of one with each of the other's."""
    def int(self) -> Tensor:
        """This tensor as int32."""
    def inverse(self) -> Tensor:
        """`linalg.inv`"""
    def is_complex(self) -> _builtins_bool:
        """Whether the tensor's dtype is a complex one."""
    def is_conj(self) -> _builtins_bool:
        """False, as no conjugate is left for later."""
    def is_contiguous(self, memory_format: memory_format = ...) -> _builtins_bool:
        """Whether the elements lie in memory in this format, with no gaps."""
    def is_pinned(self) -> _builtins_bool:
        """Whether this tensor is in page-locked memory of the host."""
    def isclose(self, other: Tensor, rtol: _builtins_float = 1e-05, atol: _builtins_float = 1e-08, equal_nan: _builtins_bool = False) -> Tensor:
        """Where `|input - other| <= atol + rtol * |other|`."""
    def isfinite(self) -> Tensor:
        """`isfinite` of each element."""
    def isinf(self) -> Tensor:
        """`isinf` of each element."""
    def isnan(self) -> Tensor:
        """`isnan` of each element."""
    def isneginf(self) -> Tensor:
        """Where the element is -inf."""
    def isposinf(self) -> Tensor:
        """Where the element is +inf."""
    def isreal(self) -> Tensor:
        """Where the imaginary part is zero."""
    def istft(self, n_fft: _builtins_int, hop_length: _builtins_int | None = None, win_length: _builtins_int | None = None, window: Tensor | None = None, center: _builtins_bool = True, normalized: _builtins_bool = False, onesided: _builtins_bool | None = None, length: _builtins_int | None = None, return_complex: _builtins_bool = False) -> Tensor:
        """The inverse of `stft`."""
    def item(self) -> Any:
        """The only element, as a Python number."""
    def kron(self, other: Tensor) -> Tensor:
        """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    def kthvalue(self, k: _builtins_int, dim: _builtins_int = -1, keepdim: _builtins_bool = False) -> _return_types_kthvalue:
        """The `k`th smallest element along `dim`, counting from 1, and its position."""
    def le(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`le` of each pair of elements."""
    def le_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`le`, in place."""
    def lerp(self, end: Tensor, weight: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input + weight * (end - input)`"""
    def lerp_(self, end: Tensor, weight: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`lerp`, in place."""
    def less(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `lt`."""
    def less_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `lt_`."""
    def less_equal(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `le`."""
    def less_equal_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `le_`."""
    def lgamma(self) -> Tensor:
        """`lgamma` of each element."""
    def lgamma_(self) -> Tensor:
        """`lgamma`, in place."""
    def log(self) -> Tensor:
        """`log` of each element."""
    def log10(self) -> Tensor:
        """`log10` of each element."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self) -> Tensor:
        """`log1p` of each element."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self) -> Tensor:
        """`log2` of each element."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_softmax(self, dim: _builtins_int | None = None, dtype: dtype | None = None) -> Tensor:
        """The logarithm of `softmax`, without underflow."""
    def logaddexp(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logaddexp` of each pair of elements."""
    def logcumsumexp(self, dim: _builtins_int) -> Tensor:
        """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    def logdet(self) -> Tensor:
        """The logarithm of each determinant, which is NaN for a negative one."""
    def logical_and(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_and` of each pair of elements."""
    def logical_and_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self) -> Tensor:
        """`logical_not` of each element."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_or` of each pair of elements."""
    def logical_or_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_xor` of each pair of elements."""
    def logical_xor_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`logical_xor`, in place."""
    def logit(self, eps: _builtins_float | None = None) -> Tensor:
        """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
    def logit_(self, eps: _builtins_float | None = None) -> Tensor:
        """`logit`, in place."""
    def logsumexp(self, dim: _builtins_int | tuple[_builtins_int, ...], keepdim: _builtins_bool = False) -> Tensor:
        """`log(sum(exp(input)))` along `dim`, without overflow."""
    def long(self) -> Tensor:
        """This tensor as int64."""
    def lt(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`lt` of each pair of elements."""
    def lt_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`lt`, in place."""
    def masked_fill(self, mask: Tensor, value: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input`, with `value` where `mask` holds."""
    def masked_fill_(self, mask: Tensor, value: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`masked_fill`, in place."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """`input`, with the first elements of `source` in turn where `mask` holds."""
    def masked_scatter_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`masked_scatter`, in place."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """The elements where `mask` is true, as a vector. The two broadcast."""
    def matmul(self, other: Tensor) -> Tensor:
        """The matrix product. Leading dimensions broadcast, and a 1-D operand is a row or a column."""
    def matrix_exp(self) -> Tensor:
        """The sum of `matrix_power(input, k) / k!` over all k."""
    def matrix_power(self, n: _builtins_int) -> Tensor:
        """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    @overload
    def max(self, other: Tensor = ...) -> Tensor:
        """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
    @overload
    def max(self, dim: _builtins_int, keepdim: _builtins_bool = False) -> _return_types_max:
        """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
    def maximum(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`maximum` of each pair of elements."""
    def mean(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """The mean along `dim`, or of all elements."""
    @overload
    def median(self) -> Tensor:
        """The lower median of all elements; or that along `dim`, with indices."""
    @overload
    def median(self, dim: _builtins_int, keepdim: _builtins_bool = False) -> _return_types_median:
        """The lower median of all elements; or that along `dim`, with indices."""
    @overload
    def min(self, other: Tensor = ...) -> Tensor:
        """The smallest element; the smallest along `dim`, with indices; or the smaller of two."""
    @overload
    def min(self, dim: _builtins_int, keepdim: _builtins_bool = False) -> _return_types_min:
        """The smallest element; the smallest along `dim`, with indices; or the smaller of two."""
    def minimum(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`minimum` of each pair of elements."""
    def mm(self, mat2: Tensor) -> Tensor:
        """The product of two matrices."""
    def mode(self, dim: _builtins_int = -1, keepdim: _builtins_bool = False) -> _return_types_mode:
        """The smallest of the most frequent values along `dim`, and its last index."""
    def moveaxis(self, source: _builtins_int | Sequence[_builtins_int], destination: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """Another name for `movedim`."""
    def movedim(self, source: _builtins_int | Sequence[_builtins_int], destination: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """Move dimensions to new positions, and keep the order of the others."""
    def mul(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`mul` of each pair of elements."""
    def mul_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`mul`, in place."""
    def multinomial(self, num_samples: _builtins_int, replacement: _builtins_bool = False, *, generator: Generator | None = None) -> Tensor:
        """`num_samples` indices for each row of weights, which need not sum to 1."""
    def multiply(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `mul`."""
    def multiply_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `mul_`."""
    def mv(self, vec: Tensor) -> Tensor:
        """The product of a matrix and a vector."""
    def nan_to_num(self, nan: _builtins_float | None = 0.0, posinf: _builtins_float | None = None, neginf: _builtins_float | None = None) -> Tensor:
        """Numbers in place of NaN and the infinities, by default 0 and the largest finite ones."""
    def nan_to_num_(self, nan: _builtins_float | None = 0.0, posinf: _builtins_float | None = None, neginf: _builtins_float | None = None) -> Tensor:
        """`nan_to_num`, in place."""
    def nanmean(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """The `mean` of the elements that are not NaN."""
    @overload
    def nanmedian(self) -> Tensor:
        """The `median` of the elements that are not NaN."""
    @overload
    def nanmedian(self, dim: _builtins_int, keepdim: _builtins_bool = False) -> _return_types_nanmedian:
        """The `median` of the elements that are not NaN."""
    def nanquantile(self, q: Tensor | _builtins_float, dim: _builtins_int | None = None, keepdim: _builtins_bool = False, *, interpolation: str = 'linear') -> Tensor:
        """The `quantile` of the elements that are not NaN."""
    def nansum(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """`sum`, with NaN as zero."""
    def narrow(self, dim: _builtins_int, start: _builtins_int, length: _builtins_int) -> Tensor:
        """`length` elements along `dim`, from `start`."""
    def ne(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`ne` of each pair of elements."""
    def ne_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`ne`, in place."""
    def neg(self) -> Tensor:
        """`neg` of each element."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def negative(self) -> Tensor:
        """Another name for `neg`."""
    def negative_(self) -> Tensor:
        """Another name for `neg_`."""
    def new(self, *args: Any, device: device | str | _builtins_int | None = None) -> Tensor:
        """A tensor with this one's dtype and device, from sizes or data."""
    def new_empty(self, *shape: _builtins_int | Sequence[_builtins_int], size: Sequence[_builtins_int] | None = None, dtype: dtype | None = None, device: device | str | _builtins_int | None = None, requires_grad: _builtins_bool = False) -> Tensor:
        """A tensor of uninitialised memory, with this tensor's dtype and device."""
    def new_full(self, size: Sequence[_builtins_int], fill_value: _builtins_bool | _builtins_int | _builtins_float, *, dtype: dtype | None = None, device: device | str | _builtins_int | None = None, requires_grad: _builtins_bool = False) -> Tensor:
        """A tensor with one value everywhere, with this tensor's dtype and device."""
    def new_ones(self, *shape: _builtins_int | Sequence[_builtins_int], size: Sequence[_builtins_int] | None = None, dtype: dtype | None = None, device: device | str | _builtins_int | None = None, requires_grad: _builtins_bool = False) -> Tensor:
        """A tensor of ones, with this tensor's dtype and device."""
    def new_tensor(self, data: Any, *, dtype: dtype | None = None, device: device | str | _builtins_int | None = None, requires_grad: _builtins_bool = False) -> Tensor:
        """A new tensor with a copy of `data`, with this tensor's dtype and device."""
    def new_zeros(self, *shape: _builtins_int | Sequence[_builtins_int], size: Sequence[_builtins_int] | None = None, dtype: dtype | None = None, device: device | str | _builtins_int | None = None, requires_grad: _builtins_bool = False) -> Tensor:
        """A tensor of zeros, with this tensor's dtype and device."""
    def nextafter(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`nextafter` of each pair of elements."""
    def nextafter_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`nextafter`, in place."""
    @overload
    def nonzero(self, *, as_tuple: Literal[False] = False) -> Tensor:
        """The coordinates of the non-zero elements: a row for each, or a vector for each dimension."""
    @overload
    def nonzero(self, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]:
        """The coordinates of the non-zero elements: a row for each, or a vector for each dimension."""
    def norm(self, p: _builtins_float | str | None = 'fro', dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """The `p`-norm along `dim`, or of all elements."""
    def normal_(self, mean: _builtins_float = 0, std: _builtins_float = 1, *, generator: Generator | None = None) -> Tensor:
        """Overwrite this tensor with normal numbers."""
    def not_equal(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `ne`."""
    def not_equal_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """Another name for `ne_`."""
    def numpy(self, *, force: _builtins_bool = False) -> ndarray[Any, Any]:
        """An array that shares this tensor's memory. `force` detaches and copies if it must."""
    def outer(self, vec2: Tensor) -> Tensor:
        """The product of each element of one vector with each of another."""
    def permute(self, *order: _builtins_int | Sequence[_builtins_int], dims: Sequence[_builtins_int] | None = None) -> Tensor:
        """The dimensions in another order."""
    def pin_memory(self) -> Tensor:
        """This tensor in page-locked memory, from which a GPU copies fastest."""
    def pinverse(self, rcond: _builtins_float = 1e-15) -> Tensor:
        """`linalg.pinv`, with a tolerance that does not depend on the dtype."""
    def polygamma(self, n: _builtins_int) -> Tensor:
        """The `n`th derivative of `digamma`."""
    def polygamma_(self, n: _builtins_int) -> Tensor:
        """`polygamma`, in place."""
    def pow(self, exponent: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`input ** exponent`"""
    def pow_(self, exponent: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`pow`, in place."""
    def prelu(self, weight: Tensor) -> Tensor:
        """`leaky_relu` with one slope, or one for each channel."""
    def prod(self, dim: _builtins_int | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """The product along `dim`, or of all elements."""
    def qr(self, some: _builtins_bool = True) -> QRResult:
        """`linalg.qr`, which is reduced if `some`."""
    def quantile(self, q: Tensor | _builtins_float, dim: _builtins_int | None = None, keepdim: _builtins_bool = False, *, interpolation: str = 'linear') -> Tensor:
        """The values below which a share `q` of the elements lie. Several come along a first axis."""
    def rad2deg(self) -> Tensor:
        """Radians as degrees."""
    def rad2deg_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`rad2deg`, in place."""
    def random_(self, *from_and_to: _builtins_int | None, generator: Generator | None = None, **named: _builtins_int | None) -> Tensor:
        """Overwrite this tensor with integers in [from, to). A single bound is `to`.

        With no `to`, or None, they go as high as the dtype holds every integer."""
    def ravel(self) -> Tensor:
        """All elements in one contiguous dimension."""
    def reciprocal(self) -> Tensor:
        """`reciprocal` of each element."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(grad)` on each gradient of this tensor; it may return another to use instead."""
    def relu(self) -> Tensor:
        """`relu` of each element."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`remainder` of each pair of elements."""
    def remainder_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`remainder`, in place."""
    def repeat(self, *repeats: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """A copy tiled so many times along each dimension; extra dimensions go in front."""
    def repeat_interleave(self, repeats: _builtins_int | Tensor | None = None, dim: _builtins_int | None = None, *, output_size: _builtins_int | None = None) -> Tensor:
        """Each slice along `dim`, or each element, `repeats` times in a row.

        A single tensor is the repeats of 0, 1, 2 and so on. With a tensor of repeats, `output_size`
        saves reading their sum, which a compiled function cannot do."""
    def reshape(self, *size: _builtins_int | Sequence[_builtins_int], shape: Sequence[_builtins_int] | None = None) -> Tensor:
        """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """The same elements in the shape of `other`."""
    def resolve_conj(self) -> Tensor:
        """The tensor itself, as no conjugate is left for later."""
    def resolve_neg(self) -> Tensor:
        """The tensor itself, as no conjugate is left for later."""
    def retain_grad(self) -> None:
        """Have backward passes fill this tensor's `.grad`, even though it is not a leaf."""
    def roll(self, shifts: _builtins_int | Sequence[_builtins_int], dims: _builtins_int | Sequence[_builtins_int] = ...) -> Tensor:
        """A copy shifted along `dims`, or as if flat; what leaves at one end enters at the other."""
    def rot90(self, k: _builtins_int = 1, dims: Sequence[_builtins_int] = ...) -> Tensor:
        """Turned `k` times by a right angle, from the first of `dims` towards the second."""
    def round(self, *, decimals: _builtins_int = 0) -> Tensor:
        """The nearest number with so many `decimals`; a tie goes to the even one."""
    def round_(self, *, decimals: _builtins_int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self) -> Tensor:
        """`rsqrt` of each element."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    def scatter(self, dim: _builtins_int, index: Tensor, src: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, *, value: _builtins_bool | _builtins_int | _builtins_float | None = None, reduce: str | None = None) -> Tensor:
        """A copy with `src`, or one `value`, written or added where `gather` would read."""
    def scatter_(self, dim: _builtins_int, index: Tensor, src: Tensor | _builtins_bool | _builtins_int | _builtins_float | None = None, *, value: _builtins_bool | _builtins_int | _builtins_float | None = None, reduce: str | None = None) -> Tensor:
        """`scatter`, in place."""
    def scatter_add(self, dim: _builtins_int, index: Tensor, src: Tensor) -> Tensor:
        """A copy with `src` added where `gather` would read."""
    def scatter_add_(self, dim: _builtins_int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add`, in place."""
    def scatter_reduce(self, dim: _builtins_int, index: Tensor, src: Tensor, reduce: str, *, include_self: _builtins_bool = True) -> Tensor:
        """`scatter`, with the "sum", "prod", "mean", "amax" or "amin" of all that meets at a place."""
    def scatter_reduce_(self, dim: _builtins_int, index: Tensor, src: Tensor, reduce: str, *, include_self: _builtins_bool = True) -> Tensor:
        """`scatter_reduce`, in place."""
    def select(self, dim: _builtins_int, index: _builtins_int) -> Tensor:
        """The slice at `index` along `dim`, without that dimension."""
    def select_scatter(self, src: Tensor, dim: _builtins_int, index: _builtins_int) -> Tensor:
        """`input`, with `src` where `select` would look."""
    def sgn(self) -> Tensor:
        """`input / abs(input)`, and 0 at 0."""
    def sgn_(self) -> Tensor:
        """`sgn`, in place."""
    def short(self) -> Tensor:
        """This tensor as int16."""
    def sigmoid(self) -> Tensor:
        """`sigmoid` of each element."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self) -> Tensor:
        """`sign` of each element."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def signbit(self) -> Tensor:
        """Where the sign is negative, as that of -0.0 is."""
    def sin(self) -> Tensor:
        """`sin` of each element."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinc(self) -> Tensor:
        """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    def sinc_(self) -> Tensor:
        """`sinc`, in place."""
    def sinh(self) -> Tensor:
        """`sinh` of each element."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    def slice_scatter(self, src: Tensor, dim: _builtins_int = 0, start: _builtins_int | None = None, end: _builtins_int | None = None, step: _builtins_int = 1) -> Tensor:
        """`input`, with `src` at `start:end:step` along `dim`."""
    def slogdet(self) -> SlogdetResult:
        """`linalg.slogdet`"""
    def softmax(self, dim: _builtins_int | None = None, dtype: dtype | None = None) -> Tensor:
        """`exp(input)`, scaled to sum to 1 along `dim`."""
    def sort(self, dim: _builtins_int = -1, descending: _builtins_bool = False, *, stable: _builtins_bool = False) -> _return_types_sort:
        """The values in order along `dim`, and their indices. Always stable; NaN is largest."""
    def split(self, split_size: _builtins_int | Sequence[_builtins_int], dim: _builtins_int = 0) -> tuple[Tensor, ...]:
        """Views of parts of this size along `dim`, or of these sizes."""
    def split_with_sizes(self, split_sizes: Sequence[_builtins_int], dim: _builtins_int = 0) -> tuple[Tensor, ...]:
        """`split` into parts of these sizes."""
    def sqrt(self) -> Tensor:
        """`sqrt` of each element."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self) -> Tensor:
        """`input ** 2`"""
    def square_(self) -> Tensor:
        """`square`, in place."""
    def squeeze(self, dim: _builtins_int | Sequence[_builtins_int] | None = None) -> Tensor:
        """Drop dimensions of size 1: all of them, or those among `dim`."""
    def squeeze_(self, dim: _builtins_int | Sequence[_builtins_int] | None = None) -> Tensor:
        """`squeeze`, in place."""
    def std(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, unbiased: _builtins_bool | None = None, keepdim: _builtins_bool = False, *, correction: _builtins_float | None = None) -> Tensor:
        """The square root of `var`."""
    def stft(self, n_fft: _builtins_int, hop_length: _builtins_int | None = None, win_length: _builtins_int | None = None, window: Tensor | None = None, center: _builtins_bool = True, pad_mode: str = 'reflect', normalized: _builtins_bool = False, onesided: _builtins_bool | None = None, return_complex: _builtins_bool | None = None) -> Tensor:
        """The transforms of a signal's windowed frames, of shape (batch, frequencies, frames)."""
    def sub(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`input - alpha * other`"""
    def sub_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """`sub`, in place."""
    def subtract(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """Another name for `sub`."""
    def subtract_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, alpha: Tensor | _builtins_bool | _builtins_int | _builtins_float = 1) -> Tensor:
        """Another name for `sub_`."""
    def sum(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, keepdim: _builtins_bool = False, *, dtype: dtype | None = None) -> Tensor:
        """The sum along `dim`, or of all elements."""
    def sum_to_size(self, *size: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """Sum down to a shape that expands to this tensor's."""
    def svd(self, some: _builtins_bool = True, compute_uv: _builtins_bool = True) -> LegacySVDResult:
        """`linalg.svd` with `V` in place of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    def swapaxes(self, axis0: _builtins_int, axis1: _builtins_int) -> Tensor:
        """Another name for `transpose`."""
    def swapdims(self, dim0: _builtins_int, dim1: _builtins_int) -> Tensor:
        """Another name for `transpose`."""
    def t(self) -> Tensor:
        """The transpose of a matrix."""
    def t_(self) -> Tensor:
        """`t`, in place."""
    def take(self, index: Tensor) -> Tensor:
        """The elements at these positions of the flattened tensor."""
    def take_along_dim(self, indices: Tensor, dim: _builtins_int | None = None) -> Tensor:
        """`gather`, broadcasting in the other dimensions. With no `dim`, both are flattened."""
    def tan(self) -> Tensor:
        """`tan` of each element."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self) -> Tensor:
        """`tanh` of each element."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tensor_split(self, indices_or_sections: _builtins_int | Sequence[_builtins_int] | Tensor, dim: _builtins_int = 0) -> tuple[Tensor, ...]:
        """Views of so many nearly equal parts, or of the parts between these indices."""
    def tile(self, *dims: _builtins_int | Sequence[_builtins_int]) -> Tensor:
        """`repeat`, where leading dimensions that get no count stay as they are."""
    def to(self, *targets: device | str | _builtins_int | dtype | Tensor | None, device: device | str | _builtins_int | None = None, dtype: dtype | None = None, non_blocking: _builtins_bool = False, copy: _builtins_bool = False, memory_format: memory_format = ...) -> Tensor:
        """This tensor on a device, with a dtype, or both; itself if nothing changes."""
    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
    def topk(self, k: _builtins_int, dim: _builtins_int = -1, largest: _builtins_bool = True, sorted: _builtins_bool = True) -> _return_types_topk:
        """The `k` largest or smallest values along `dim`, and their indices. Always in order."""
    def trace(self) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: _builtins_int, dim1: _builtins_int) -> Tensor:
        """Exchange two dimensions."""
    def transpose_(self, dim0: _builtins_int, dim1: _builtins_int) -> Tensor:
        """`transpose`, in place."""
    def triangular_solve(self, A: Tensor, upper: _builtins_bool = True, transpose: _builtins_bool = False, unitriangular: _builtins_bool = False) -> TriangularSolveResult:
        """`linalg.solve_triangular` with the right-hand side first, and a copy of `A`."""
    def tril(self, diagonal: _builtins_int = 0) -> Tensor:
        """Matrices with zeros above a diagonal, which is counted upwards from the main one."""
    def tril_(self, diagonal: _builtins_int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: _builtins_int = 0) -> Tensor:
        """Matrices with zeros below a diagonal, which is counted upwards from the main one."""
    def triu_(self, diagonal: _builtins_int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """Another name for `div`."""
    def true_divide_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float, *, rounding_mode: str | None = None) -> Tensor:
        """Another name for `div_`."""
    def trunc(self) -> Tensor:
        """`trunc` of each element."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: Any = None, non_blocking: _builtins_bool = False) -> Any:
        """This tensor as a dtype, a type such as `FloatTensor`, or its name; with none, that name."""
    def type_as(self, other: Tensor) -> Tensor:
        """This tensor with the dtype and device of another."""
    def unbind(self, dim: _builtins_int = 0) -> tuple[Tensor, ...]:
        """All the slices along `dim`."""
    def unflatten(self, dim: _builtins_int, sizes: Sequence[_builtins_int]) -> Tensor:
        """Split one dimension into several."""
    def unfold(self, dimension: _builtins_int, size: _builtins_int, step: _builtins_int) -> Tensor:
        """A view of every `step`th window of `size` along a dimension. A new last one runs in each."""
    def uniform_(self, *from_and_to: _builtins_float, generator: Generator | None = None, **named: _builtins_float) -> Tensor:
        """Overwrite this tensor with numbers that are uniform in [from, to), by default [0, 1)."""
    def unique(self, sorted: _builtins_bool = True, return_inverse: _builtins_bool = False, return_counts: _builtins_bool = False, dim: _builtins_int | None = None) -> Any:
        """The distinct elements, or slices along `dim`, always in order.

        On request also which of them each element equals, and how often each occurs."""
    def unique_consecutive(self, return_inverse: _builtins_bool = False, return_counts: _builtins_bool = False, dim: _builtins_int | None = None) -> Any:
        """As `unique`, but only neighbours are merged."""
    def unsqueeze(self, dim: _builtins_int) -> Tensor:
        """Insert a dimension of size 1."""
    def unsqueeze_(self, dim: _builtins_int) -> Tensor:
        """`unsqueeze`, in place."""
    def var(self, dim: _builtins_int | Sequence[_builtins_int] | None = None, unbiased: _builtins_bool | None = None, keepdim: _builtins_bool = False, *, correction: _builtins_float | None = None) -> Tensor:
        """The variance, which divides by the count less `correction`, by default 1."""
    def vdot(self, other: Tensor) -> Tensor:
        """The dot product of the first vector's conjugate and the second."""
    def view(self, *shape: _builtins_int | Sequence[_builtins_int] | dtype, dtype: dtype | None = None) -> Tensor:
        """The same memory in another shape, or with no history as another dtype."""
    def view_as(self, other: Tensor) -> Tensor:
        """The same memory in the shape of `other`."""
    def where(self, condition: Tensor, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
    def xlogy(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`xlogy` of each pair of elements."""
    def xlogy_(self, other: Tensor | _builtins_bool | _builtins_int | _builtins_float) -> Tensor:
        """`xlogy`, in place."""
    def zero_(self) -> Tensor:
        """Overwrite every element with zero."""
