"""`compile`, and ways to look at what it made."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from retape._compiler import printing
from retape._compiler.executable import Executable
from retape._core.state import state
from retape._trace.compiled import Compiled, Disabled, is_compiling, run_deferred
from retape._trace.deferral import Deferrer
from retape._trace.loops import TREE
from retape._trace.pure import PureCompiled
from retape.nn._module import Module

__all__ = ["CompiledGraph", "compile", "disable", "graphs", "is_compiling"]

_F = TypeVar("_F", bound=Callable[..., Any])
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@overload
def compile(model: _F, **settings: Any) -> _F: ...
@overload
def compile(**settings: Any) -> Callable[[_F], _F]: ...
def compile(  # type: ignore[misc]
    model: Any = None,
    *,
    pure: bool = False,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: object = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """A function or module that does what `model` does, with its calls run as fused graphs.

    Its Python runs on every call, unless it is `pure`: then only tensors, generators, optimizers'
    options and train or eval mode are read again. A compiled module shares all of its attributes
    with the original. With no `model`, this is a decorator.

    PyTorch's `fullgraph`, `dynamic`, `backend`, `mode` and `options` change no result, and nothing
    here.
    """
    if mode not in _MODES:
        raise TypeError(f"compile: there is no mode {mode!r}; leave it out")

    def decorate(model: Any) -> Any:
        return model if disable else _compile(model, pure)

    return decorate if model is None else decorate(model)


def _compile(model: _F, pure: bool) -> _F:
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    kind = PureCompiled if pure else Compiled
    if not isinstance(model, Module):
        return cast(_F, kind(model))
    compiled = kind(model, type(model).__name__)
    members = {
        "_compiled": staticmethod(compiled),
        "_orig_mod": property(lambda self: model),
        "__call__": staticmethod(compiled),
        "__new__": lambda cls, *args, **kwargs: type(model)(*args, **kwargs),  # as slicing calls it
        "__reduce_ex__": lambda self, protocol: (_compile, (model, pure)),
    }
    twin: Module = object.__new__(type(type(model).__name__, (type(model),), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return cast(_F, twin)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A function whose calls all run at once, even inside a compiled one. It may be a decorator."""
    if fn is None:
        return disable

    @functools.wraps(fn, updated=())
    def eagerly(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(state.tracer, Deferrer):
            return fn(*args, **kwargs)
        return run_deferred(Disabled(TREE), lambda: fn(*args, **kwargs))

    return fn if isinstance(fn, type | Module) else eagerly


class CompiledGraph:
    """One graph of a compiled function. `str` gives the same as `text`."""

    def __init__(self, program: Executable) -> None:
        self._program = program

    @property
    def launches(self) -> int:
        """How many kernels a replay runs."""
        return sum(segment.launches for segment in self._program.segments)

    @property
    def arena_bytes(self) -> int:
        """The memory for intermediate values."""
        return sum(segment.arena_bytes for segment in self._program.segments)

    def text(self, *, optimized: bool = True) -> str:
        """The graph after the passes, or as it was traced. Each op comes with its source line."""
        return "\n\n".join(map(printing.text, self._graphs(optimized)))

    def dot(self, *, optimized: bool = True) -> str:
        """The graph in Graphviz's DOT language."""
        return printing.dot(self._graphs(optimized))

    def _graphs(self, optimized: bool) -> list[Any]:
        program = self._program
        return [segment.graph for segment in program.segments] if optimized else [program.graph]

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<CompiledGraph of {self.launches} launches and {self.arena_bytes:,} bytes>"


def graphs(compiled: Callable[..., Any]) -> list[CompiledGraph]:
    """The graphs that a compiled function, module or `nn.Graph` has now, the last used first."""
    function = getattr(compiled, "_compiled", getattr(compiled, "__func__", compiled))
    function = getattr(function, "_compiled_call_impl", None) or function
    if not isinstance(function, Compiled):
        raise TypeError(f"graphs: {type(compiled).__name__} is not compiled; use retape.compile")
    return list(map(CompiledGraph, function._tree.executables))
