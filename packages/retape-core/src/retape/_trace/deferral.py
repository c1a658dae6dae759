"""Decides, call by call, whether to defer or to run, and when to flush."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from retape._core import host, primitives
from retape._core.keys import exact_items
from retape._core.op import Attributes, Inputs, Op, View
from retape._core.origins import user_line
from retape._core.state import EAGER, Tracer, anomaly, intercepted, state
from retape._core.tensor import Edge, Tensor, named_tuple
from retape._runtime import compilers, debug
from retape._runtime.locks import uninterrupted
from retape._runtime.memory import Storage
from retape._runtime.spec import Spec
from retape._trace import steps
from retape._trace.backward import BackwardPass, Tape
from retape._trace.deferred_pass import DeferredPass, Seed, expand, expand_readers, unexpanded
from retape._trace.flush import Flush
from retape._trace.padding.flush import PaddedFlush
from retape._trace.padding.steps import padded_call, padded_step, with_changing_sizes
from retape._trace.recorder import UntraceableError
from retape._trace.tape_keys import NumberedTape
from retape._trace.trace import Trace
from retape._trace.tree import Step, Tree
from retape._transforms.batched import Levels, levels_of, unbatch
from retape.autograd._engine import oldest, reached, release_all, toposort, walk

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
        self._countdown -= 1
        if self._countdown < 0:
            self._take_stock(op, inputs)
        if targets:
            self._trace.tape = None  # it may be all that keeps a deferred pass alive
            if unexpanded and not op._updates_weights:
                expand_readers(targets)
        if len(_waiting) > (self in _waiting):
            make_way(inputs, targets, self)
        if self.cold:
            return None
        if isinstance(op, View):
            if not self._records_view(inputs[0]):  # type: ignore[arg-type]
                return None
        elif op._definition and not op._planner_for(_device_type(inputs)):
            return None
        if targets and host.any_exposed(targets):
            self.flush("a write to memory that another library can see")
            return None
        key = (op, len(targets), *exact_items(attributes)) if attributes or targets else op
        return self._defer(op, key, inputs, attributes, targets)  # type: ignore[no-any-return]

    def _take_stock(self, op: Op, inputs: Inputs) -> None:
        """Called before a call when `_countdown` has run out."""
        self._countdown = sys.maxsize

    def _records_view(self, parent: Tensor) -> bool:
        """Other views are taken at once, so that a batch's place in its data set is in no key."""
        if parent._requires_grad:
            return not host.is_exposed(parent._storage)
        return self._trace.knows(parent)

    def _defer(
        self,
        what: Op | NumberedTape,
        key: Hashable,
        inputs: Any,
        attributes: Attributes,
        targets: Any,
    ) -> Any:
        """The call's results, or None if it has to be made at once."""
        with self._lock:
            if self._busy:  # a signal's handler or a finalizer has come in the middle of a call
                self.flush("a call was interrupted")
                return None
            trace = self._trace
            try:
                self._busy = True
                described = trace.describe((*inputs, *targets) if targets else inputs)
                if trace.sizes:
                    key = padded_call(trace.sizes, what, attributes, len(targets), described)
                else:
                    key = key, *described
                if (step := trace.steps[-1].children.get(key, _UNKNOWN)) is _UNKNOWN:
                    step = self._learn(trace, key, what, inputs, attributes, targets, described)
                if not step or (
                    (step.reports_faults or trace.exposed)
                    and not self._may_wait(trace, step, inputs, attributes)
                ):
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
            return step.op.finish(what, outputs) if type(what) is NumberedTape else outputs

    def _learn(
        self, trace: Trace, key: Hashable, what: Op | NumberedTape, *call: Any
    ) -> Step | None:
        """The step for a call that has no edge: a padded one, or a new one if it is time."""
        last, tree, (_, attributes, targets, described) = trace.steps[-1], self.tree, call
        if key and trace.pads and (sizes := with_changing_sizes(trace, what, attributes)):
            padded = padded_call(sizes, what, attributes, len(targets), described)
            # Where padding fails, sizes that come back may still get graphs of their own.
            if padded and tree.has_failed(last, padded) and tree.learns(last, key):
                self._learning = True
            elif padded:
                trace.sizes, key = sizes, padded
                if step := last.children.get(key):
                    return step
        if key and (self._learning or tree.learns(last, key, padded=bool(trace.sizes))):
            self._learning = True
            with uninterrupted(), intercepted(EAGER):
                call = what, *call
                if isinstance(what, NumberedTape):
                    call = steps.whole_pass(trace, what, described)
                if trace is not self._trace or not call:
                    return None
                if not trace.sizes:
                    return self._grow(trace, key, *call)
                if step := self._grow_padded(trace, key, *call):
                    return step
        self.flush("this call differs from those that came here before")
        self.cold = True
        return None

    def _grow(self, trace: Trace, key: Hashable, what: Op | Tape, *call: Any) -> Step | None:
        step = None
        try:
            op = BackwardPass(what) if isinstance(what, Tape) else what
            step = steps.new_step(trace, op, *call)
        except UntraceableError as reason:
            self._explain(f"a call is not deferred as a whole, since {reason}")
        self.tree.grow(trace.steps[-1], key, step)
        return step

    def _grow_padded(self, trace: Trace, key: Hashable, what: Op | Tape, *call: Any) -> Step | None:
        try:
            step = padded_step(trace, what, *call)
        except UntraceableError as reason:
            self._explain(f"a size changes, and the calls from here on stay eager, since {reason}")
            self.tree.refuse(trace.steps, key)
            return None
        if step:
            self.tree.grow(trace.steps[-1], key, step)
        return step

    def _may_wait(self, trace: Trace, step: Step, inputs: Inputs, attributes: Attributes) -> bool:
        """A kernel's fault is raised at its call, and others' writes come after its reads."""
        sound = not step.reports_faults or steps.cannot_fail(step.op, inputs, attributes, trace)
        if sound and trace.copy_exposed(step):
            return True
        self.flush(f"{step.op.name} cannot wait")
        return False

    def _end_trace(self, step: Step) -> None:
        self.flush(f"a trace ends with {step.op.name}")

    # Backward passes

    def differentiate(
        self, seeds: Sequence[tuple[Edge, Tensor]], goals: Collection[Edge] | None, retains: bool
    ) -> dict[Any, Any]:
        if not (self.cold or anomaly.enabled) and seeds and (retains or not state.grad_enabled):
            found = self._defer_pass(seeds, goals, retains)
            if found is not None:
                return found
        nodes, ends = reached(seeds, goals)
        if DeferredPass in map(type, nodes):
            expand(toposort(roots := [edge for edge, _ in seeds])[0])
            nodes, _ = toposort(roots)
        return walk(seeds, nodes, ends, release=None if retains else release_all)

    def _defer_pass(
        self, seeds: Any, goals: Collection[Edge] | None, retains: bool
    ) -> dict[Any, Any] | None:
        levels = levels_of(*[x for _, x in seeds]) if state.transform else ()
        if levels:
            if state.grad_enabled:  # what it records must be made while its vmap still runs
                return None
            seeds = [(edge, x if x is None else unbatch(x, levels)) for edge, x in seeds]
        starts = []
        for edge, x in seeds:
            if x is None:
                return None
            starts.append(self._seed(edge, x))
        trace, copied = self._trace, self._trace.copied
        if (tape := self._described(starts, goals, retains, levels)) is None:
            return None
        if len(_waiting) > (self in _waiting):
            make_way(tape.operands, (), self)
        found = None if self.cold else self._defer(tape, tape.key, tape.operands, {}, ())
        # What was copied may change before the next pass, which must then copy it again.
        if found is not None and tape.passes[-1][0].shares_tape and trace.copied == copied:
            trace.tape = tape
        return found

    def _described(
        self, seeds: Sequence[Seed], goals: Collection[Edge] | None, retains: bool, levels: Levels
    ) -> NumberedTape | None:
        """A tape that has the pass's key. The trace gives up its own, in case the pass fails."""
        tape, self._trace.tape = self._trace.tape, None
        if since := oldest(goals):
            if not (recent := NumberedTape()).describe(seeds, goals, since, retains, levels):
                return None
            if not recent.earlier:  # which would need what is older than every goal
                return recent
        if tape is None or not tape.is_unchanged():
            tape = NumberedTape()
        return tape if tape.describe(seeds, goals, 0, retains, levels) else None

    def _seed(self, edge: Edge, gradient: Tensor) -> Seed:
        storage, spec = gradient._storage, _dense(gradient._spec)
        if isinstance(storage, host.Constant) and storage.name:
            number: Any = storage.value
        else:
            number = self._trace.changed.get(storage.owner)
        if number is not None and not gradient._gradient_edge():
            return named_tuple(Seed, (edge, spec, number))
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
        self._countdown = 0

    def flush(self, reason: str = "a value is read") -> None:
        self._flush(reason)

    def close(self) -> None:
        """Flush at the end of a compiled function."""
        self._flush("the function ends", in_background=True)

    def abort(self) -> None:
        """Make the calls that came before an error, but compile nothing."""
        self._flush("the function has failed", may_compile=False)

    def _flush(
        self, reason: str, *, may_compile: bool = True, in_background: bool = False
    ) -> Flush | None:
        """Run the calls that wait, if there are any. Ctrl-C in a compile leaves them waiting."""
        with self._lock:
            if len(self._trace.steps) == 1:
                if self._busy or self._trace.touched:  # it remembers a call that it gave up
                    self._trace = self._new_trace()
                _waiting.discard(self)
                return None
            with uninterrupted() as signals, intercepted(EAGER):
                (trace := self._trace).retreat()
                trace.tape = None  # lest its nodes keep results alive
                if trace.flushed_steps or len(trace.steps) == 1:
                    return None
                flush = PaddedFlush(trace, trace.sizes) if trace.sizes else Flush(trace)
                if flush.is_due(may_compile=may_compile and self.tree.is_worth_it(trace.steps)):
                    with signals.allowing_ctrl_c():
                        flush.compile()
                    if trace.flushed_steps:  # by a finalizer, in the meantime
                        return None
                try:
                    trace.flushed_steps = len(trace.steps)
                    flush.run(in_background=in_background)
                finally:
                    self._trace = self._new_trace()
                    _waiting.discard(self)
        if flush.ending.runs == 1 and not flush.ending.replays:
            self._explain(f"a trace is cut, since {reason}")
        return flush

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
    for deferrer in () if compilers.forking.a_helper else tuple(_waiting):
        deferrer.flush("the process forks")


os.register_at_fork(before=_before_fork, after_in_child=_waiting.clear)
