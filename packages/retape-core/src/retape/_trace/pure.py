"""`compile(f, pure=True)`: decides when a function's Python may be skipped.

Two runs in a row must leave the same trace before it is replayed. What a replay could not repeat,
such as a result's history, keeps the Python running on every call, which is always right.
"""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from retape._api.functions.defaults import or_default
from retape._core.keys import exact
from retape._core.state import state
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.memory import Storage
from retape._runtime.spec import ALIGNMENT
from retape._trace import pytree
from retape._trace.compiled import Compiled, run_deferred
from retape._trace.replay import PLAIN, PureReplay, PureRun, UnrepeatableError
from retape.backends import cuda, cudnn

_MOST_KEPT = 64  # kinds of call, and states of each


class _Same:
    """Equal only to another that holds the very same object."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._thing is self._thing

    def __hash__(self) -> int:
        return id(self._thing)


def _comparable(argument: Any) -> Any:
    if isinstance(x := argument, Tensor):
        phase = (x._storage.phase + x._offset) % ALIGNMENT  # it decides which views are aligned
        return x._spec, phase, x.requires_grad, x._edge is None, not x._hooks, x._storage.writable
    if isinstance(argument, np.ndarray | np.generic):
        return argument.dtype, argument.shape, argument.tobytes()
    return (type(argument), exact(argument)) if isinstance(argument, PLAIN) else _Same(argument)


def _snapshot(arguments: Any) -> object:
    """What a call may change of its arguments, and a replay would not."""
    structure = pytree.flatten(arguments, items := list[Any]())
    return structure, [(_Same(x), _comparable(x)) for x in items]


@dataclasses.dataclass
class _Record:
    """The latest run in one state, and whether the run before agreed with it.

    A given tensor that has been the same in every run is `pinned`: the function may also reach it
    in another way, which only a run with another one can tell.
    """

    replay: PureReplay
    pinned: dict[int, weakref.ref[Storage]]
    trusted: bool = False
    doubted: bool = False

    def covers(self, given: Sequence[Tensor]) -> bool:
        return all(given[at]._storage is held() for at, held in self.pinned.items())


@dataclasses.dataclass
class _CallKind:
    """What is known about calls with one kind of arguments.

    A leaf that two runs have in common is no temporary, so replays read and set its `.grad`.
    """

    calls: int = 0
    questions: Sequence[Callable[[], Hashable]] = ()
    last_leaves: Mapping[int, Tensor] = dataclasses.field(default_factory=dict)
    leaves: list[Tensor] = dataclasses.field(default_factory=list)
    records: dict[Hashable, _Record] = dataclasses.field(default_factory=dict)

    def learn(self, run: PureRun, arguments: Sequence[Tensor]) -> bool:
        """Note what a run depended on, and tell whether that was known at its start."""
        for x in arguments:
            run.leaves.pop(id(x), None)
        leaves: Any = [x for at, x in run.leaves.items() if self.last_leaves.get(at) is x]
        known = [*map(id, leaves)] == [*map(id, self.leaves)] and (self.calls > 1 or not run.leaves)
        known = known and len(run.questions) == len(self.questions)
        self.questions, self.last_leaves, self.leaves = run.questions, run.leaves, leaves
        return known


class PureCompiled(Compiled):
    """Runs the function's Python only until its trace repeats, and on calls 4, 8, 16 and so on."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        super().__init__(function, name)
        self._kinds: dict[Hashable, _CallKind] = {}

    def _call(self, args: Any, kwargs: Any) -> Any:
        items: list[Any] = []
        structure = pytree.flatten(args, items), pytree.flatten(kwargs, items) if kwargs else None
        modes = state.grad_enabled, state.autocast, dtypes.get_default_dtype(), or_default(None)
        switches = cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic, cuda.matmul.allow_tf32
        key = structure, *modes, *switches, *map(_comparable, items)
        kind = self._kinds.get(key) or _keep(self._kinds, key, _CallKind())
        kind.calls += 1

        tensors = [x for x in items if isinstance(x, Tensor)]
        leaves = [x for x in tensors if x._requires_grad] + kind.leaves
        grads = [x._grad for x in leaves]
        given = tensors + [x for x in grads if x is not None]
        answers = *[None if x is None else x._spec for x in grads], *[q() for q in kind.questions]
        if (record := kind.records.get(answers)) and not record.replay.fits(given):
            record = None
        if record and record.trusted and kind.calls.bit_count() > 1 and record.covers(given):
            return record.replay(given, leaves)

        run, before = PureRun(self._tree), _snapshot((args, kwargs))
        result = run_deferred(run, lambda: self.__wrapped__(*args, **kwargs))
        kind.records.pop(answers, None)
        unchanged = before == _snapshot((args, kwargs))
        if kind.learn(run, tensors) and unchanged and not any(x._edge or x._hooks for x in tensors):
            with contextlib.suppress(UnrepeatableError):
                replay = PureReplay(run, given, leaves, result)
                _keep(kind.records, answers, self._compared(record, replay, given))
        return result

    def _compared(
        self, earlier: _Record | None, replay: PureReplay, given: Sequence[Tensor]
    ) -> _Record:
        """One difference is let pass, since a first call may make state that later ones use."""
        pinned = {at: weakref.ref(x._storage) for at, x in enumerate(given)}
        if earlier is None:
            return _Record(replay, pinned)
        if replay.agrees_with(earlier.replay):
            still = {at: x for at, x in earlier.pinned.items() if x() is given[at]._storage}
            return _Record(replay, still, trusted=True)
        if earlier.doubted or (earlier.trusted and earlier.covers(given)):
            raise RuntimeError(
                f"compile: {self._name} was called pure, but two calls with like arguments did "
                "different things; pass what changes as a tensor, or leave out pure=True"
            )
        return _Record(replay, pinned, doubted=True)


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _MOST_KEPT:
        table.pop(next(iter(table)))
    table[key] = value
    return value
