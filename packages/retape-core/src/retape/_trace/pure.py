"""`compile(f, pure=True)`: replays a function's graph without running its Python.

Two runs in a row must leave the same trace before it is replayed. What a replay could not repeat,
such as a result's history, keeps the Python running on every call, which is always right.
"""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from retape._api.functions.defaults import or_default
from retape._compiler.executable import Program
from retape._core import host
from retape._core.op import exact
from retape._core.origins import user_line
from retape._core.state import EAGER, intercepted, state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor, wrap
from retape._runtime import dtypes
from retape._runtime.device import device
from retape._runtime.locks import uninterrupted
from retape._runtime.memory import Storage
from retape._runtime.spec import Spec
from retape._trace import pytree
from retape._trace.compiled import Compiled, run_deferred
from retape._trace.deferral import Deferrer, make_way
from retape._trace.flush import Flush
from retape._trace.trace import Trace
from retape._trace.tree import Step, Tree
from retape.autograd._engine import history
from retape.backends import cuda, cudnn

_PLAIN = type(None), bool, int, float, complex, str, bytes, dtypes.dtype, device
_MOST_KEPT = 64  # kinds of call, and states of each


class _Same:
    """Equal only to another that holds the very same object."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._thing is self._thing

    def __hash__(self) -> int:
        return id(self._thing)


def _comparable(thing: Any) -> Hashable:
    if isinstance(thing, Tensor):
        return thing._spec, thing._requires_grad, thing._edge is None
    if isinstance(thing, np.ndarray | np.generic):
        return thing.dtype, thing.shape, thing.tobytes()
    if type(thing) is tuple:
        return tuple([_Same(x) if isinstance(x, Tensor) else _comparable(x) for x in thing])
    kind: Hashable = type(thing)
    return (kind, exact(thing)) if isinstance(thing, _PLAIN) else _Same(thing)


def _place(x: Tensor) -> tuple[int, int, Spec]:
    return id(x._storage.owner), x._offset, x._spec


class _WholeTrace(Trace):
    """Runs before the function returns, so it reads all memory in place."""

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.originals = weakref.WeakValueDictionary[int, Tensor]()

    def _add_input(self, x: Tensor, place: tuple[int, int, Any]) -> Hashable:
        self.originals[len(self.inputs)] = x
        return super()._add_input(x, place)

    def _is_exposed(self, storage: Storage) -> bool:
        return False


class _Run(Deferrer):
    """Defers all of one call's work to its end, and notes what else that depends on."""

    watches = True

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.questions: list[Callable[[], Any]] = []
        self.options: dict[Storage, Callable[[], Tensor]] = {}
        self.leaves = weakref.WeakValueDictionary[int, Any]()
        self.flushes: list[Flush] = []

    def _new_trace(self) -> Trace:
        return _WholeTrace(self.tree)

    def watch(self, compute: Callable[[], Any]) -> Any:
        """A replay reads a tensor again, and takes any other answer as a condition."""
        if not isinstance(answer := compute(), Tensor):
            self.questions.append(compute)
            return answer
        self.options[answer._storage] = compute
        return answer

    def differentiate(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        self.leaves.update((id(leaf), leaf) for leaf, _ in history([edge for edge, _ in seeds])[1])
        return super().differentiate(seeds, nodes, goals, retain_graph=retain_graph)

    def settle(self, storage: Storage | None) -> None:
        raise RuntimeError(
            f"compile: {user_line()} reads a tensor's value, which the replays of a pure function "
            "would not do; return the tensor and read it outside, or leave out pure=True"
        )

    def _records_view(self, parent: Tensor) -> bool:
        return not isinstance(parent._storage, host.Constant)

    def _may_wait(self, step: Step, inputs: Any) -> bool:
        return True

    def _end_long_trace(self, step: Step) -> None:
        pass

    def _after_flush(self, flush: Flush, reason: str) -> None:
        self.flushes.append(flush)


class _Exit(NamedTuple):
    """A tensor that a call leaves: a view of a source, which is a given tensor or an output."""

    source: int
    offset: int = 0
    spec: Spec | None = None  # None for the source itself

    def tensor(self, sources: Sequence[Tensor]) -> Tensor:
        x = sources[self.source]
        return x if self.spec is None else wrap(self.spec, x._storage, x._offset + self.offset)


class _UnrepeatableError(Exception):
    """A call that did more than a replay would."""


class _Replay:
    """One run's graph, where its inputs come from, and what becomes of its outputs.

    `given` has the call's tensors and then the `holders`' gradients, as they were at its start.
    """

    def __init__(
        self, run: _Run, given: Sequence[Tensor], holders: Sequence[Tensor], result: Any
    ) -> None:
        if len(run.flushes) != 1 or (program := run.flushes[0].ending.program) is None:
            raise _UnrepeatableError
        flush, trace = run.flushes[0], run.flushes[0].trace
        assert isinstance(trace, _WholeTrace)
        self._program: Program = program
        self._kept: list[Tensor] = []
        self._options: list[Callable[[], Tensor]] = []
        places = {_place(x): at for at, x in enumerate(given)}
        self._inputs = [
            self._source(trace.originals.get(at, x), x, places, run.options)
            for at, x in enumerate(trace.inputs)
        ]
        self._written = [
            at for at, x in enumerate(trace.inputs) if id(x._storage.owner) in trace.changed
        ]
        self._kept_memory = {id(x._storage.owner) for x in self._kept}
        self._kept_state = self._state_of_kept()
        if not self.fits(given):
            raise _UnrepeatableError

        owners = [x._storage.owner for x in given] + [x.owner for x in flush.alive.values()]
        sources = {id(owner): at for at, owner in enumerate(owners)}

        def exit_of(x: Tensor | None) -> _Exit | None:
            if x is None:
                return None
            if (at := sources.get(id(x._storage.owner))) is None:
                raise _UnrepeatableError
            if at >= len(given):
                return _Exit(at, x._offset, x._spec)
            return (
                _Exit(at) if x is given[at] else _Exit(at, x._offset - given[at]._offset, x._spec)
            )

        self._structure = pytree.flatten(result, leaves := list[Any]())
        self._leaves: list[Any] = [
            exit_of(x) if isinstance(x, Tensor) else _plain(x) for x in leaves
        ]
        self._edges = {
            at: _spent_history(x)
            for at, x in enumerate(leaves)
            if isinstance(x, Tensor) and x.requires_grad and self._leaves[at].spec
        }
        if any(x._grad is not None and x._grad.requires_grad for x in holders):
            raise _UnrepeatableError
        self._grads = [exit_of(x._grad) for x in holders]

    def _source(
        self, original: Tensor, x: Tensor, places: dict[Any, int], options: dict[Storage, Any]
    ) -> tuple[int, int]:
        """Which of the given, the kept and the options an input is."""
        if _place(x) in places:
            return 0, places[_place(x)]
        if x._storage in options:
            self._options.append(options[x._storage])
            return 2, len(self._options) - 1
        self._kept.append(original if _place(original) == _place(x) else x)
        return 1, len(self._kept) - 1

    def _state_of_kept(self) -> list[Any]:
        return [(x._storage, x._spec, x._requires_grad, x._hooks) for x in self._kept]

    def fits(self, given: Sequence[Tensor]) -> bool:
        """Whether no input has been given other memory, and the given ones share none."""
        memory = {id(x._storage.owner) for x in given}
        apart = len(memory) == len(given) and memory.isdisjoint(self._kept_memory)
        return apart and self._state_of_kept() == self._kept_state

    def agrees_with(self, other: _Replay) -> bool:
        def traits(x: _Replay) -> object:
            return x._program, x._inputs, x._structure, [*map(exact, x._leaves)], x._grads

        written = {
            index for kind, index in map(self._inputs.__getitem__, self._written) if kind == 1
        }
        return traits(self) == traits(other) and all(
            _place(x) == _place(y) or (at not in written and _bits(x) == _bits(y))
            for at, (x, y) in enumerate(zip(self._kept, other._kept))
        )

    def __call__(self, given: Sequence[Tensor], holders: Sequence[Tensor]) -> Any:
        groups = given, self._kept, [compute() for compute in self._options]
        inputs = [groups[kind][index] for kind, index in self._inputs]
        make_way(inputs, [inputs[at] for at in self._written])
        with uninterrupted(), intercepted(EAGER):
            for at in self._written:
                inputs[at]._storage.version += 1
            sources = [*given, *self._program(inputs)]
            for holder, grad in zip(holders, self._grads):
                holder._grad = grad and grad.tensor(sources)
        leaves: Any = [x.tensor(sources) if type(x) is _Exit else x for x in self._leaves]
        for at, edge in self._edges.items():
            leaves[at]._set_edge(edge)
        return pytree.unflatten(self._structure, iter(leaves))


def _plain(thing: Any) -> Any:
    if not isinstance(thing, _PLAIN):  # it might hold tensors
        raise _UnrepeatableError
    return thing


def _spent_history(x: Tensor) -> Edge:
    """A history that a backward pass has released is as good for one call as for another."""
    if x._edge is None or isinstance(x._edge[0], Tensor) or not x._edge[0].released:
        raise _UnrepeatableError
    return x._edge


def _bits(x: Tensor) -> bytes:
    return host.as_array(x).tobytes()


@dataclasses.dataclass
class _Record:
    """The latest run in one state, and whether the run before agreed with it."""

    replay: _Replay
    trusted: bool = False
    doubted: bool = False


@dataclasses.dataclass
class _Signature:
    """What is known about calls with one kind of arguments."""

    calls: int = 0
    questions: Sequence[Callable[[], Any]] = ()
    seen: Any = dataclasses.field(default_factory=dict)  # the leaves of the last run, weakly
    leaves: list[Tensor] = dataclasses.field(default_factory=list)  # those of the last two
    records: dict[Hashable, _Record] = dataclasses.field(default_factory=dict)


class PureCompiled(Compiled):
    """Runs the function's Python only until its trace repeats, and on calls 4, 8, 16 and so on."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        super().__init__(function, name)
        self._signatures: dict[Hashable, _Signature] = {}

    def _call(self, args: Any, kwargs: Any) -> Any:
        structure = pytree.flatten((args, kwargs), leaves := list[Any]())
        modes = state.grad_enabled, dtypes.get_default_dtype(), or_default(None)
        key = structure, *modes, cudnn.allow_tf32, cuda.matmul.allow_tf32, *map(_comparable, leaves)
        known = self._signatures.get(key) or _keep(self._signatures, key, _Signature())
        known.calls += 1

        tensors = [x for x in leaves if isinstance(x, Tensor)]
        holders = [x for x in tensors if x._requires_grad] + known.leaves
        grads = [x._grad for x in holders]
        given = tensors + [x for x in grads if x is not None]
        answers = tuple([None if x is None else x._spec for x in grads])
        answers += tuple([_comparable(ask()) for ask in known.questions])
        record = known.records.get(answers)
        if record and not record.replay.fits(given):
            record = None
        if record and record.trusted and known.calls.bit_count() > 1:
            return record.replay(given, holders)

        run, before = _Run(self._tree), [*map(_comparable, tensors)]
        result = run_deferred(run, lambda: self.__wrapped__(*args, **kwargs))
        settled = _learn(known, run, tensors) and before == [*map(_comparable, tensors)]
        known.records.pop(answers, None)
        with contextlib.suppress(_UnrepeatableError):
            if settled and all(x._edge is None for x in tensors):
                latest = _keep(
                    known.records, answers, _Record(_Replay(run, given, holders, result))
                )
                self._compare(record, latest)
        return result

    def _compare(self, earlier: _Record | None, latest: _Record) -> None:
        """One difference is let pass, since a first call may make state that later ones use."""
        if earlier is not None:
            latest.trusted = latest.replay.agrees_with(earlier.replay)
            latest.doubted = not latest.trusted
            if latest.doubted and (earlier.trusted or earlier.doubted):
                raise RuntimeError(
                    f"compile: {self._name} was called pure, but two calls with like arguments did "
                    "different things; pass what changes as a tensor, or leave out pure=True"
                )


def _learn(known: _Signature, run: _Run, arguments: Sequence[Tensor]) -> bool:
    """Note what a run depended on, and tell whether that was known at its start.

    A leaf that two runs have in common is no temporary, so its `.grad` counts.
    """
    for flush in run.flushes:
        originals: Any = flush.trace.originals.values()  # type: ignore[attr-defined]
        run.leaves.update((id(x), x) for x in originals if x._requires_grad and x._edge is None)
    for x in arguments:
        run.leaves.pop(id(x), None)
    leaves = [x for at, x in run.leaves.items() if known.seen.get(at) is x]
    same = [*map(id, leaves)] == [*map(id, known.leaves)] and len(run.questions) == len(
        known.questions
    )
    first = known.calls == 1 and len(run.leaves) > 0
    known.questions, known.seen, known.leaves = run.questions, run.leaves, leaves
    return same and not first


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _MOST_KEPT:
        table.pop(next(iter(table)))
    table[key] = value
    return value
