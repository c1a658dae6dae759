"""What each thread is doing: whether it records gradients, and who intercepts its calls."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Self, TypeVar, overload

if TYPE_CHECKING:
    from retape._core.op import Attributes, Inputs, Op
    from retape._core.tensor import Edge, Tensor
    from retape._runtime.dtypes import dtype
    from retape._runtime.memory import Storage
    from retape._transforms.active import Transforms

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Tracer:
    """Intercepts a thread's calls, below autograd. This one lets them all run at once."""

    builds_graph = False  # whether calls only go into a graph, and never run as they are
    watches = False  # whether `watch` and `watch_grad` do anything

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor] | None:
        """The call's results, which are `targets` if there are any; or None, to have it run."""
        return None

    def differentiate(
        self, seeds: Sequence[tuple[Edge, Tensor]], goals: Collection[Edge] | None, retains: bool
    ) -> dict[Any, Any] | None:
        """The gradients of a whole backward pass; or None, to have the engine make it."""
        return None

    def settle(self, storage: Storage | None) -> None:
        """Something other than an op is about to use this memory, or with None any memory."""

    def end_step(self) -> None:
        """An optimizer has stepped."""

    def watch(self, compute: Callable[[], _R]) -> _R:
        """Python state that decides which calls are made, if hashable, or a tensor made of it."""
        return compute()

    def watch_grad(self, tensor: Tensor) -> None:
        """This tensor's `.grad` is about to be read or set."""


class HalfTypes(NamedTuple):
    """The dtype that `autocast` lowers to on each kind of device, or None where it is off."""

    cpu: dtype | None = None
    cuda: dtype | None = None


class _ThreadState(threading.local):
    new_tracer: Callable[[], Tracer] = Tracer

    def __init__(self) -> None:
        self.grad_enabled = True
        self.tracer = _ThreadState.new_tracer()
        self.transform: Transforms | None = None  # `vmap` and forward mode, above autograd
        self.autocast: HalfTypes | None = None
        self.differentiating = ""  # under detect_anomaly, the origin of the node being walked


@dataclasses.dataclass(slots=True)
class _Anomaly:
    """As in PyTorch, all threads share this mode."""

    enabled: bool = False
    check_nan: bool = True


@dataclasses.dataclass(slots=True)
class _Rebinding:
    """How often a tensor has changed its memory or shape, which its earlier aliases cannot see."""

    count: int = 0


state, anomaly, rebinding = _ThreadState(), _Anomaly(), _Rebinding()
EAGER = Tracer()


def install_tracers(new_tracer: Callable[[], Tracer]) -> None:
    """Give this thread a tracer, and each later one too."""
    _ThreadState.new_tracer, state.tracer = new_tracer, new_tracer()


def is_grad_enabled() -> bool:
    """Whether this thread records ops on the tape."""
    return state.grad_enabled


class _BuiltinExit:
    """A `_Scope.__exit__` made of built-ins: Ctrl-C can stop a Python one before its first line."""

    def __get__(self, scope: _Scope | None, owner: type) -> Callable[..., Any]:
        if scope is None:
            return lambda scope, *exception: scope.__exit__(*exception)
        restore = map(functools.partial(setattr, state, scope._name), iter(scope._saved.pop, self))
        # Formatting asks for a missing key, which restores; it ignores the exception, and gives "".
        return functools.partial("{0[0]!s:.0}".format, defaultdict(restore.__next__))


class _Scope:
    """Sets one attribute of this thread's state inside a `with` block."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._value = name, value
        self._saved: list[Any] = []

    def __enter__(self) -> None:
        attributes = vars(state)  # Ctrl-C comes only at calls, so none follows
        self._saved += [attributes[self._name]]
        attributes[self._name] = self._value

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _BuiltinExit()


def intercepted(tracer: Tracer) -> _Scope:
    """A `with` block whose calls go to `tracer`."""
    return _Scope("tracer", tracer)


def transformed(transform: Transforms | None) -> _Scope:
    """A `with` block whose calls go to `transform` first."""
    return _Scope("transform", transform)


def autocasting(types: HalfTypes | None) -> _Scope:
    """A `with` block that lowers to these dtypes, or with None to none."""
    return _Scope("autocast", types)


class GradMode(_Scope):
    """Sets this thread's grad mode inside a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._name, self._value, self._saved = "grad_enabled", enabled, []

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def decorated(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with GradMode(self._value):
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
                with GradMode(self._value):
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
        if not self._saved:
            super().__enter__()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        self.__exit__()
        return super().__call__(function)
