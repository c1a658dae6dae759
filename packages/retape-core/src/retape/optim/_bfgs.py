"""Dense BFGS (Nocedal and Wright, section 6.1), self-scaled as in Al-Baali (1998)."""

from __future__ import annotations

import math
from typing import Any

from retape._api.diagnosis import explained
from retape._codegen.scalar import Over, Scalar
from retape._core import host
from retape._core.fusable import reduction
from retape._core.state import EAGER, intercepted, state
from retape._core.tensor import Tensor
from retape._runtime.memory import OutOfMemoryError
from retape.optim._optimizer import Params
from retape.optim._quasi_newton import Estimate, QuasiNewton, dot


@reduction(outputs=("new_matrix", "product"))
def bfgs_step(over: Over, matrix: Scalar, *rest: Scalar) -> tuple[Scalar, Scalar]:
    scale, a_i, a_j, s_i, s_j, x = rest
    matrix = scale * matrix + (a_i * s_j + s_i * a_j)
    return matrix, over.sum(matrix * x)


def _update_and_multiply(matrix: Tensor, scale: Tensor, a: Tensor, s: Tensor, x: Tensor) -> Tensor:
    state.tracer.settle(None)
    with intercepted(EAGER):  # a graph would not update the matrix in place
        product = x.new_empty(len(x), 1)
        inputs = matrix, scale, a.unsqueeze(1), a, s.unsqueeze(1), s, x
        bfgs_step._run(inputs, {"dims": (1,)}, (matrix, product))
    return product.view(-1)


class _InverseHessian:
    """The estimate H is `scale * matrix + a s' + s a'`, by those keys of the state.

    An iteration needs only H times the new gradient. So the latest update waits, and is written by
    the next product's pass over the matrix.
    """

    def __init__(self, kept: dict[str, Any], like: Tensor, *, self_scaled: bool) -> None:
        self._kept, self._self_scaled = kept, self_scaled
        self._pair: tuple[Tensor, Tensor] | None = None
        if "matrix" not in kept:
            self._start(_square_like(like))

    def _start(self, matrix: Tensor) -> None:
        matrix.zero_().diagonal().fill_(1)
        a, s = matrix.new_zeros(len(matrix)), matrix.new_zeros(len(matrix))
        self._kept.update(matrix=matrix, scale=1.0, a=a, s=s)

    def add(self, step: Tensor, change: Tensor) -> None:
        self._pair = step, change

    def descent(self, gradient: Tensor) -> Tensor:
        kept, pair, self._pair = self._kept, self._pair, None
        scale = host.option(kept["scale"], gradient._spec.single, "scale")
        product: Tensor = _update_and_multiply(
            kept["matrix"], scale, kept["a"], kept["s"], gradient
        )
        if pair and 0 < (curvature := dot(*pair)) < math.inf:
            product = self._update(product, gradient, *pair, curvature)
        else:
            kept.update(scale=1.0, a=kept["a"].new_zeros(len(product)))
        if 0 < dot(product, gradient) < math.inf:
            return -product
        self._start(kept["matrix"])  # rounding has made it indefinite
        return -gradient

    def _update(
        self, product: Tensor, gradient: Tensor, s: Tensor, y: Tensor, curvature: float
    ) -> Tensor:
        """Note the update for this pair, and give what it makes of `product`."""
        kept, scale = self._kept, 1.0
        if self._self_scaled:  # enlarge the estimate where it was too small
            scale = max(scale, -kept["t"] * dot(s, kept["prev_flat_grad"]) / curvature)
        pushed = (product + kept["d"]) * scale  # H y, since d is minus H times the old gradient
        a = (s * ((1 + dot(y, pushed) / curvature) / 2) - pushed) / curvature
        kept.update(scale=scale, a=a, s=s)
        updated: Tensor = product * scale + a * s.dot(gradient) + s * a.dot(gradient)
        return updated


def _square_like(vector: Tensor) -> Tensor:
    count = len(vector)
    try:
        with intercepted(EAGER):
            return vector.new_empty((count, count))
    except OutOfMemoryError:
        gibibytes = count**2 * vector.element_size() / 2**30
        raise OutOfMemoryError(
            f"BFGS: the matrix for {count:,} weights needs {gibibytes:,.0f} GiB, which "
            f"{vector.device} does not have free; use LBFGS, or a smaller model"
        ) from None


class BFGS(QuasiNewton):
    """Quasi-Newton steps from a dense matrix, with an element for each pair of weights.

    On a small network in float64 it goes much further than `LBFGS`, whose interface it has.
    `self_scaled` enlarges the estimate before each update, if it has proved too small.
    """

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        line_search_fn: str | None = "strong_wolfe",
        self_scaled: bool = True,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            line_search_fn=line_search_fn,
            self_scaled=self_scaled,
        )

    def _estimate(self, kept: dict[str, Any], like: Tensor, group: dict[str, Any]) -> Estimate:
        return _InverseHessian(kept, like, self_scaled=group["self_scaled"])
