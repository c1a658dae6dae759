"""Runs a trace: as one graph if it is hot, and otherwise call by call."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from retape._compiler.executable import Executable
from retape._compiler.ir import Graph
from retape._core import host
from retape._core.keys import exact
from retape._core.origins import warn
from retape._core.state import intercepted
from retape._core.tensor import Tensor, wrap
from retape._runtime import debug
from retape._runtime.background import Footprint
from retape._runtime.memory import Storage
from retape._runtime.spec import Spec
from retape._trace.backward import BackwardPass
from retape._trace.forward.choice import choose_mode
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape._trace.trace import Trace, abandon
from retape._trace.tree import Ending, Step

_MOST_ENDINGS = 64  # of one step
_Overlaps = tuple[tuple[int, int, int], ...]


class Flush:
    """A trace that has ended. `alive` has the results that something still holds, by number."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.alive = {n: x for n, held in trace.results.items() if (x := held()) is not None}
        self._overlaps = self._find_overlaps()
        endings, key = trace.steps[-1].endings, (*self.alive, self._overlaps)
        if (ending := endings.get(key)) is None:
            if len(endings) >= _MOST_ENDINGS:
                endings.pop(min(list(endings), key=lambda old: endings[old].runs), None)
            ending = endings[key] = self._new_ending()
        self.ending: Ending = ending

    def is_due(self, *, may_compile: bool) -> bool:
        """Count this run, and tell whether it is time to compile."""
        tree, ending = self.trace.tree, self.ending
        self._notice_changed_numbers(ending)
        if ending.executable is not None:
            tree.note_replay(ending)
            return False
        return may_compile and not ending.untraceable and tree.is_hot(ending)

    def run(self, *, in_background: bool) -> None:
        if (executable := self.ending.executable) is None:
            self._interpret()
        else:
            self._replay(executable, in_background)

    def _find_overlaps(self) -> _Overlaps:
        """Each input that overlaps another in memory that is written, that other, and their gap."""
        inputs, changed = self.trace.inputs, self.trace.changed
        owners = [storage.owner for _, storage, _ in inputs]
        written = [*filter(changed.__contains__, owners)]
        if len(written) == len(set(written)):
            return ()
        found, first, end = [], -1, (0, 0)
        numbers = dict(zip(written, itertools.count(1)))
        specs, _, offsets = zip(*inputs)
        places = [(numbers.get(owner, 0), offsets[at], at) for at, owner in enumerate(owners)]
        for owner, offset, at in sorted(place for place in places if place[0]):
            if (owner, offset) < end:
                found.append((at, first, offset - offsets[first]))
            else:
                first = at
            end = max(end, (owner, offset + specs[at].nbytes))
        return tuple(sorted(found))

    def _new_ending(self) -> Ending:
        storages = enumerate(storage for _, storage, _ in self.trace.inputs)
        return Ending({at: x.value for at, x in storages if isinstance(x, host.Constant)})

    def _notice_changed_numbers(self, ending: Ending) -> None:
        """A number is compiled in until it is seen to change, and is an input from then on."""
        inputs: Any = self.trace.inputs
        now = [constant.value for _, constant, _ in map(inputs.__getitem__, ending.numbers)]
        if any(map(operator.is_not, now, ending.numbers.values())):
            pairs = zip(ending.numbers.items(), now)
            same = {at: new for (at, old), new in pairs if exact(new) == exact(old)}
            ending.executable = ending.executable if len(same) == len(now) else None
            ending.numbers = same

    def compile(self) -> None:
        """It changes nothing else, so the calls can always be run one by one instead."""
        tree, steps, ending = self.trace.tree, self.trace.steps, self.ending
        span = f"{len(steps) - 1} calls from {steps[1].origin} to {steps[-1].origin}"
        debug.log(debug.COMPILES, f"{tree.name}: compiling {span}")
        try:
            tree.keep(ending, Executable(tree.name, self._graph()))
        except UntraceableError as reason:
            ending.untraceable = True
            debug.log(debug.COMPILES, f"{tree.name}: they run one by one, since {reason}")
        except Exception as error:
            ending.untraceable = True
            warn(f"retape cannot compile {span}, so they run one by one: {error!r}", RuntimeWarning)

    def _graph(self) -> Graph:
        graph = self._functionalize(Recorder())
        tapes = [x.op.tape_graph for x in self.trace.steps if isinstance(x.op, BackwardPass)]
        return choose_mode(graph, tapes, lambda: self._functionalize(Recorder(keeps_passes=True)))

    def _input_specs(self) -> list[Spec]:
        pairs = itertools.pairwise(self.trace.steps)
        return [x for old, new in pairs for x in new.specs[: new.input_count - old.input_count]]

    def _functionalize(self, recorder: Recorder) -> Graph:
        places = {at: (first, gap) for at, first, gap in self._overlaps}
        specs = self._input_specs()
        inputs = [recorder.input(spec, *places.get(at, (at, 0))) for at, spec in enumerate(specs)]
        for at in self.ending.numbers:
            _, storage, offset = self.trace.inputs[at]
            inputs[at] = wrap(specs[at], storage, offset)
        values: list[Tensor] = []
        with uncollected(), intercepted(recorder):
            for step in _supplied(self.trace.steps, inputs, values):
                recorder.builder.origin = step.origin
                values += _run(step, values)
        return recorder.graph([(values[number], values[number]._spec) for number in self.alive])

    def _replay(self, executable: Executable, in_background: bool) -> None:
        trace, give_up = self.trace, functools.partial(abandon, self.alive.values())
        uses = Footprint(trace.touched, trace.changed, give_up) if in_background else None
        try:
            outputs = self._call(executable, uses)
        except Exception as error:
            give_up(error)
            raise
        for pending, storage in zip(self.alive.values(), outputs):
            pending.become(storage)

    def _call(self, executable: Executable, uses: Footprint | None) -> list[Storage]:
        return executable(self.trace.inputs, uses)

    def _interpret(self) -> None:
        """After a call fails, nothing more is written, and what needs its result is not made."""
        steps, values, failure = self.trace.steps, list[Any](), None
        dying = _last_uses(steps, self.alive)
        for step in _supplied(steps, [wrap(*x) for x in self.trace.inputs], values):
            lost = any(values[at] is None for at in step.operands if at is not None)
            try:
                if not (failure and (lost or step.targets)):
                    values += _run(step, values, dying[step])
            except Exception as error:
                error.add_note(f"This was deferred at {step.origin}")
                failure = failure or error
            values += [None] * (step.value_count - len(values))
            for at in dying[step]:
                values[at] = None
        for number, pending in self.alive.items():
            if values[number] is not None:
                pending.become(values[number]._storage)
        if failure:
            abandon([x for number, x in self.alive.items() if values[number] is None], failure)
            raise failure


def _supplied(steps: Sequence[Step], inputs: Sequence[Tensor], values: list[Any]) -> Iterator[Step]:
    """Each call, once its new inputs have joined `values`."""
    for before, step in itertools.pairwise(steps):
        values += inputs[before.input_count : step.input_count]
        yield step


def _run(step: Step, values: list[Any], dying: Sequence[int] = ()) -> Sequence[Tensor]:
    """The call's new values, which a write in place has none of."""
    operands = [None if at is None else values[at] for at in step.operands]
    targets = tuple([values[at] for at in step.targets])
    for at in dying:  # a backward pass can then free its saved tensors as it goes
        if at < step.first_result:
            values[at] = None
    outputs: Sequence[Tensor] = step.op._run(operands, step.attributes, targets)
    return () if targets else outputs


def _last_uses(steps: Sequence[Step], kept: Any) -> dict[Step, list[int]]:
    last: dict[Any, Step] = {}
    for step in steps:
        made = range(step.first_result, step.value_count)
        last.update(dict.fromkeys((*made, *step.operands, *step.targets), step))
    dying = defaultdict(list)
    for number, step in last.items():
        if number is not None and number not in kept:
            dying[step].append(number)
    return dying
