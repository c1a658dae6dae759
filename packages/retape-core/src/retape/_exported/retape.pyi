# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from numpy import ndarray
from retape import Tensor
from retape._api.functions.conversion import memory_format
from retape._api.functions.legacy import TensorType
from retape._exported import distributions as _distributions
from retape._exported import fft as _fft
from retape._exported import quasirandom as _quasirandom
from retape._exported import serialization as _serialization
from retape._exported import special as _special
from retape._exported import testing as _testing
from retape._runtime.device import device
from retape._runtime.dtypes import dtype
from retape._runtime.layout import Size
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
from retape_composites.scaling import GradScaler as _scaling_GradScaler
from retape_composites.statistics import Extremes
from retape_linalg.results import LUResult
from retape_linalg.results import LegacySVDResult
from retape_linalg.results import QRResult
from retape_linalg.results import SlogdetResult
from retape_linalg.results import TriangularSolveResult
from retape_random.generators import Generator as _generators_Generator
from typing import Any
from typing import Literal
from typing import overload

Generator = _generators_Generator
GradScaler = _scaling_GradScaler
def abs(input: Tensor) -> Tensor:
    """`abs` of each element."""
def abs_(input: Tensor) -> Tensor:
    """`abs`, in place."""
def absolute(input: Tensor) -> Tensor:
    """Another name for `abs`."""
def acos(input: Tensor) -> Tensor:
    """`acos` of each element."""
def acos_(input: Tensor) -> Tensor:
    """`acos`, in place."""
def acosh(input: Tensor) -> Tensor:
    """`acosh` of each element."""
def acosh_(input: Tensor) -> Tensor:
    """`acosh`, in place."""
def add(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """`input + alpha * other`"""
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | bool | int | float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`"""
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Tensor | bool | int | float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`"""
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: bool | int | float = 1, alpha: bool | int | float = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`"""
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: bool | int | float = 1, alpha: bool | int | float = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`"""
def addmv_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`addmv`, in place."""
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: bool | int | float = 1, alpha: bool | int | float = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`"""
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions exchanged."""
def all(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero, along `dim` or everywhere."""
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
def amax(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The largest value along `dim`. Ties share the gradient."""
def amin(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """The smallest value along `dim`. Ties share the gradient."""
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax`."""
def angle(input: Tensor) -> Tensor:
    """The argument of each element, from -pi to pi. That of a real number is 0 or pi."""
def any(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether any element is non-zero, along `dim` or anywhere."""
def arange(start_or_end: bool | int | float | None = None, /, end: bool | int | float | None = None, step: bool | int | float = 1, *, start: bool | int | float | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """The values from `start` up to but not including `end`; `arange(end)` starts from 0."""
def arccos(input: Tensor) -> Tensor:
    """Another name for `acos`."""
def arccosh(input: Tensor) -> Tensor:
    """`acosh` of each element."""
def arcsin(input: Tensor) -> Tensor:
    """Another name for `asin`."""
def arcsinh(input: Tensor) -> Tensor:
    """`asinh` of each element."""
def arctan(input: Tensor) -> Tensor:
    """Another name for `atan`."""
def arctan2(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `atan2`."""
def arctanh(input: Tensor) -> Tensor:
    """`atanh` of each element."""
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that `sort` gives."""
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, one in each row."""
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the same memory, which must be that of a tensor with no gaps, or of its view."""
def as_tensor(data: Any, dtype: dtype | None = None, device: device | str | int | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where possible."""
def asin(input: Tensor) -> Tensor:
    """`asin` of each element."""
def asin_(input: Tensor) -> Tensor:
    """`asin`, in place."""
def asinh(input: Tensor) -> Tensor:
    """`asinh` of each element."""
def asinh_(input: Tensor) -> Tensor:
    """`asinh`, in place."""
def atan(input: Tensor) -> Tensor:
    """`atan` of each element."""
def atan2(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`atan2` of each pair of elements."""
def atan_(input: Tensor) -> Tensor:
    """`atan`, in place."""
def atanh(input: Tensor) -> Tensor:
    """`atanh` of each element."""
def atanh_(input: Tensor) -> Tensor:
    """`atanh`, in place."""
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, viewed as at least 1-d."""
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, viewed as at least 2-d."""
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, viewed as at least 3-d."""
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: bool | int | float = 1, alpha: bool | int | float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`"""
def bernoulli(input: Tensor, p: float | None = None, *, generator: _generators_Generator | None = None) -> Tensor:
    """Zeros and ones: each is 1 with the probability in `input`, or with probability `p`."""
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]`, for each `k`."""
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`."""
def bitwise_and(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_and` of each pair of elements."""
def bitwise_left_shift(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`input << other`"""
def bitwise_not(input: Tensor) -> Tensor:
    """`bitwise_not` of each element."""
def bitwise_or(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_or` of each pair of elements."""
def bitwise_right_shift(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`input >> other`"""
def bitwise_xor(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`bitwise_xor` of each pair of elements."""
def blackman_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """Blackman's window, for `stft` if it is `periodic`."""
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as a row."""
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that all of these broadcast to."""
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to the shape that they all broadcast to."""
def broadcast_to(input: Tensor, *size: int | Sequence[int]) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
def bucketize(input: Tensor | bool | int | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`searchsorted` in one vector of `boundaries`."""
def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take an element from every vector, as `itertools.product` has them."""
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along `dim`."""
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = 'use_mm_for_euclid_dist_if_necessary') -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`.

    Euclidean distances among more than 25 rows come by default from a matrix product, which is
    quicker, but less accurate for rows that are close."""
def ceil(input: Tensor) -> Tensor:
    """`ceil` of each element."""
def ceil_(input: Tensor) -> Tensor:
    """`ceil`, in place."""
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element `x` if it is positive, else `alpha * (exp(x / alpha) - 1)`."""
def celu_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`celu`, in place."""
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals out the channels of `groups` equal runs in turn."""
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`"""
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` for which `A @ X = input`, from the Cholesky factor `input2` of `A`."""
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of equal size along `dim`; the last may be smaller."""
def clamp(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
def clamp_(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """`clamp`, in place."""
def clamp_max(input: Tensor, max: Tensor | bool | int | float) -> Tensor:
    """`clamp` with only a `max`."""
def clamp_max_(input: Tensor, max: Tensor | bool | int | float) -> Tensor:
    """`clamp` with only a `max`, in place."""
def clamp_min(input: Tensor, min: Tensor | bool | int | float) -> Tensor:
    """`clamp` with only a `min`."""
def clamp_min_(input: Tensor, min: Tensor | bool | int | float) -> Tensor:
    """`clamp` with only a `min`, in place."""
def clip(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
def clip_(input: Tensor, min: Tensor | bool | int | float | None = None, max: Tensor | bool | int | float | None = None) -> Tensor:
    """`clamp`, in place."""
def clone(input: Tensor, *, memory_format: memory_format = ...) -> Tensor:
    """A copy that gradients flow through."""
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 1, with each vector as a column."""
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements, as `itertools.combinations` has them."""
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`"""
def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along `dim`."""
def concatenate(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Another name for `cat`."""
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy; or the tensor itself if it is real."""
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy; or the tensor itself if it is real."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def copysign(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`copysign` of each pair of elements."""
def cos(input: Tensor) -> Tensor:
    """`cos` of each element."""
def cos_(input: Tensor) -> Tensor:
    """`cos`, in place."""
def cosh(input: Tensor) -> Tensor:
    """`cosh` of each element."""
def cosh_(input: Tensor) -> Tensor:
    """`cosh`, in place."""
def count_nonzero(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """How many elements are not zero, along `dim` or in all."""
def cov(input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    """The covariance matrix of variables in rows, whose columns are observations.

    `fweights` count how often each observation occurred, and `aweights` say how much it matters."""
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of size 3."""
def cummax(input: Tensor, dim: int) -> _return_types_cummax:
    """The largest element so far along `dim`, and where it last was."""
def cummin(input: Tensor, dim: int) -> _return_types_cummin:
    """The smallest element so far along `dim`, and where it last was."""
def cumprod(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """Running products along `dim`."""
def cumsum(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """Running sums along `dim`."""
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` up to each point but the first."""
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
def deg2rad_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`deg2rad`, in place."""
def det(input: Tensor) -> Tensor:
    """`linalg.det`"""
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The square matrix with a vector on one diagonal, or a copy of a matrix's diagonal."""
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the input's last dimension on a diagonal."""
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal `offset` above the main one, which becomes the last dimension."""
def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
    """Each element minus the one before it, `n` times over."""
def digamma(input: Tensor) -> Tensor:
    """`digamma` of each element."""
def digamma_(input: Tensor) -> Tensor:
    """`digamma`, in place."""
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
distributions = _distributions
def div(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, exactly or rounded by "trunc" or "floor"."""
def divide(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, rounding_mode: str | None = None) -> Tensor:
    """Another name for `div`."""
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 2, after `atleast_3d`."""
def einsum(*args: Any) -> Tensor:
    """`einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
def empty(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of uninitialised memory."""
def empty_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of uninitialised memory, like `input`."""
def eq(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`eq` of each pair of elements."""
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
def erf(input: Tensor) -> Tensor:
    """`erf` of each element."""
def erf_(input: Tensor) -> Tensor:
    """`erf`, in place."""
def erfc(input: Tensor) -> Tensor:
    """`erfc` of each element."""
def erfc_(input: Tensor) -> Tensor:
    """`erfc`, in place."""
def erfinv(input: Tensor) -> Tensor:
    """`erfinv` of each element."""
def erfinv_(input: Tensor) -> Tensor:
    """`erfinv`, in place."""
def exp(input: Tensor) -> Tensor:
    """`exp` of each element."""
def exp2(input: Tensor) -> Tensor:
    """`exp2` of each element."""
def exp2_(input: Tensor) -> Tensor:
    """`exp2`, in place."""
def exp_(input: Tensor) -> Tensor:
    """`exp`, in place."""
def expm1(input: Tensor) -> Tensor:
    """`expm1` of each element."""
def expm1_(input: Tensor) -> Tensor:
    """`expm1`, in place."""
def eye(n: int, m: int | None = None, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default `n`, with ones on its diagonal."""
fft = _fft
def fix(input: Tensor) -> Tensor:
    """Another name for `trunc`."""
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`."""
def flip(input: Tensor, *along: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy in reverse order along `dims`."""
def fliplr(input: Tensor) -> Tensor:
    """The columns in reverse order."""
def flipud(input: Tensor) -> Tensor:
    """The rows in reverse order."""
def floor(input: Tensor) -> Tensor:
    """`floor` of each element."""
def floor_(input: Tensor) -> Tensor:
    """`floor`, in place."""
def floor_divide(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`floor_divide` of each pair of elements."""
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, where a NaN loses to any number."""
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, where a NaN loses to any number."""
def fmod(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`fmod` of each pair of elements."""
def frac(input: Tensor) -> Tensor:
    """`frac` of each element."""
def frac_(input: Tensor) -> Tensor:
    """`frac`, in place."""
def from_dlpack(ext_tensor: Any, *, device: device | str | int | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
def from_numpy(ndarray: ndarray[Any, Any]) -> Tensor:
    """A CPU tensor that shares the array's memory."""
def full(size: Sequence[int], fill_value: bool | int | float, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor with one value everywhere."""
def full_like(input: Tensor, fill_value: bool | int | float, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor like `input`, with one value everywhere."""
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each position of `index`, the element whose coordinate along `dim` is the index there."""
def ge(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`ge` of each pair of elements."""
def get_default_device() -> device:
    """Where this thread's new tensors go unless they name a device."""
def get_float32_matmul_precision() -> str:
    """The setting of `set_float32_matmul_precision`."""
def get_num_threads() -> int:
    """How many threads share a CPU kernel."""
def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
def gradient(input: Tensor, *, spacing: Tensor | bool | int | float | Sequence[Tensor | bool | int | float] | None = None, dim: int | Sequence[int] | None = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """The derivative along each `dim`, by central differences.

    `spacing` is one step for all, or for each dimension a step or a vector of coordinates."""
def greater(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `gt`."""
def greater_equal(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `ge`."""
def gt(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`gt` of each pair of elements."""
def hamming_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """Hamming's window, for `stft` if it is `periodic`."""
def hann_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """Hann's window, for `stft` if it is `periodic`."""
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element, or zero if it is within `lambd` of zero."""
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, 1 above it, and `values` at zero."""
def histc(input: Tensor, bins: int = 100, min: bool | int | float = 0, max: bool | int | float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`, or if those are equal, over the whole range."""
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors side by side: vectors end to end, and others along dimension 1."""
def hypot(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`hypot` of each pair of elements."""
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
def i0_(input: Tensor) -> Tensor:
    """`i0`, in place."""
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part."""
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: bool | int | float = 1) -> Tensor:
    """A copy with the slices of `alpha * source` added to those that `index` lists."""
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with the slices of `source` in place of those that `index` lists."""
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | bool | int | float) -> Tensor:
    """`input`, with `value` at these indices along `dim`."""
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
def index_put_(self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`self[indices] = values`; with `accumulate`, `+=` in which repeated indices all count."""
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices lists."""
def initial_seed() -> int:
    """The seed of the CPU's default generator."""
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of each vector along the last dimension of one with each of the other's."""
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`"""
def is_complex(input: Tensor) -> bool:
    """Whether the tensor's dtype is a complex one."""
def is_conj(input: Tensor) -> bool:
    """False, as no conjugate is left for later."""
def is_floating_point(input: Tensor) -> bool:
    """Whether the tensor's dtype is a floating-point one."""
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`."""
def isfinite(input: Tensor) -> Tensor:
    """`isfinite` of each element."""
def isin(elements: Tensor | bool | int | float, test_elements: Tensor | bool | int | float, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Where an element is among `test_elements`."""
def isinf(input: Tensor) -> Tensor:
    """`isinf` of each element."""
def isnan(input: Tensor) -> Tensor:
    """`isnan` of each element."""
def isneginf(input: Tensor) -> Tensor:
    """Where the element is -inf."""
def isposinf(input: Tensor) -> Tensor:
    """Where the element is +inf."""
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
def istft(input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None, length: int | None = None, return_complex: bool = False) -> Tensor:
    """The inverse of `stft`."""
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> _return_types_kthvalue:
    """The `k`th smallest element along `dim`, counting from 1, and its position."""
def le(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`le` of each pair of elements."""
def lerp(input: Tensor, end: Tensor, weight: Tensor | bool | int | float) -> Tensor:
    """`input + weight * (end - input)`"""
def less(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `lt`."""
def less_equal(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `le`."""
def lgamma(input: Tensor) -> Tensor:
    """`lgamma` of each element."""
def lgamma_(input: Tensor) -> Tensor:
    """`lgamma`, in place."""
def linspace(start: float, end: float, steps: int, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
def log(input: Tensor) -> Tensor:
    """`log` of each element."""
def log10(input: Tensor) -> Tensor:
    """`log10` of each element."""
def log10_(input: Tensor) -> Tensor:
    """`log10`, in place."""
def log1p(input: Tensor) -> Tensor:
    """`log1p` of each element."""
def log1p_(input: Tensor) -> Tensor:
    """`log1p`, in place."""
def log2(input: Tensor) -> Tensor:
    """`log2` of each element."""
def log2_(input: Tensor) -> Tensor:
    """`log2`, in place."""
def log_(input: Tensor) -> Tensor:
    """`log`, in place."""
def log_softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
def logaddexp(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logaddexp` of each pair of elements."""
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant, which is NaN for a negative one."""
def logical_and(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_and` of each pair of elements."""
def logical_not(input: Tensor) -> Tensor:
    """`logical_not` of each element."""
def logical_or(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_or` of each pair of elements."""
def logical_xor(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`logical_xor` of each pair of elements."""
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
def logit_(input: Tensor, eps: float | None = None) -> Tensor:
    """`logit`, in place."""
def logspace(start: float, end: float, steps: int, base: float = 10.0, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """`base` to the power of each value of `linspace`."""
def logsumexp(input: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
def lt(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`lt` of each pair of elements."""
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> LUResult:
    """The results of `linalg.lu` from those of `linalg.lu_factor`. Unwanted ones are empty."""
def manual_seed(seed: int) -> _generators_Generator:
    """Seed the default generator of every device, and return the CPU's."""
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | bool | int | float) -> Tensor:
    """`input`, with `value` where `mask` holds."""
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the first elements of `source` in turn where `mask` holds."""
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` is true, as a vector. The two broadcast."""
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a 1-D operand is a row or a column."""
def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `matrix_power(input, k) / k!` over all k."""
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
@overload
def max(input: Tensor, other: Tensor = ...) -> Tensor:
    """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> _return_types_max:
    """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
def maximum(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`maximum` of each pair of elements."""
def mean(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The mean along `dim`, or of all elements."""
@overload
def median(input: Tensor) -> Tensor:
    """The lower median of all elements; or that along `dim`, with indices."""
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> _return_types_median:
    """The lower median of all elements; or that along `dim`, with indices."""
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, expanded to the grid that all span. "xy" exchanges the first two dimensions."""
@overload
def min(input: Tensor, other: Tensor = ...) -> Tensor:
    """The smallest element; the smallest along `dim`, with indices; or the smaller of two."""
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> _return_types_min:
    """The smallest element; the smallest along `dim`, with indices; or the smaller of two."""
def minimum(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`minimum` of each pair of elements."""
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> _return_types_mode:
    """The smallest of the most frequent values along `dim`, and its last index."""
def moveaxis(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Another name for `movedim`."""
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new positions, and keep the order of the others."""
def mul(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`mul` of each pair of elements."""
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: _generators_Generator | None = None) -> Tensor:
    """`num_samples` indices for each row of weights, which need not sum to 1."""
def multiply(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `mul`."""
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
def nan_to_num(input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Numbers in place of NaN and the infinities, by default 0 and the largest finite ones."""
def nan_to_num_(input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """`nan_to_num`, in place."""
def nanmean(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The `mean` of the elements that are not NaN."""
@overload
def nanmedian(input: Tensor) -> Tensor:
    """The `median` of the elements that are not NaN."""
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> _return_types_nanmedian:
    """The `median` of the elements that are not NaN."""
def nanquantile(input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear') -> Tensor:
    """The `quantile` of the elements that are not NaN."""
def nansum(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """`sum`, with NaN as zero."""
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start`."""
def ne(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`ne` of each pair of elements."""
def neg(input: Tensor) -> Tensor:
    """`neg` of each element."""
def neg_(input: Tensor) -> Tensor:
    """`neg`, in place."""
def negative(input: Tensor) -> Tensor:
    """Another name for `neg`."""
def nextafter(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`nextafter` of each pair of elements."""
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor:
    """The coordinates of the non-zero elements: a row for each, or a vector for each dimension."""
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]:
    """The coordinates of the non-zero elements: a row for each, or a vector for each dimension."""
def norm(input: Tensor, p: float | str | None = 'fro', dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The `p`-norm along `dim`, or of all elements."""
def normal(mean: Tensor | bool | int | float, std: Tensor | bool | int | float = 1.0, size: Sequence[int] | None = None, *, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """Normal numbers: one for each element of `mean` and `std`, or a tensor of `size`."""
def not_equal(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """Another name for `ne`."""
def numel(input: Tensor) -> int:
    """How many elements the tensor has."""
def ones(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of ones."""
def ones_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of ones, like `input`."""
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another."""
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps`, along the last dimension."""
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """The dimensions in another order."""
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a tolerance that does not depend on the dtype."""
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Makes each `upscale_factor ** 2` channels one, with a square of pixels for each pixel."""
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`"""
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
def pow(input: Tensor | bool | int | float, exponent: Tensor | bool | int | float) -> Tensor:
    """`input ** exponent`"""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope, or one for each channel."""
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The product along `dim`, or of all elements."""
def qr(input: Tensor, some: bool = True) -> QRResult:
    """`linalg.qr`, which is reduced if `some`."""
def quantile(input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear') -> Tensor:
    """The values below which a share `q` of the elements lie. Several come along a first axis."""
quasirandom = _quasirandom
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
def rad2deg_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`rad2deg`, in place."""
def rand(*shape: int | Sequence[int], size: Sequence[int] | None = None, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of numbers that are uniform in [0, 1)."""
def rand_like(input: Tensor, *, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of numbers that are uniform in [0, 1), like `input`."""
def randint(low_or_high: int | None = None, /, high: int | Sequence[int] | None = None, size: Sequence[int] | None = None, *, low: int | None = None, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """Integers that are uniform in [low, high). `randint(high, size)` starts from 0."""
def randint_like(input: Tensor, low_or_high: int | None = None, high: int | None = None, *, low: int | None = None, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """Integers that are uniform in [low, high), like `input`. A single bound is `high`."""
def randn(*shape: int | Sequence[int], size: Sequence[int] | None = None, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of standard normal numbers."""
def randn_like(input: Tensor, *, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of standard normal numbers, like `input`."""
def randperm(n: int, *, generator: _generators_Generator | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """The integers from 0 to `n - 1`, in random order."""
def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dimension."""
def real(input: Tensor) -> Tensor:
    """A view of the real part, or the tensor itself if it is real."""
def reciprocal(input: Tensor) -> Tensor:
    """`reciprocal` of each element."""
def reciprocal_(input: Tensor) -> Tensor:
    """`reciprocal`, in place."""
def relu(input: Tensor) -> Tensor:
    """`relu` of each element."""
def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
def remainder(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`remainder` of each pair of elements."""
def repeat_interleave(input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    """Each slice along `dim`, or each element, `repeats` times in a row.

    A single tensor is the repeats of 0, 1, 2 and so on. With a tensor of repeats, `output_size`
    saves reading their sum, which a compiled function cannot do."""
def reshape(input: Tensor, *size: int | Sequence[int], shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, as no conjugate is left for later."""
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, as no conjugate is left for later."""
def result_type(tensor: Tensor | bool | int | float, other: Tensor | bool | int | float) -> dtype:
    """The dtype of their sum."""
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ...) -> Tensor:
    """A copy shifted along `dims`, or as if flat; what leaves at one end enters at the other."""
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = ...) -> Tensor:
    """Turned `k` times by a right angle, from the first of `dims` towards the second."""
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many `decimals`; a tie goes to the even one."""
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    """`round`, in place."""
def row_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 0, with each vector as a row."""
def rsqrt(input: Tensor) -> Tensor:
    """`rsqrt` of each element."""
def rsqrt_(input: Tensor) -> Tensor:
    """`rsqrt`, in place."""
def rsub(input: Tensor, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """`other - alpha * input`"""
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor | bool | int | float | None = None, *, value: bool | int | float | None = None, reduce: str | None = None) -> Tensor:
    """A copy with `src`, or one `value`, written or added where `gather` would read."""
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `gather` would read."""
def scatter_reduce(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True) -> Tensor:
    """`scatter`, with the "sum", "prod", "mean", "amax" or "amin" of all that meets at a place."""
def searchsorted(sorted_sequence: Tensor, input: Tensor | bool | int | float, *, out_int32: bool = False, right: bool = False, side: str | None = None, sorter: Tensor | None = None) -> Tensor:
    """Where each value would go in the last dimension: before its equals, or to their `right`."""
def seed() -> int:
    """Seed the default generator of every device unpredictably, and return the seed."""
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` where `select` would look."""
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the `alpha` and the scale that keep a network's activations standardised."""
serialization = _serialization
def set_default_device(device: device | str | int | None) -> None:
    """Make this thread's new tensors on `device` unless they name another; None undoes it."""
def set_default_tensor_type(t: TensorType | str) -> None:
    """Set both the default dtype and the default device, from a type such as `FloatTensor`."""
def set_float32_matmul_precision(precision: str) -> None:
    """Keep float32 products exact ("highest"), or allow TF32 on a GPU ("high", "medium")."""
def set_num_threads(count: int, /) -> None:
    """Spread CPU kernels over `count` threads from now on, whatever `OMP_NUM_THREADS` says."""
def set_printoptions(precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None, linewidth: int | None = None, profile: str | None = None, sci_mode: bool | None = None) -> None:
    """Change how tensors print. Tensors of over `threshold` elements show only their edges."""
def set_rng_state(new_state: Tensor) -> None:
    """Restore the CPU's default generator to what `get_rng_state` gave."""
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0."""
def sigmoid(input: Tensor) -> Tensor:
    """`sigmoid` of each element."""
def sigmoid_(input: Tensor) -> Tensor:
    """`sigmoid`, in place."""
def sign(input: Tensor) -> Tensor:
    """`sign` of each element."""
def sign_(input: Tensor) -> Tensor:
    """`sign`, in place."""
def signbit(input: Tensor) -> Tensor:
    """Where the sign is negative, as that of -0.0 is."""
def sin(input: Tensor) -> Tensor:
    """`sin` of each element."""
def sin_(input: Tensor) -> Tensor:
    """`sin`, in place."""
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
def sinc_(input: Tensor) -> Tensor:
    """`sinc`, in place."""
def sinh(input: Tensor) -> Tensor:
    """`sinh` of each element."""
def sinh_(input: Tensor) -> Tensor:
    """`sinh`, in place."""
def slice_scatter(input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """`input`, with `src` at `start:end:step` along `dim`."""
def slogdet(input: Tensor) -> SlogdetResult:
    """`linalg.slogdet`"""
def softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> _return_types_sort:
    """The values in order along `dim`, and their indices. Always stable; NaN is largest."""
special = _special
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive pieces along `dim`: of one size (the last may be smaller), or of listed sizes."""
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into parts of these sizes."""
def sqrt(input: Tensor) -> Tensor:
    """`sqrt` of each element."""
def sqrt_(input: Tensor) -> Tensor:
    """`sqrt`, in place."""
def square(input: Tensor) -> Tensor:
    """`input ** 2`"""
def square_(input: Tensor) -> Tensor:
    """`square`, in place."""
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Drop dimensions of size 1: all of them, or those among `dim`."""
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors, all of one shape, joined along a new dimension."""
def std(input: Tensor, dim: int | Sequence[int] | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None) -> Tensor:
    """The square root of `var`."""
def std_mean(input: Tensor, dim: int | Sequence[int] | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
def stft(input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, pad_mode: str = 'reflect', normalized: bool = False, onesided: bool | None = None, return_complex: bool | None = None) -> Tensor:
    """The transforms of a signal's windowed frames, of shape (batch, frequencies, frames)."""
def sub(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """`input - alpha * other`"""
def subtract(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, alpha: Tensor | bool | int | float = 1) -> Tensor:
    """Another name for `sub`."""
def sum(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The sum along `dim`, or of all elements."""
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> LegacySVDResult:
    """`linalg.svd` with `V` in place of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Another name for `transpose`."""
def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Another name for `transpose`."""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flattened tensor."""
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcasting in the other dimensions. With no `dim`, both are flattened."""
def tan(input: Tensor) -> Tensor:
    """`tan` of each element."""
def tan_(input: Tensor) -> Tensor:
    """`tan`, in place."""
def tanh(input: Tensor) -> Tensor:
    """`tanh` of each element."""
def tanh_(input: Tensor) -> Tensor:
    """`tanh`, in place."""
def tensor(data: Any, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, an array or a tensor."""
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of so many nearly equal parts, or of the parts between these indices."""
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[int | Sequence[int]] | Tensor = 2) -> Tensor:
    """Sum over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
testing = _testing
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element, or `value` if it is at most `threshold`."""
def threshold_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`threshold`, in place."""
def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """`repeat`, where leading dimensions that get no count stay as they are."""
def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory, and can be consumed once."""
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _return_types_topk:
    """The `k` largest or smallest values along `dim`, and their indices. Always in order."""
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Exchange two dimensions."""
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, of samples at the points `x` or `dx` apart."""
def trapz(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral by the trapezoidal rule, of samples at the points `x` or `dx` apart."""
def triangular_solve(input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False) -> TriangularSolveResult:
    """`linalg.solve_triangular` with the right-hand side first, and a copy of `A`."""
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros above a diagonal, which is counted upwards from the main one."""
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: dtype | None = None, device: device | str | int | None = None) -> Tensor:
    """The rows and the columns of the elements on and below a diagonal."""
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros below a diagonal, which is counted upwards from the main one."""
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: dtype | None = None, device: device | str | int | None = None) -> Tensor:
    """The rows and the columns of the elements on and above a diagonal."""
def true_divide(input: Tensor | bool | int | float, other: Tensor | bool | int | float, *, rounding_mode: str | None = None) -> Tensor:
    """Another name for `div`."""
def trunc(input: Tensor) -> Tensor:
    """`trunc` of each element."""
def trunc_(input: Tensor) -> Tensor:
    """`trunc`, in place."""
def typename(obj: Any, /) -> str:
    """A tensor's `type()`, or the full name of a class, a function or any other object's class."""
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All the slices along `dim`."""
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
def unique(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    On request also which of them each element equals, and how often each occurs."""
def unique_consecutive(input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    """As `unique`, but only neighbours are merged."""
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of these positions in a flattened tensor of `shape`."""
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
def var(input: Tensor, dim: int | Sequence[int] | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None) -> Tensor:
    """The variance, which divides by the count less `correction`, by default 1."""
def var_mean(input: Tensor, dim: int | Sequence[int] | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of the first vector's conjugate and the second."""
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`."""
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor, with a last dimension for the real and the imaginary part."""
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 0, with each vector as a row."""
@overload
def where(condition: Tensor) -> tuple[Tensor, ...]:
    """`input` where `condition` holds, and `other` elsewhere. Alone, it is `nonzero` as a tuple."""
@overload
def where(condition: Tensor, input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere. Alone, it is `nonzero` as a tuple."""
def xlogy(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`xlogy` of each pair of elements."""
def xlogy_(self: Tensor, other: Tensor | bool | int | float) -> Tensor:
    """`xlogy`, in place."""
def zeros(*shape: int | Sequence[int], size: Sequence[int] | None = None, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False) -> Tensor:
    """A tensor of zeros."""
def zeros_like(input: Tensor, *, dtype: dtype | None = None, device: device | str | int | None = None, requires_grad: bool = False, memory_format: memory_format = ...) -> Tensor:
    """A tensor of zeros, like `input`."""
