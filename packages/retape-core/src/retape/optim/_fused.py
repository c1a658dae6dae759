"""What optimizers share whose update of a parameter is one elementwise op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from retape._api.functions.creation import full, zeros_like
from retape._codegen.scalar import Scalar
from retape._core import host, primitives
from retape._core.state import EAGER, GradMode, intercepted, state
from retape._core.tensor import Tensor
from retape._core.writes import in_place
from retape._runtime import dtypes
from retape._runtime.locks import uninterrupted
from retape._runtime.spec import Spec
from retape.optim._optimizer import Optimizer, Params

_HINTS = ("foreach", "fused", "capturable")


class Options:
    """A group's options as 0-d tensors like `like`, which no graph compiles in."""

    def __init__(self, group: dict[str, Any], like: Spec) -> None:
        self._group, self._like = group, like

    def number(self, key: str, derive: Callable[[Any], float] = float) -> Tensor:
        group, like = self._group, self._like
        if isinstance(group[key], Tensor) and derive is float:
            rate: Tensor = state.tracer.watch(lambda: (group[key],))[0]
            return rate.to(like.device, like.dtype).reshape(())
        return state.tracer.watch(lambda: host.option(derive(group[key]), like.dtype, like.device))

    def is_set(self, key: str) -> bool:
        """Whether an option is true or not zero."""
        group = self._group
        return state.tracer.watch(lambda: bool(group[key]))

    def unless_zero(self, key: str) -> Tensor | None:
        return self.number(key) if self.is_set(key) else None


def slope(weight: Scalar, gradient: Scalar, decay: Scalar | None, maximize: bool) -> Scalar:
    gradient = -gradient if maximize else gradient
    return gradient if decay is None else gradient + decay * weight


def moving_average(average: Scalar, value: Scalar, rate: Scalar) -> Scalar:
    """Not `average + rate * (value - average)`, which overflows sooner and turns inf into NaN."""
    return (1 - rate) * average + rate * value


def moving_square(average: Scalar, value: Scalar, rate: Scalar) -> Scalar:
    """The moving average of `value ** 2`, which may fit where that square does not."""
    return (1 - rate) * average + (rate * value) * value


def _counter(like: Tensor, steps: float = 0) -> Tensor:
    return full((), steps, dtype=dtypes.float32, device=like.device)


class FusedOptimizer(Optimizer):
    """Subclasses define `_updater`."""

    def __init__(self, params: Params, defaults: dict[str, Any], hints: dict[str, Any]) -> None:
        """`hints` choose among PyTorch's implementations. Ours is always fused and capturable."""
        for name, value in hints.items():
            if name not in _HINTS and (name, value) != ("differentiable", False):
                raise TypeError(f"{type(self).__name__}: {name}={value!r} is not supported")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also takes states from before a flag existed, or from before steps were tensors."""
        super().__setstate__(state)
        for group in self.param_groups:
            for option, default in self.defaults.items():
                group.setdefault(option, False if isinstance(default, bool) else default)
            for x in group["params"]:
                if not isinstance(steps := self.state.get(x, {}).get("step"), Tensor | None):
                    self.state[x]["step"] = _counter(x, float(steps))

    def _updater(self, options: Options) -> Callable[[Tensor, Tensor], None]:
        """A function that updates a parameter, given its gradient."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure`, if given, first computes the loss and its gradients."""
        with GradMode(True):
            loss = None if closure is None else closure()
        state.tracer.watch(self._outline)
        with GradMode(False), uninterrupted():
            for group in self.param_groups:
                updaters: dict[object, Callable[[Tensor, Tensor], None]] = {}
                for parameter in group["params"]:
                    if (grad := parameter.grad) is not None:
                        spec = parameter._spec
                        if (kind := (spec.dtype, spec.device)) not in updaters:
                            updaters[kind] = self._updater(Options(group, spec.like(())))
                        updaters[kind](parameter, grad)
        return loss

    def _outline(self) -> tuple[object, ...]:
        """What changes when state is loaded or cleared, or a group is added."""
        return self.state, len(self.state), self.param_groups, len(self.param_groups)

    def _count_step(self, x: Tensor, names: Sequence[str]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The number of this step, and `x` followed by its named state, which starts at zero."""
        kept = self._state_of(x, step=_counter, **dict.fromkeys(names, zeros_like))
        step = kept["step"]
        in_place(primitives.add, step, step, host.constant(1, step.dtype, step.device))
        return step, (x, *[kept[name] for name in names])

    def _state_of(self, parameter: Tensor, **makers: Callable[[Tensor], Tensor]) -> dict[str, Any]:
        """The parameter's state. What it lacks is made at once, to spare a second graph."""
        kept: dict[str, Any] = self.state[parameter]
        if not kept.keys() >= makers.keys():
            with intercepted(EAGER):
                kept |= {key: make(parameter) for key, make in makers.items() if key not in kept}
        return kept
