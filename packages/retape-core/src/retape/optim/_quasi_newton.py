"""What quasi-Newton methods share: the iteration, whatever estimates the inverse Hessian."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import retape
from retape._api.arguments import integer, number
from retape._core.complexes import in_parts
from retape._core.state import GradMode
from retape._core.tensor import Tensor
from retape._runtime.locks import uninterrupted
from retape.optim._line_search import Point, strong_wolfe
from retape.optim._optimizer import Optimizer, Params, check_not_negative


class Estimate(Protocol):
    """An estimate of the inverse Hessian, which lives in an optimizer's state."""

    def add(self, step: Tensor, change: Tensor) -> None:
        """Learn from a step, and from how it changed the gradient."""

    def descent(self, gradient: Tensor) -> Tensor:
        """Minus the estimate times `gradient`."""


def dot(a: Tensor, b: Tensor) -> float:
    """`a . b`, in float64 if float32 cannot hold it, as with gradients above 2e19."""
    return found if math.isfinite(found := float(a.dot(b))) else float(a.double().dot(b.double()))


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return retape.cat([in_parts(x).reshape(-1) for x in tensors])


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


class _Objective:
    """The closure, as a function of one vector that holds all the parameters."""

    def __init__(self, name: str, closure: Callable[[], Any], parameters: list[Tensor]) -> None:
        self._name, self._closure, self._parameters = name, closure, parameters
        self.position = _joined(parameters)  # the latest iterate; the parameters may hold a trial
        self._staged = retape.empty_like(self.position)
        shapes = [in_parts(x.detach()).shape for x in parameters]
        pieces = self._staged.split(list(map(math.prod, shapes)))
        self._pieces = [piece.view(shape) for piece, shape in zip(pieces, shapes)]
        self.evaluations = 0

    def read(self) -> None:
        self.position = _joined(self._parameters)

    def write(self, position: Tensor) -> None:
        self._staged.copy_(position)
        for parameter, piece in zip(self._parameters, self._pieces):
            in_parts(parameter).copy_(piece)

    def evaluate(self) -> tuple[Any, Tensor]:
        """What the closure returns, and the gradient."""
        with GradMode(True):
            loss = self._closure()
        if loss is None:
            raise TypeError(f"{self._name}: the closure returned None; it must return the loss")
        self.evaluations += 1
        grads = (retape.zeros_like(x) if x.grad is None else x.grad for x in self._parameters)
        return loss, _joined(grads)

    def probe(self, direction: Tensor, length: float) -> Point:
        self.write(self.position.add(direction, alpha=length))
        loss, gradient = self.evaluate()
        return Point(length, float(loss), dot(gradient, direction), gradient)


class QuasiNewton(Optimizer):
    """Steps on all the parameters at once. Subclasses define `_estimate`."""

    def __init__(self, params: Params, **defaults: Any) -> None:
        name = type(self).__name__
        check_not_negative(name, lr=defaults["lr"])
        defaults["max_iter"] = integer(name, defaults["max_iter"])
        if defaults["max_eval"] is None:
            defaults["max_eval"] = defaults["max_iter"] * 5 // 4
        for limit in "tolerance_grad", "tolerance_change", "max_eval":
            number(name, defaults[limit])
        super().__init__(params, defaults)

    def _estimate(self, kept: dict[str, Any], like: Tensor, group: dict[str, Any]) -> Estimate:
        raise NotImplementedError

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            name = type(self).__name__
            raise ValueError(f"{name}: got a second parameter group; put all parameters in one")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterate up to `max_iter` times, and return the first loss.

        `closure` clears the gradients, computes the loss and its gradients, and returns the loss.
        """
        name, (group,) = type(self).__name__, self.param_groups
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"{name}: unknown line_search_fn {search!r}; use 'strong_wolfe' or None"
            )
        kept = self.state[group["params"][0]]
        kept.setdefault("func_evals", 0)
        kept.setdefault("n_iter", 0)
        with GradMode(False):
            objective = _Objective(name, closure, group["params"])
            loss, gradient = objective.evaluate()
            objective.read()
            try:
                if not _largest(gradient) <= group["tolerance_grad"]:
                    estimate = self._estimate(kept, gradient, group)
                    _descend(objective, estimate, float(loss), gradient, group, kept)
            finally:  # even an interrupted search leaves no trial in the parameters
                objective.write(objective.position)
                kept["func_evals"] += objective.evaluations
        return loss


def _descend(
    objective: _Objective,
    estimate: Estimate,
    loss: float,
    gradient: Tensor,
    group: dict[str, Any],
    kept: dict[str, Any],
) -> None:
    """Iterate until a limit or a tolerance is met. The state's keys are PyTorch's."""
    tolerance = group["tolerance_change"]
    for iteration in range(1, group["max_iter"] + 1):
        length = float(group["lr"])
        with uninterrupted():
            if "d" in kept:
                estimate.add(kept["d"] * kept["t"], gradient - kept["prev_flat_grad"])
            else:  # nothing is known of the problem's scale yet
                length /= max(1, float(gradient.abs().sum()))
            direction = estimate.descent(gradient)
            kept.update(d=direction, t=length, prev_flat_grad=gradient, prev_loss=loss)
            kept["n_iter"] += 1
        origin = Point(0, loss, dot(gradient, direction), gradient)
        if origin.slope > -tolerance:
            return

        probe, reach = functools.partial(objective.probe, direction), _largest(direction)
        if group["line_search_fn"] is not None:
            retries = int(min(max(group["max_eval"] - objective.evaluations, 0), sys.maxsize))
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
