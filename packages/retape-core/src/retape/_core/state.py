"""What each thread is doing: whether it records gradients, and whether it is tracing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, Protocol, Self, TypeVar, overload

if TYPE_CHECKING:
    from retape._core.hooks import Hooks
    from retape._core.op import Attributes, Inputs, Op
    from retape._core.tape import Node
    from retape._core.tensor import Edge, Tensor
    from retape._devices.spec import Spec

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Tracer(Protocol):
    """Stands in for execution, below autograd."""

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """Note a call whose results go to `targets`, or to new tensors if there are none."""


class Observer(Protocol):
    """Hears, during a trace, of everything besides ops that the trace depends on or changes."""

    start: int  # nodes with a lower sequence number are from outside the trace

    def touch(self, tensor: Tensor) -> None:
        """The tensor's data, history or `requires_grad` is about to be replaced."""

    def touch_grad(self, tensor: Tensor, *, reading: bool) -> None:
        """The tensor's `.grad` is about to be read or replaced."""

    def address_of(self, tensor: Tensor) -> Any:
        """What an alias of the tensor has in place of an address."""

    def adopt(self, tensor: Tensor) -> None:
        """The tensor was just filled from the host, and each call would make its own."""

    def refuse_reading(self) -> NoReturn:
        """Values are about to be read back."""

    def refuse_anomaly_mode(self) -> NoReturn:
        """Gradients are about to be checked for NaN."""

    def add_hook(self, tensor: Tensor, hooks: Hooks) -> None:
        """The tensor's `hooks` are about to get a function, or to retain its gradient."""

    def remove_hook(self, hooks: Hooks) -> None:
        """One of the functions of `hooks` is about to be removed."""

    def add_function(self, node: Node) -> None:
        """A node whose backward is the user's was just recorded."""

    def differentiate(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        """Make a backward pass, in place of the engine."""

    def watch(self, thing: object, label: str) -> None:
        """The object's Python state is about to be used."""

    def watch_item(self, holder: Any, key: Any, label: str, *, deep: bool = True) -> None:
        """`holder[key]` is about to be read or replaced; if `deep`, what it holds may be too."""

    def ask(self, question: Callable[[int], Any], label: str) -> Any:
        """`question(how many were asked before)`, an answer that each later call must also get."""

    def number(self, compute: Callable[[], float], like: Spec) -> Tensor:
        """A 0-d tensor that holds `compute()`, evaluated afresh for each call."""

    def aside(self, undo: Callable[[], object]) -> AbstractContextManager[None]:
        """Run a block eagerly, once. `undo` is called if the trace fails."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.tracer: Tracer | None = None
        self.observer: Observer | None = None
        self.differentiating = ""  # under detect_anomaly, the origin of the node being walked


@dataclasses.dataclass(slots=True)
class _Anomaly:
    """As in PyTorch, all threads share this mode."""

    enabled: bool = False
    check_nan: bool = True


state, anomaly = _ThreadState(), _Anomaly()


def is_grad_enabled() -> bool:
    """Whether this thread records ops on the tape."""
    return state.grad_enabled


class GradMode:
    """Sets this thread's grad mode inside a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(state.grad_enabled)
        state.grad_enabled = self._enabled

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = self._previous.pop()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def decorated(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with GradMode(self._enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generating(*args: _P.args, **kwargs: _P.kwargs) -> Any:
            return (yield from self._resuming(function(*args, **kwargs)))

        return generating if inspect.isgeneratorfunction(function) else decorated

    def _resuming(self, generator: Any) -> Generator[Any, Any, Any]:
        """The generator's body runs in this mode, and its caller does not."""
        resume, message = generator.send, None
        while True:
            try:
                with GradMode(self._enabled):
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error


class _FixedMode(GradMode):
    """Also decorates without parentheses."""

    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, function: Callable[_P, _R]) -> Callable[_P, _R]: ...  # type: ignore[misc]
    def __new__(cls, function: Any = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedMode):
    """Record nothing on the tape."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_FixedMode):
    """Record on the tape, even inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(GradMode):
    """`no_grad`, or `enable_grad` if `mode` is false."""

    @overload
    def __new__(cls, mode: bool = True) -> Self: ...
    @overload
    def __new__(cls, mode: Callable[_P, _R]) -> Callable[_P, _R]: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(GradMode):
    """Set the grad mode at once; as a context manager or decorator, restore it afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._previous:
            super().__enter__()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        self.__exit__()
        return super().__call__(function)
