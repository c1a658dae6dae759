"""Trading time for memory: computing a function's saved tensors again when they are needed."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import retape
from retape._core.hooks import Hooks
from retape._core.state import GradMode, autocasting, state
from retape._core.tape import Node, next_sequence
from retape._core.tensor import Tensor
from retape._runtime.device import device, opened_backends
from retape._trace import pytree
from retape.autograd._engine import toposort
from retape.compiler import disable

__all__ = ["checkpoint", "checkpoint_sequential"]


def _tensors_in(nest: Any) -> list[Tensor]:
    return [x for x in pytree.leaves(nest) if isinstance(x, Tensor)]


def _recorded(run: Callable[[], Any]) -> tuple[Any, list[Node]]:
    """The result and its new nodes. No call waits, so that those are the same each time."""
    since = next_sequence()
    with GradMode(True):
        result = disable(run)()
    edges = [edge for x in _tensors_in(result) if (edge := x._gradient_edge())]
    return result, toposort(edges, since=since)[0]


def _random_states() -> dict[device, Tensor]:
    places = (x.device for x in opened_backends()) if hasattr(retape, "get_rng_state") else ()
    return {
        x: retape.get_rng_state() if x.type == "cpu" else retape.cuda.get_rng_state(x)
        for x in places
    }


@contextlib.contextmanager
def _replaying(states: dict[device, Tensor]) -> Iterator[None]:
    def restore(saved: dict[device, Tensor]) -> None:
        for place in states:
            is_cpu, words = place.type == "cpu", saved[place]
            retape.set_rng_state(words) if is_cpu else retape.cuda.set_rng_state(words, place)

    present = _random_states()
    try:
        restore(states)
        yield
    finally:
        restore(present)


class _Recomputation:
    """A hook that gives the nodes back what they had saved, before the first of them needs it."""

    def __init__(self, run: Callable[[], Any], nodes: Sequence[Node], states: Any) -> None:
        self._run: Callable[[], Any] | None = run
        self._nodes, self._states = list(map(weakref.ref, nodes)), states
        self._versions = [[(x._spec, x.version) for x in node.saved.values()] for node in nodes]
        for node in nodes:
            node.saved = {}

    def __call__(self, grad: Tensor) -> None:
        if self._run is None:
            return
        with _replaying(self._states):
            _, twins = _recorded(self._run)
        if self._versions != [[(x._spec, x.version) for x in y.saved.values()] for y in twins]:
            raise RuntimeError(
                "checkpoint: the function saved other tensors when it ran again; do not change its "
                "inputs, its weights or its mode before the backward pass"
            )
        for held, twin in zip(self._nodes, twins):
            if (node := held()) is not None:
                node.saved = twin.saved
        self._run = None


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, which keeps only its inputs, and runs again for gradients.

    Derivatives of any order work, whatever `use_reentrant` is.
    """
    run = functools.partial(function, *args, **kwargs)
    if not state.grad_enabled or state.transform:
        return run()
    inputs = [(x, x._storage.version) for x in _tensors_in((args, kwargs))]
    half_types = state.autocast

    def run_on_the_same() -> Any:
        if any(x._storage.version != version for x, version in inputs):
            raise RuntimeError(
                "checkpoint: an input has been modified by an inplace operation, so the function "
                "cannot run again; pass a clone()"
            )
        with autocasting(half_types):
            return run()

    states = _random_states() if preserve_rng_state else {}
    result, nodes = _recorded(run)
    hook, own = _Recomputation(run_on_the_same, nodes, states), set(nodes)
    for x in _tensors_in(result):
        if x._edge is not None and x._edge[0] in own:
            Hooks.of(x).add(hook)
    return result


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **options: Any
) -> Any:
    """Applies `functions` in turn, with a `checkpoint` around each of `segments` but the last."""

    def apply(stretch: Sequence[Callable[[Any], Any]], x: Any) -> Any:
        return functools.reduce(lambda value, function: function(value), stretch, x)

    steps = list(functions)
    size = len(steps) // segments
    for start in range(0, size * (segments - 1), size or 1):
        input = checkpoint(apply, steps[start : start + size], input, **options)
    return apply(steps[size * (segments - 1) :], input)
