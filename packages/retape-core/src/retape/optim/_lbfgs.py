"""Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, section 7.2)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import retape
from retape._api.arguments import integers, number
from retape._api.diagnosis import explained
from retape._core import host
from retape._core.state import GradMode
from retape._core.tensor import Tensor
from retape.optim._line_search import Point, strong_wolfe
from retape.optim._optimizer import Optimizer, Params, check_not_negative, check_options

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
        if not (curvature := _dot(step, change)) > LEAST_CURVATURE:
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


def _dot(a: Tensor, b: Tensor) -> float:
    """`a . b`, in float64 if float32 cannot hold it, as with gradients above 2e19."""
    return found if math.isfinite(found := float(a.dot(b))) else float(a.double().dot(b.double()))


def _product(matrix: Tensor, vector: Tensor) -> NDArray[np.float64]:
    """`matrix @ vector`, with the same range as `_dot`."""
    found = host.as_array(matrix @ vector).astype(np.float64)
    return found if np.isfinite(found).all() else host.as_array(matrix.double() @ vector.double())


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return retape.cat([x.reshape(-1) for x in tensors])


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


class _Objective:
    """The closure, as a function of one vector that holds all the parameters."""

    def __init__(self, closure: Callable[[], Any], parameters: list[Tensor]) -> None:
        self._closure, self._parameters = closure, parameters
        self.position = _joined(parameters)  # the latest iterate; the parameters may hold a trial
        self._staged = retape.empty_like(self.position)
        pieces = self._staged.split([x.numel() for x in parameters])
        self._pieces = [piece.view(x.shape) for piece, x in zip(pieces, parameters)]
        self.evaluations = 0

    def read(self) -> None:
        self.position = _joined(self._parameters)

    def write(self, position: Tensor) -> None:
        self._staged.copy_(position)
        for parameter, piece in zip(self._parameters, self._pieces):
            parameter.copy_(piece)

    def evaluate(self) -> tuple[Any, Tensor]:
        """What the closure returns, and the gradient."""
        with GradMode(True):
            loss = self._closure()
        if loss is None:
            raise TypeError("LBFGS: the closure returned None; it must return the loss")
        self.evaluations += 1
        grads = (retape.zeros_like(x) if x.grad is None else x.grad for x in self._parameters)
        return loss, _joined(grads)

    def probe(self, direction: Tensor, length: float) -> Point:
        self.write(self.position.add(direction, alpha=length))
        loss, gradient = self.evaluate()
        return Point(length, float(loss), _dot(gradient, direction), gradient)


class LBFGS(Optimizer):
    """Quasi-Newton steps on all the parameters at once. Compile the closure, not the step."""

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
        check_not_negative("LBFGS", lr=lr)
        max_iter, history_size = integers("LBFGS", (max_iter, history_size))
        for limit in tolerance_grad, tolerance_change, 0 if max_eval is None else max_eval:
            number("LBFGS", limit)
        check_options("LBFGS", lambda value: value >= 1, "at least 1", history_size=history_size)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: got a second parameter group; put all parameters in one")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterate up to `max_iter` times, and return the first loss.

        `closure` clears the gradients, computes the loss and its gradients, and returns the loss.
        """
        (group,) = self.param_groups
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: unknown line_search_fn {search!r}; use 'strong_wolfe' or None"
            )
        kept = self.state[group["params"][0]]
        kept.setdefault("func_evals", 0)
        kept.setdefault("n_iter", 0)
        with GradMode(False):
            objective = _Objective(closure, group["params"])
            loss, gradient = objective.evaluate()
            objective.read()
            try:
                if not _largest(gradient) <= group["tolerance_grad"]:
                    _descend(objective, float(loss), gradient, group, kept)
            finally:  # even an interrupted search leaves no trial in the parameters
                objective.write(objective.position)
                kept["func_evals"] += objective.evaluations
        return loss


def _descend(
    objective: _Objective,
    loss: float,
    gradient: Tensor,
    group: dict[str, Any],
    kept: dict[str, Any],
) -> None:
    """Iterate until a limit or a tolerance is met. The state's keys are PyTorch's."""
    history, tolerance = _History(kept, gradient, group["history_size"]), group["tolerance_change"]
    for iteration in range(1, group["max_iter"] + 1):
        length = float(group["lr"])
        if "d" in kept:
            history.add(kept["d"] * kept["t"], gradient - kept["prev_flat_grad"])
        else:  # nothing is known of the problem's scale yet
            length /= max(1, float(gradient.abs().sum()))
        direction = history.descent(gradient)
        kept.update(d=direction, t=length, prev_flat_grad=gradient, prev_loss=loss)
        kept["n_iter"] += 1
        origin = Point(0, loss, _dot(gradient, direction), gradient)
        if origin.slope > -tolerance:
            return

        probe, reach = functools.partial(objective.probe, direction), _largest(direction)
        if group["line_search_fn"] is not None:
            retries = group["max_eval"] - objective.evaluations
            length, loss, _, gradient = strong_wolfe(probe, origin, length, reach, retries)
            objective.position.add_(direction, alpha=length)
            kept["t"] = length
        elif iteration < group["max_iter"]:
            _, loss, _, gradient = probe(length)
            objective.read()  # a closure may clamp the parameters
        else:  # the next step evaluates this point, perhaps on other data
            objective.position.add_(direction, alpha=length)

        if (
            objective.evaluations >= group["max_eval"]
            or _largest(gradient) <= group["tolerance_grad"]
            or reach * length <= tolerance
            or abs(loss - origin.loss) < tolerance
        ):
            return
