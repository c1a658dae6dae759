"""The gamma distribution of unit rate, from which several others are drawn."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape_distributions import ops

_ATTEMPTS = 8  # each fails with a probability below 0.05


def _tail(a: Tensor, x: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
    operands = [y.unsqueeze(-1).expand(*y.shape, ops.NODES) for y in (a, x, side)]
    mass, moment = ops.gamma_tail(*operands, dims=(x.ndim,))
    return mass.squeeze(-1), moment.squeeze(-1)


def cdf(shape: Tensor, value: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function."""
    a, x = retape.broadcast_tensors(shape.double(), value.double())
    inside = (x > 0) & (x < math.inf)
    edge, x = x.detach().sign(), x.where(inside, 1)
    above = x > a + 1
    tail = _tail(a, x, above * 2 - x.new_ones(()))[0] * (a * x.log() - x - a.lgamma()).exp()
    return (1 - tail).where(above, tail).where(inside, edge).to(value.dtype)


def _draw(a: Tensor) -> Tensor:
    """By Marsaglia and Tsang's rejection (2000), for `a >= 1`. A fixed number of tries reads no
    value, so that graphs and `vmap` can follow.
    """
    d = a - 1 / 3
    normal, uniform = (
        draw(_ATTEMPTS, *a.shape, dtype=a.dtype, device=a.device)
        for draw in (retape.randn, retape.rand)
    )
    v = (1 + normal / (9 * d).sqrt()) ** 3
    accepted = uniform.log() < normal * normal / 2 + d * (1 - v + v.log())  # NaN fails
    first = accepted & (accepted.cumsum(0) == 1)
    return d * v.where(first, 0).sum(0).where(accepted.any(0), 1)


@ops.gamma_log_quantile.gradient("a", "logarithm")
def _(grad: Tensor, a: Tensor, out: Tensor) -> tuple[Tensor, None]:
    """Minus the cdf's derivative by `a`, over that by `log x` (Figurnov and others, 2018)."""
    offset = out - a.digamma()
    side = (offset > 0) * 2 - out.new_ones(())
    mass, moment = _tail(a, out.exp(), side)
    return grad * (offset * side * mass + moment), None


def log_sample(shape: Tensor) -> Tensor:
    """The logarithm of a draw, which does not underflow, with pathwise derivatives.

    A draw of shape `a` is one of shape `a + 1` times `uniform ** (1 / a)`.
    """
    a = shape.double() + 1
    logarithm: Tensor = ops.gamma_log_quantile(a, _draw(a.detach()).log())
    uniform = retape.rand(a.shape, dtype=a.dtype, device=a.device)
    return (logarithm + (-uniform).log1p() / shape).to(shape.dtype)
