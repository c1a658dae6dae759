"""Decides, call by call, whether to defer or to run, and when to flush."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from retape._core import host, primitives
from retape._core.op import Attributes, Inputs, Op, View, exact
from retape._core.origins import user_line
from retape._core.state import EAGER, Tracer, anomaly, intercepted, state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._runtime import debug
from retape._runtime.locks import uninterrupted
from retape._runtime.memory import Storage
from retape._runtime.spec import Spec
from retape._trace import steps
from retape._trace.backward import BackwardPass, Tape, meets_user
from retape._trace.deferred_pass import DeferredPass, Seed, expand, expand_readers, unexpanded
from retape._trace.flush import Flush
from retape._trace.recorder import UntraceableError
from retape._trace.trace import Trace
from retape._trace.tree import Step, Tree
from retape._transforms.batched import Batched
from retape.autograd._engine import release_all, toposort, walk

_UNKNOWN: Any = object()
_waiting: set[Deferrer] = set()  # those that have calls to run, on any thread


class Deferrer(Tracer):
    """Defers one thread's calls for as long as they follow a path in `tree`.

    At a call that leaves the tree it flushes, and stays `cold` until the next boundary.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.cold = self._learning = False  # while learning, every call gets an edge
        self._lock, self._busy = threading.RLock(), False  # other threads flush too
        self._thread = threading.current_thread()
        self._trace = self._new_trace()
        self._restart()

    def _new_trace(self) -> Trace:
        return Trace(self.tree)

    # Calls

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor] | None:
        if targets and unexpanded and not op._updates_weights:
            expand_readers(targets)
        if _waiting and (len(_waiting) > 1 or self not in _waiting):
            make_way(inputs, targets, self)
        if self.cold:
            return None
        if isinstance(op, View):
            if not self._records_view(inputs[0]):  # type: ignore[arg-type]
                return None
        elif op._definition and not op._planner_for(_device_type(inputs)):
            return None
        for target in targets:
            if host.is_exposed(target._storage):
                self.flush("a write to memory that another library can see")
                return None
        settings = len(targets), exact(attributes)
        deferred = self._defer(op, settings, inputs, attributes, targets)
        return deferred and deferred[1]

    def _records_view(self, parent: Tensor) -> bool:
        """Other views are taken at once, so that a batch's place in its data set is in no key."""
        if parent._requires_grad:
            return not host.is_exposed(parent._storage)
        return self._trace.knows(parent)

    def _defer(
        self,
        what: Op | Callable[[], BackwardPass],
        settings: Hashable,
        inputs: Inputs,
        attributes: Attributes,
        targets: tuple[Tensor, ...],
    ) -> tuple[Any, Sequence[Tensor]] | None:
        """The call's op and its results, or None if it has to be made at once."""
        with self._lock:
            if self._busy:  # a signal's handler or a finalizer has come in the middle of a call
                self.flush("a call was interrupted")
                return None
            trace = self._trace
            try:
                self._busy = True
                step = self._next_step(trace, what, settings, inputs, attributes, targets)
                if step is None:
                    trace.retreat()
                    return None
                _waiting.add(self)
                outputs = trace.advance(step, inputs, targets, self.flush)
            except BaseException:
                trace.retreat()
                raise
            finally:
                self._busy = False
            if trace is not self._trace and trace.flushed_steps < len(trace.steps):
                return None  # such a handler has flushed the trace, without this call
            if step.ends_trace:
                self._end_trace(step)
            return step.op, outputs

    def _next_step(
        self, trace: Trace, what: Any, settings: Any, inputs: Inputs, attributes: Any, targets: Any
    ) -> Step | None:
        """The edge that a call takes, unless it cannot be deferred."""
        described = trace.describe((*inputs, *targets))
        last, key = trace.steps[-1], (isinstance(what, Op) and what, settings, *described)
        if (step := last.children.get(key, _UNKNOWN)) is _UNKNOWN:
            if not (self._learning or self.tree.learns(last, key)):
                self.flush("this call differs from those that came here before")
                self.cold = True
                return None
            self._learning = True
            with uninterrupted():
                if trace is not self._trace:
                    return None
                step = self._new_step(trace, what, inputs, attributes, targets, described)
                self.tree.grow(last, key, step)
        if (
            step
            and (step.reports_faults or trace.reads_exposed)
            and not self._may_wait(trace, step, inputs)
        ):
            self.flush(f"{step.op.name} cannot wait")
            return None
        return step

    def _new_step(self, trace: Trace, what: Any, *call: Any) -> Step | None:
        with intercepted(EAGER):
            try:
                return steps.new_step(trace, what if isinstance(what, Op) else what(), *call)
            except UntraceableError as reason:
                self._explain(f"a call is not deferred as a whole, since {reason}")
                return None

    def _may_wait(self, trace: Trace, step: Step, inputs: Inputs) -> bool:
        """A kernel's fault is raised at its call, and others' writes come after its reads."""
        sound = not step.reports_faults or steps.cannot_fail(step, inputs, trace)
        return sound and trace.copy_exposed(step)

    def _end_trace(self, step: Step) -> None:
        self.flush(f"a trace ends with {step.op.name}")

    # Backward passes

    def differentiate(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        if not (self.cold or anomaly.enabled) and (retain_graph or not state.grad_enabled):
            found = self._defer_pass(seeds, nodes, goals, retain_graph)
            if found is not None:
                return found
        if DeferredPass in map(type, nodes):
            roots = [edge for edge, _ in seeds]
            expand(toposort(roots)[0])
            nodes, _ = toposort(roots)
        return walk(seeds, nodes, goals, release=None if retain_graph else release_all)

    def _defer_pass(
        self, seeds: Any, nodes: Sequence[Node], goals: Collection[Any], retain_graph: bool
    ) -> dict[Any, Any] | None:
        if meets_user(nodes) or any(x is None or type(x) is Batched for _, x in seeds):
            return None
        tape = Tape([self._seed(*seed) for seed in seeds], nodes, goals, retain_graph)
        for owner in tape.owners[len(nodes) :]:
            if owner._hooks:
                return None
            if isinstance(owner, Node) and DeferredPass in map(type, nodes):
                # The engine has left out what is older than every goal, but those passes need it.
                whole, _ = toposort([edge for edge, _ in seeds])
                if len(whole) > len(nodes):
                    return self._defer_pass(seeds, whole, goals, retain_graph)
        if _waiting and (len(_waiting) > 1 or self not in _waiting):
            make_way(tape.operands, (), self)
        if self.cold:
            return None
        deferred = self._defer(lambda: BackwardPass(tape), tape.key, tape.operands, {}, ())
        return deferred and deferred[0].finish(tape, deferred[1])

    def _seed(self, edge: Edge, gradient: Tensor) -> Seed:
        storage, spec = gradient._storage, _dense(gradient._spec)
        number = self._trace.changed.get(id(storage.owner))
        if isinstance(storage, host.Constant) and storage.name:
            number = storage.value
        if number is not None and not gradient.requires_grad:
            return Seed(edge, spec, number)
        if not state.grad_enabled:
            return Seed(edge, spec, gradient.detach())
        # The pass may be made again later, when the user has written to the seed.
        copied = primitives.copy(gradient, dtype=spec.dtype, order=gradient._spec.order)
        return Seed(edge, spec, copied)

    # Flushing

    def settle(self, storage: Storage | None) -> None:
        for deferrer in tuple(_waiting):
            if storage is None or deferrer._trace.uses(storage):
                deferrer.flush("a value is read")
        if self not in _waiting:
            self._restart()

    def _restart(self) -> None:
        """A boundary: the next call may begin a trace."""
        self.cold = self._learning = False

    def flush(self, reason: str = "a value is read") -> None:
        self._flush(reason)

    def close(self) -> None:
        """Flush at the end of a compiled function."""
        self._flush("the function ends")

    def abort(self) -> None:
        """Make the calls that came before an error, but compile nothing."""
        self._flush("the function has failed", may_compile=False)

    def _flush(self, reason: str, *, may_compile: bool = True) -> Flush | None:
        """Run the calls that wait, if there are any. Ctrl-C in a compile leaves them waiting."""
        with self._lock:
            if len(self._trace.steps) == 1:
                self._trace = self._new_trace()
                _waiting.discard(self)
                return None
            with uninterrupted() as signals, intercepted(EAGER):
                (trace := self._trace).retreat()
                if trace.flushed_steps or len(trace.steps) == 1:
                    return None
                flush = Flush(trace)
                if flush.is_due(may_compile=may_compile and self._is_worth_compiling(trace)):
                    with signals.allowing_ctrl_c():
                        flush.compile()
                    if trace.flushed_steps:  # by a finalizer, in the meantime
                        return None
                try:
                    trace.flushed_steps = len(trace.steps)
                    flush.run()
                finally:
                    self._trace = self._new_trace()
                    _waiting.discard(self)
        if flush.ending.runs == 1 and not flush.ending.replays:
            self._explain(f"a trace is cut, since {reason}")
        return flush

    def _is_worth_compiling(self, trace: Trace) -> bool:
        return True

    def _explain(self, event: str) -> None:
        if debug.LEVEL >= debug.COMPILES:
            debug.log(debug.COMPILES, f"{self.tree.name}: at {user_line()} {event}")


@functools.lru_cache(maxsize=256)
def _dense(spec: Spec) -> Spec:
    return spec.like(order=spec.order) if all(spec.strides) else spec.like()


def _device_type(inputs: Inputs) -> str:
    return next(x for x in inputs if x is not None)._spec.device.type


def make_way(inputs: Inputs, targets: Sequence[Tensor], own: Deferrer | None = None) -> None:
    """Flush the other traces that write what a call reads, or that use what it writes."""
    for other in _waiting - {own}:
        trace = other._trace
        written = any(trace.changes(x._storage) for x in inputs if x is not None)
        if written or not other._thread.is_alive() or any(trace.uses(x._storage) for x in targets):
            other.flush("another thread or function needs a tensor")


def _before_fork() -> None:
    for deferrer in tuple(_waiting):
        deferrer.flush("the process forks")


os.register_at_fork(before=_before_fork, after_in_child=_waiting.clear)
