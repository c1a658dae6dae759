# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape import Tensor
from retape._runtime.dtypes import dtype

def digamma(input: Tensor) -> Tensor:
    """`digamma` of each element."""
def erf(input: Tensor) -> Tensor:
    """`erf` of each element."""
def erfc(input: Tensor) -> Tensor:
    """`erfc` of each element."""
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, which does not underflow."""
def erfinv(input: Tensor) -> Tensor:
    """`erfinv` of each element."""
def exp2(input: Tensor) -> Tensor:
    """`exp2` of each element."""
def expit(input: Tensor) -> Tensor:
    """`sigmoid` of each element."""
def expm1(input: Tensor) -> Tensor:
    """`expm1` of each element."""
def gammaln(input: Tensor) -> Tensor:
    """`lgamma` of each element."""
def hermite_polynomial_h(x: Tensor | bool | int | float, n: Tensor | bool | int | float) -> Tensor:
    """The physicists' Hermite polynomial of degree `n`. It is NaN for degrees that overflow."""
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, which does not overflow."""
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and of order 1."""
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, which does not overflow."""
def log1p(input: Tensor) -> Tensor:
    """`log1p` of each element."""
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, which does not underflow."""
def log_softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first kept that far from 0 and 1."""
def logsumexp(input: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
def psi(input: Tensor) -> Tensor:
    """`digamma` of each element."""
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many `decimals`; a tie goes to the even one."""
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
def softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
def xlog1py(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is."""
def xlogy(input: Tensor | bool | int | float, other: Tensor | bool | int | float) -> Tensor:
    """`xlogy` of each pair of elements."""
