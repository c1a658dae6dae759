"""Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, section 7.2)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import retape
from retape._api.arguments import integer
from retape._api.diagnosis import explained
from retape._core import host
from retape._core.state import autocasting
from retape._core.tensor import Tensor
from retape.optim._optimizer import Params, check_options
from retape.optim._quasi_newton import Estimate, QuasiNewton, dot

LEAST_CURVATURE = 1e-10  # a pair with less could make the estimate singular or indefinite


class _History:
    """The inverse Hessian, estimated from the latest steps s and changes of gradient y.

    The compact form (Byrd, Nocedal and Schnabel, 1994) applies it in two matrix products, however
    many pairs there are. Each pair has a slot, and a free slot counts for nothing. The state holds:

    pairs      s and y of each slot, as rows, on the parameters' device
    slots      those in use, the oldest first
    curvature  the diagonal of R, where R[i, j] = s_i . y_j unless i is newer than j, and else 0
    inverse    of R; being triangular, it loses the oldest pair by losing that row and column
    gram       y_i . y_j
    H_diag     the multiple of the identity that the estimate starts from
    """

    def __init__(self, kept: dict[str, Any], like: Tensor, size: int) -> None:
        self._kept, self._size = kept, size
        if "pairs" not in kept:
            kept.update(pairs=like.new_zeros((0, len(like))), slots=[], H_diag=1.0)
            kept.update(curvature=np.zeros(0), inverse=np.zeros((0, 0)), gram=np.zeros((0, 0)))
            for pair in zip(kept.pop("old_stps", ()), kept.pop("old_dirs", ())):  # PyTorch's state
                self.add(*pair)

    def add(self, step: Tensor, change: Tensor) -> None:
        if not (curvature := dot(step, change)) > LEAST_CURVATURE:
            return
        kept, slot = self._kept, self._claim_slot()
        kept["pairs"][2 * slot].copy_(step)
        kept["pairs"][2 * slot + 1].copy_(change)
        with_steps, with_changes = self._products(change)
        inverse, gram = kept["inverse"], kept["gram"]
        inverse[:, slot] = inverse @ with_steps / -curvature
        inverse[slot, slot] = 1 / curvature
        gram[slot] = gram[:, slot] = with_changes
        kept["curvature"][slot] = curvature
        kept["H_diag"] = float(curvature / with_changes[slot])

    def descent(self, gradient: Tensor) -> Tensor:
        """Minus the estimate times `gradient`."""
        kept = self._kept
        if not kept["slots"]:
            return -gradient
        scale, inverse = kept["H_diag"], kept["inverse"]
        with_steps, with_changes = self._products(gradient)
        of_changes = scale * (inverse @ with_steps)
        bent = kept["gram"] @ of_changes + kept["curvature"] / scale * of_changes
        of_steps = (scale * with_changes - bent) @ inverse
        shares = np.stack([of_steps, of_changes], axis=1).ravel()
        weights = host.upload(shares, gradient.dtype, gradient.device)
        pairs: Tensor = kept["pairs"]
        with autocasting(None):
            return (weights @ pairs).sub_(gradient, alpha=scale)

    def _products(self, vector: Tensor) -> NDArray[np.float64]:
        """Every s times `vector`, and every y."""
        return _product(self._kept["pairs"], vector).reshape(-1, 2).T

    def _claim_slot(self) -> int:
        kept, slots = self._kept, self._kept["slots"]
        while len(slots) >= self._size:
            oldest = slots.pop(0)
            kept["inverse"][oldest] = kept["inverse"][:, oldest] = 0
        if len(slots) == len(kept["curvature"]):  # memory follows use, by doubling
            more, pairs = min(len(slots) + 1, self._size - len(slots)), kept["pairs"]
            kept["pairs"] = retape.cat([pairs, pairs.new_zeros((2 * more, pairs.shape[1]))])
            kept.update(
                {key: np.pad(kept[key], (0, more)) for key in ("curvature", "inverse", "gram")}
            )
        slot = min(set(range(len(slots) + 1)).difference(slots))
        slots.append(slot)
        return slot


def _product(matrix: Tensor, vector: Tensor) -> NDArray[np.float64]:
    """`matrix @ vector`, with the same range as `dot`."""
    with autocasting(None):
        found = host.as_array(matrix @ vector).astype(np.float64)
    return found if np.isfinite(found).all() else host.as_array(matrix.double() @ vector.double())


class LBFGS(QuasiNewton):
    """Quasi-Newton steps, from the last `history_size` changes of the gradient."""

    @explained
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        history_size = integer("LBFGS", history_size)
        check_options("LBFGS", lambda value: value >= 1, "at least 1", history_size=history_size)
        super().__init__(
            params,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )

    def _estimate(self, kept: dict[str, Any], like: Tensor, group: dict[str, Any]) -> Estimate:
        return _History(kept, like, group["history_size"])
