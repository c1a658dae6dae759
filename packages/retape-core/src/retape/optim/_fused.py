"""What optimizers share whose update of a parameter is one elementwise op."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from retape._api.functions.creation import full, zeros_like
from retape._codegen.scalar import Scalar
from retape._core import host, primitives
from retape._core.complexes import in_parts
from retape._core.keys import remember
from retape._core.op import Op
from retape._core.state import EAGER, GradMode, intercepted, state
from retape._core.tensor import Tensor
from retape._core.writes import in_place
from retape._runtime import dtypes
from retape._runtime.locks import uninterrupted
from retape._runtime.spec import Spec
from retape.optim._optimizer import Optimizer, Params

_HINTS = ("foreach", "fused", "capturable")
_NONE = type(None)
_IMMUTABLE = frozenset([int, float, bool, str, _NONE])
# By group. Its parameters are left out, lest they be kept alive.
_latest_updates: dict[Any, tuple[Sequence[object], Any]] = {}


def _is_immutable(value: object) -> bool:
    return _IMMUTABLE.issuperset(map(type, value if type(value) is tuple else [value]))


class Options:
    """A group's options as 0-d tensors like `like`, which no graph compiles in."""

    def __init__(self, group: dict[str, Any], like: Spec) -> None:
        self._group, self._count = group, itertools.count()
        self._like = like
        if like.dtype.is_complex or like.dtype.itemsize < 4:
            self._like = like.like(dtype=dtypes.compute_dtype(like.dtype.to_real()))

    def number(self, key: str, derive: Callable[[Any], float] = float) -> Tensor:
        group, like = self._group, self._like
        if isinstance(group[key], Tensor) and derive is float:
            state.tracer.watch(lambda: id(group[key]))
            rate: Tensor = group[key]
            return rate.to(like.device, like.dtype).reshape(())
        name = id(group), next(self._count)  # lest equal options be taken for one input
        if not state.tracer.watches:
            return host.option(derive(group[key]), like, name)
        seen, option = None, None  # replays ask again, mostly for the same value

        def current() -> Any:
            nonlocal seen, option
            if (value := group[key]) is not seen or option is None:
                option = host.option(derive(value), like, name)
                seen = value if _is_immutable(value) else None
            return option

        return state.tracer.watch(current)  # type: ignore[no-any-return]

    @property
    def dtype(self) -> dtypes.dtype:
        return self._like.dtype

    def choice(self, key: str) -> Any:
        """An option that decides which calls are made."""
        group = self._group
        return state.tracer.watch(lambda: group[key])

    def is_set(self, key: str) -> bool:
        """Whether an option is true or not zero."""
        group = self._group
        return state.tracer.watch(lambda: bool(group[key]))

    def flags(self, *keys: str) -> tuple[tuple[str, bool], ...]:
        return tuple([(key, self.is_set(key)) for key in keys])

    def unless_zero(self, key: str) -> Tensor | None:
        return self.number(key) if self.is_set(key) else None


class Update(NamedTuple):
    """`op(weight, *state, gradient, *numbers, **flags)` gives a new weight and new state.

    One that `reads_steps` has their count after the gradient. `first` serves new state.
    """

    op: Op
    state: tuple[str, ...]
    numbers: Sequence[Tensor | None]
    flags: tuple[tuple[str, bool], ...]
    counts_steps: bool = True
    reads_steps: bool = False
    first: Update | None = None


def slope(weight: Scalar, gradient: Scalar, decay: Scalar | None, maximize: bool) -> Scalar:
    gradient = -gradient if maximize else gradient
    return gradient if decay is None else gradient + decay * weight


def moving_average(average: Scalar, value: Scalar, rate: Scalar) -> Scalar:
    """Not `average + rate * (value - average)`, which overflows sooner and turns inf into NaN."""
    return (1 - rate) * average + rate * value


def moving_square(average: Scalar, value: Scalar, rate: Scalar) -> Scalar:
    """The moving average of `value ** 2`, which may fit where that square does not."""
    return (1 - rate) * average + (rate * value) * value


def counter(like: Tensor, steps: float = 0) -> Tensor:
    return full((), steps, dtype=dtypes.float32, device=like.device)


class FusedOptimizer(Optimizer):
    """Subclasses define `_update`."""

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
                    self.state[x]["step"] = counter(x, float(steps))

    def _update(self, options: Options) -> Update:
        """What a step does to the parameters of a group that have these options."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure`, if given, first computes the loss and its gradients."""
        loss = None
        if closure is not None:
            with GradMode(True):
                loss = closure()
        if state.tracer.watches:
            state.tracer.watch(self._outline)
        with GradMode(False), uninterrupted():
            for group in self.param_groups:
                alike = defaultdict(list)
                for x in group["params"]:
                    if x.grad is not None:
                        alike[x._spec.single].append(x)
                for like, parameters in alike.items():
                    self._apply(self._current_update(group, like), parameters)
        return loss

    def _current_update(self, group: dict[str, Any], like: Spec) -> Update:
        """`_update`, or its last result if the group has the very same immutable options."""
        options, at = group | {"params": None}, (type(self), id(group), like)
        items = [*options, *options.values()]
        seen, update = _latest_updates.get(at, ((), None))
        same = len(seen) == len(items) and all(map(operator.is_, seen, items))
        if state.tracer.watches or not same:
            update = self._update(Options(group, like))
            if all(map(_is_immutable, options.values())):
                remember(_latest_updates, at, (items, update))
        return update  # type: ignore[no-any-return]

    def _outline(self) -> tuple[object, ...]:
        """What changes when state is loaded or cleared, or a group or a parameter is added."""
        state = itertools.chain.from_iterable(map(dict.values, self.state.values()))
        return *map(id, state), *[(id(x), len(x["params"])) for x in self.param_groups]

    def _apply(self, update: Update, parameters: Sequence[Tensor]) -> None:
        names = (*update.state, "step") if update.counts_steps else update.state
        targets: list[Any] = []
        grads = []
        for x in parameters:
            kept = self.state[x] if names else {}
            if _NONE in map(type, own := [x, *map(kept.get, names)]):
                _add_state(kept, x, names)
                if update.first is not None:
                    self._apply(update.first, [x])
                    continue
                own = [x, *map(kept.get, names)]
            targets += own
            grads.append(x._grad)
        if targets:
            _update_all(update, targets, grads)


def at_once() -> AbstractContextManager[None]:
    """A block for making new state, which keeps the first step's trace like the others."""
    return intercepted(EAGER)


def _add_state(kept: dict[str, Any], x: Tensor, names: Sequence[str]) -> None:
    with at_once():
        for name in sorted(names, key=lambda name: name != "step"):
            if kept.get(name) is None:
                kept[name] = counter(x) if name == "step" else zeros_like(x)


def _update_all(update: Update, targets: list[Tensor], grads: list[Any]) -> None:
    each = _updater(update.op, update.flags, update.counts_steps, update.reads_steps, len(grads))
    inputs = *grads, *update.numbers
    if state.tracer.call(_updates, inputs, {"each": each}, tuple(targets)) is None:
        each(inputs, targets)
    else:
        for target in targets:
            target._storage.version += 1


@functools.lru_cache(maxsize=1024)
def _updater(
    op: Op, flags: tuple[tuple[str, bool], ...], counts_steps: bool, reads_steps: bool, count: int
) -> Callable[..., None]:
    """A function that makes `count` updates. Like updates share it, so a key can hold it."""

    def update_each(inputs: Any, targets: Sequence[Tensor]) -> None:
        width, numbers = len(targets) // count, inputs[count:]
        for at, grad in enumerate(map(in_parts, inputs[:count])):
            own = tuple(map(in_parts, targets[at * width : (at + 1) * width]))
            if counts_steps:
                own, step = own[:-1], own[-1]
                in_place(primitives.add, step, step, host.constant(1, step.dtype, step.device))
            given = (grad, step) if reads_steps else (grad,)
            in_place(op, own, *own, *given, *numbers, **dict(flags))

    return update_each


class _Updates(Op):
    """Many parameters' updates as one call, which is taken apart only when its trace is run."""

    _updates_weights = True

    def _run(self, inputs: Any, attributes: Any, targets: tuple[Tensor, ...] = ()) -> Any:
        with GradMode(False):  # their versions moved at the call
            attributes["each"](inputs, [target.data for target in targets])
        return targets


@_Updates
def _updates(*inputs: Spec, each: Callable[..., None]) -> None:
    """It has no results but its targets."""
