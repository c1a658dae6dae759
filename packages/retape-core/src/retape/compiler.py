"""`compile`, and ways to look at what it made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from retape._graph import printing
from retape._graph.compiled import Compiled
from retape._graph.program import Program
from retape.nn._module import Module

__all__ = ["CompiledGraph", "compile", "graphs"]

_F = TypeVar("_F", bound=Callable[..., Any])
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@overload
def compile(model: _F, **options: Any) -> _F: ...
@overload
def compile(**options: Any) -> Callable[[_F], _F]: ...
def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    disable: bool = False,
    **others: Any,
) -> Any:
    """A function or module that gives the same results as `model`, by replaying fused graphs.

    A compiled module shares all of its attributes with the original. With no `model`, this is a
    decorator. PyTorch's `fullgraph`, `dynamic` and `mode` change no result, and nothing here: a
    graph is always whole, is for one set of shapes, and is replayed in one call.
    """
    if others or mode not in _MODES:
        raise TypeError(f"compile: {others or {'mode': mode}} is not supported; leave it out")
    decorator: Callable[[Any], Any] = (lambda model: model) if disable else _compile
    return decorator if model is None else decorator(model)


def _compile(model: _F) -> _F:
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if not isinstance(model, Module):
        return cast(_F, Compiled(model))
    compiled = Compiled(model, type(model).__name__)
    members = {
        "_compiled": staticmethod(compiled),
        "__call__": staticmethod(compiled),
        "__new__": lambda cls, *args, **kwargs: type(model)(*args, **kwargs),  # as slicing calls it
        "__reduce_ex__": lambda self, protocol: (compile, (model,)),
    }
    twin: Module = object.__new__(type(type(model).__name__, (type(model),), members))
    object.__setattr__(twin, "__dict__", vars(model))
    return cast(_F, twin)


class CompiledGraph:
    """One graph of a compiled function. `str` gives the same as `text`."""

    def __init__(self, program: Program) -> None:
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
    if not isinstance(function, Compiled):
        raise TypeError(f"graphs: {type(compiled).__name__} is not compiled; use retape.compile")
    return [CompiledGraph(entry.variant.stage.program) for entry in function._entries]
