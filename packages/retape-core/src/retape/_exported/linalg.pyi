# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from retape import Tensor
from retape._runtime.dtypes import dtype
from retape_linalg.errors import LinAlgError as _errors_LinAlgError
from retape_linalg.results import CholeskyExResult
from retape_linalg.results import EigResult
from retape_linalg.results import EighResult
from retape_linalg.results import InvExResult
from retape_linalg.results import LUFactorExResult
from retape_linalg.results import LUFactorResult
from retape_linalg.results import LUResult
from retape_linalg.results import LstsqResult
from retape_linalg.results import QRResult
from retape_linalg.results import SVDResult
from retape_linalg.results import SlogdetResult
from retape_linalg.results import SolveExResult

LinAlgError = _errors_LinAlgError
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which a positive-definite `A` is `L @ L.mT`, or its transpose."""
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyExResult:
    """`cholesky`, and in place of an error the order of the first minor that is not positive."""
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`. The other dimensions broadcast."""
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`retape.diagonal`, by default of the last two dimensions."""
def eig(A: Tensor) -> EigResult:
    """The complex eigenvalues of a square matrix, and its unit eigenvectors as columns."""
def eigh(A: Tensor, UPLO: str = 'L') -> EighResult:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    Only the triangle `UPLO` is read."""
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
def eigvalsh(A: Tensor, UPLO: str = 'L') -> Tensor:
    """The eigenvalues of `eigh`."""
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvExResult:
    """`inv`, and in place of an error the number of the first pivot that is zero."""
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LstsqResult:
    """The shortest `X` that minimises the norm of `A @ X - B`.

    Every `driver` uses the SVD. As in PyTorch, it decides which other results are not empty, and
    "gels", the default on CUDA, takes `A` to have full rank."""
def lu(A: Tensor, *, pivot: bool = True) -> LUResult:
    """A permutation, a lower triangle with a unit diagonal and an upper one: `A = P @ L @ U`."""
def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactorResult:
    """The factors of `lu` in one matrix, and the row exchanges, as `lu_solve` takes them."""
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUFactorExResult:
    """`lu_factor`, and in place of an error the number of the first pivot that is zero."""
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, for the transposed matrix."""
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a 1-D operand is a row or a column."""
def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `matrix_power(input, k) / k!` over all k."""
def matrix_norm(A: Tensor, ord: float | str = 'fro', dim: Sequence[int] = ..., keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The norm "fro", "nuc", ±1, ±2 or ±inf of the matrices in the two dimensions `dim`."""
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
def matrix_rank(A: Tensor, tol: Tensor | float | None = None, hermitian: bool = False, *, atol: Tensor | float | None = None, rtol: Tensor | float | None = None) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest."""
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
def norm(input: Tensor, ord: float | str | None = None, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """A vector norm along one dimension, or a matrix norm along two."""
def pinv(A: Tensor, rcond: Tensor | float | None = None, hermitian: bool = False, *, atol: Tensor | float | None = None, rtol: Tensor | float | None = None) -> Tensor:
    """The Moore-Penrose pseudoinverse, from the singular values that `matrix_rank` would count."""
def qr(A: Tensor, mode: str = 'reduced') -> QRResult:
    """Orthonormal columns and an upper triangle: `A = Q @ R`.

    `Q` is square with the mode "complete", and empty with "r"."""
def slogdet(A: Tensor) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which does not overflow."""
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X = B`, or `X @ A = B` unless `left`. `B` may hold vectors."""
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveExResult:
    """`solve`, and in place of an error the number of the first pivot that is zero."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` with one triangle of `A`, whose diagonal counts as ones if `unitriangular`."""
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVDResult:
    """The singular value decomposition `A = U @ diag(S) @ Vh`, with `S` descending."""
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot product of the vectors along `dim`, after broadcasting."""
def vector_norm(input: Tensor, ord: float = 2, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The `ord`-norm along `dim`, or of all elements."""
