"""One run of a pure function, noted so that its graph can be run again without its Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from retape._core import host
from retape._core.keys import exact
from retape._core.origins import user_line
from retape._core.state import rebinding
from retape._core.tensor import Edge, Tensor, owner_of, place_of, wrap
from retape._runtime import dtypes
from retape._runtime.device import device
from retape._runtime.locks import uninterrupted
from retape._runtime.memory import Storage
from retape._runtime.spec import Spec
from retape._trace import pytree
from retape._trace.deferral import Deferrer, make_way
from retape._trace.deferred_pass import expand_readers, unexpanded
from retape._trace.flush import Flush
from retape._trace.trace import Trace
from retape._trace.tree import Step, Tree

PLAIN = type(None), bool, int, float, complex, str, bytes, dtypes.dtype, device
_GIVEN, _KEPT, _OPTION = range(3)  # where an input comes from


class UnrepeatableError(Exception):
    """A call that did more than a replay would."""


class _WholeTrace(Trace):
    """Runs before the function returns, so it reads all memory in place."""

    copies_exposed = pads = False

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.originals = weakref.WeakValueDictionary[int, Tensor]()  # of the inputs

    def describe(self, operands: Sequence[Any]) -> list[Any]:
        first, described = len(self.inputs), super().describe(operands)
        new = [x for x, known in zip(operands, described) if not isinstance(known, int)]
        self.originals.update((at, x) for at, x in enumerate(new, first) if isinstance(x, Tensor))
        return described


class PureRun(Deferrer):
    """Defers all of one call's work to its end, and notes what else that depends on."""

    watches = True

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.questions: list[Callable[[], Hashable]] = []
        self.options: dict[Storage, Callable[[], Tensor]] = {}
        self.leaves = weakref.WeakValueDictionary[int, Any]()  # whose `.grad` is used, by id
        self.originals: dict[int, Tensor] = {}
        self.whole: Flush | None = None  # unless the call was cut
        self._is_cut = False

    def _new_trace(self) -> Trace:
        return _WholeTrace(self.tree)

    def watch(self, compute: Callable[[], Any]) -> Any:
        """A replay computes a tensor again, and takes any other answer as a condition."""
        if isinstance(answer := compute(), Tensor):
            self.options[answer._storage] = compute
        else:
            self.questions.append(compute)
        return answer

    def watch_grad(self, tensor: Tensor) -> None:
        self.leaves[id(tensor)] = tensor

    def settle(self, storage: Storage | None) -> None:
        raise RuntimeError(
            f"compile: {user_line()} reads a tensor's value, which the replays of a pure function "
            "would not do; return the tensor and read it outside, or leave out pure=True"
        )

    def flush(self, reason: str = "") -> None:
        self._is_cut = True
        super().flush(reason)

    def close(self) -> None:
        flush: Any = self._flush("the function ends")
        if flush is not None:
            self.whole, self.originals = None if self._is_cut else flush, {**flush.trace.originals}

    def _records_view(self, parent: Tensor) -> bool:
        return not isinstance(parent._storage, host.Constant)

    def _may_wait(self, trace: Trace, step: Step, inputs: Any, attributes: Any) -> bool:
        return True

    def _end_trace(self, step: Step) -> None:
        pass


class _Result(NamedTuple):
    """A tensor that a call leaves: a view of a source, which is a given tensor or an output."""

    source: int
    offset: int = 0
    spec: Spec | None = None  # None for the source itself

    def tensor(self, sources: Sequence[Any]) -> Any:
        """A given tensor is there itself, and an output as its storage."""
        at, offset, spec = self
        if isinstance(x := sources[at], Storage):
            return wrap(spec, x, offset)  # type: ignore[arg-type]
        return x if spec is None else wrap(spec, x._storage, x._offset + offset)


class PureReplay:
    """One run's graph, where its inputs come from, and what becomes of its outputs.

    `given` has the call's tensors and then the gradients of `leaves`, as they were at its start.
    Any other input is an optimizer's option, or a tensor that is kept.
    """

    def __init__(
        self, run: PureRun, given: Sequence[Tensor], leaves: Sequence[Tensor], result: Any
    ) -> None:
        if (flush := run.whole) is None or (executable := flush.ending.executable) is None:
            raise UnrepeatableError
        self._ending, inputs = flush.ending, [wrap(*x) for x in flush.trace.inputs]
        self._kept: list[Tensor] = []
        self._options: list[Callable[[], Tensor]] = []
        places = {place_of(x): at for at, x in enumerate(given)}
        self._inputs = [self._source(run, at, x, places) for at, x in enumerate(inputs)]
        self._moving = [at + len(given) * (x == _OPTION) for x, at in self._inputs if x != _KEPT]
        fixed = {n: self._kept[at] for n, (kind, at) in enumerate(self._inputs) if kind == _KEPT}
        self._run = executable.partial(fixed)
        written = [at for at, x in enumerate(inputs) if flush.trace.changes(x._storage)]
        self._written_sources = [self._inputs[at] for at in written]
        self._written_kept = [self._kept[at] for kind, at in self._written_sources if kind == _KEPT]
        self._written_given = [at for kind, at in self._written_sources if kind == _GIVEN]
        self._kept_memory = set(map(owner_of, self._kept))
        self._written_memory = set(map(owner_of, self._written_kept))
        self._kept_views = [x for x in self._kept if x._view_info]
        self._kept_state = self._state_of_kept()
        has_history = any(x._grad is not None and x._grad._edge for x in leaves)
        if has_history or host.any_exposed(self._written_kept) or not self.fits(given):
            raise UnrepeatableError

        storages = [x._storage for x in given] + list(flush.alive.values())
        sources = {storage.owner: at for at, storage in enumerate(storages)}
        self._structure = pytree.flatten(result, items := list[Any]())
        if _carry_state([x for x in items if isinstance(x, Tensor)], given):
            raise UnrepeatableError
        self._items = [_described(x, given, sources) for x in items]
        self._grads = [_described(x._grad, given, sources) for x in leaves]
        firsts = {id(x): at for at, x in reversed(list(enumerate(items)))}
        self._firsts = [firsts[id(x)] for x in items]  # one tensor may be returned twice
        self._edges = {
            at: _spent_history(x)
            for at, x in enumerate(items)
            if isinstance(x, Tensor) and x.requires_grad and self._items[at].spec
        }

    def _source(self, run: PureRun, at: int, x: Tensor, given: dict[Any, int]) -> tuple[int, int]:
        if place_of(x) in given:
            return _GIVEN, given[place_of(x)]
        if x._storage in run.options:
            self._options.append(run.options[x._storage])
            return _OPTION, len(self._options) - 1
        original = run.originals.get(at, x)
        self._kept.append(original if place_of(original) == place_of(x) else x)
        return _KEPT, len(self._kept) - 1

    def _state_of_kept(self) -> object:
        """Their memory and specs are as they were for as long as nothing has been rebound."""
        kept = self._kept
        hooks = [[*h.functions] for x in kept if x._hooks for h in x._hooks.values()]
        views = [x.requires_grad for x in self._kept_views]  # which follows their bases
        return rebinding.count, views, hooks, [x._requires_grad for x in kept]

    def fits(self, given: Sequence[Tensor]) -> bool:
        """Whether the kept tensors are as they were, and no others share memory unseen."""
        memory = {x._storage.owner for x in given}
        if len(memory) < len(given) or not memory.isdisjoint(self._kept_memory):
            return False
        if self._written_given and host.any_exposed([given[at] for at in self._written_given]):
            return False
        lent = host.lent and not host.lent.keys().isdisjoint(self._written_memory)
        return not lent and self._state_of_kept() == self._kept_state

    def agrees_with(self, other: PureReplay) -> bool:
        """Kept tensors may differ in their memory if they are only read, as when made inside."""

        def traits(x: PureReplay) -> object:
            return x._ending, x._inputs, x._structure, [*map(exact, x._items)], x._grads

        pairs = enumerate(zip(self._kept, other._kept))
        moved = {at: (x, y) for at, (x, y) in pairs if place_of(x) != place_of(y)}
        if any((_KEPT, at) in self._written_sources for at in moved):
            raise UnrepeatableError  # each call has its own, to add to
        return traits(self) == traits(other) and all(
            _bits(x) == _bits(y) for x, y in moved.values()
        )

    def __call__(self, given: Sequence[Tensor], leaves: Sequence[Tensor]) -> Any:
        operands = [*given, *[option() for option in self._options]]
        written = self._written_kept + [given[at] for at in self._written_given]
        if unexpanded:
            expand_readers(written)
        make_way([*given, *self._kept], written)
        with uninterrupted():
            for x in written:
                x._storage.version += 1
            sources = [*given, *self._run([operands[at] for at in self._moving])]
            for leaf, grad in zip(leaves, self._grads):
                leaf._grad = grad and grad.tensor(sources)
        items: Any = [x.tensor(sources) if type(x) is _Result else x for x in self._items]
        for at, edge in self._edges.items():
            items[at]._set_edge(edge)
        return pytree.unflatten(self._structure, map(items.__getitem__, self._firsts))


def _described(x: Any, given: Sequence[Tensor], sources: dict[Hashable, int]) -> Any:
    """A tensor as a `_Result`, and a plain value as it is. Any other object might hold tensors."""
    if isinstance(x, PLAIN):
        return x
    if not isinstance(x, Tensor) or (at := sources.get(x._storage.owner)) is None:
        raise UnrepeatableError
    if at >= len(given):
        return _Result(at, x._offset, x._spec)
    return _Result(at) if x is given[at] else _Result(at, x._offset - given[at]._offset, x._spec)


def _carry_state(results: Sequence[Tensor], given: Sequence[Tensor]) -> bool:
    """Whether a new result is more than its values: it has a `.grad`, or is a view of another."""
    old = set(map(id, given))
    seen, new = old.union(map(id, results)), [x for x in results if id(x) not in old]
    views = any(x._view_info and id(x._view_info.base) in seen for x in new)
    return views or any(x._grad is not None or x._retains_grad for x in new)


def _spent_history(x: Tensor) -> Edge:
    """A history that a backward pass has released is as good for one call as for another."""
    if x._edge is None or isinstance(x._edge[0], Tensor) or not x._edge[0].released:
        raise UnrepeatableError
    return x._edge


def _bits(x: Tensor) -> bytes:
    return host.as_array(x, briefly=True).tobytes()
