"""The check of a constraint, and the integrals behind the gamma distribution."""

from __future__ import annotations

import retape
from retape.plugin import Over, Scalar, elementwise, reduction
from retape.plugin import scalar as s

NODES = 128
_FIRST_NODE, _NODE_SPACING = -3.5, 1 / 16


@elementwise()
def satisfied(valid: Scalar) -> Scalar:
    """A kernel's check, since a read of the verdict would stop `vmap` and wait for a GPU."""
    message = "distributions: a parameter or a value is outside its constraint; see .support"
    return s.checked(valid.to(retape.int32), valid, error=ValueError, message=message)


@reduction(outputs=("mass", "moment"))
def gamma_tail(over: Over, a: Scalar, x: Scalar, side: Scalar) -> tuple[Scalar, Scalar]:
    """The integrals over u > 0 of w and of u w, where w is the density of `log t` at
    `t = x exp(side u)`, relative to that at `x`, for a gamma distribution of shape `a`.

    `side` is 1 or -1, and points away from the mode. The nodes are Takahasi and Mori's (1974).
    """
    width = s.detach(1 / (abs(a - x) + s.sqrt(s.minimum(x, a * a)) + s.minimum(a, 1) / 2))
    t = over.position.to(x.dtype) * _NODE_SPACING + _FIRST_NODE
    u = width * s.exp(t - s.exp(-t))
    step = s.minimum(side * u, 100)  # so that the derivative of a vanished term is not NaN
    w = s.exp(a * step - x * s.expm1(step)) * u * (1 + s.exp(-t)) * _NODE_SPACING
    return over.sum(w), over.sum(w * u)


@elementwise()
def gamma_log_quantile(a: Scalar, logarithm: Scalar) -> Scalar:
    """The logarithm of a draw, as a function of the shape `a` that keeps the draw's quantile."""
    return logarithm
