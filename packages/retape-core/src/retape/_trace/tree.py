"""The trace tree: the sequences of calls that have been deferred, and their graphs."""

from __future__ import annotations

import dataclasses
import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

from retape._compiler.executable import Executable
from retape._core.op import Attributes
from retape._core.origins import user_line
from retape._runtime import debug
from retape._runtime.dtypes import Number
from retape._runtime.spec import Spec

MISSES_TO_LEARN = 24  # how often a call must come at one point before it is deferred there
RUNS_TO_COMPILE = 8  # how often a trace is then run call by call
LEAST_GAIN = 8  # of a loop's trace, to pay for its flush
_FEW_CALLS = 8  # which are as quick one by one as in a graph
_LOSSES_TO_PRUNE = 8  # in which time a longer trace that begins in the same way shows itself
_MOST_GRAPHS, _MOST_STEPS, _MOST_MISSES = 64, 1 << 16, 256
_NEVER_SETTLES = 32  # different calls at one point
_RECENT_SIZES, _CHANGING = 32, 12  # a size is padded if it has so many values among so many
_SOONER = 6  # a call is padded to another bound so many times as soon, once one has paid
_LONG_WHILE = 40  # times as many misses as usual
_MOST_UNUSED = 8  # graphs compiled at first sight and never run again

_clock = itertools.count()


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    """One call in the tree. A trace numbers its values as they appear, inputs and results alike.

    The counts are those of the whole trace, up to and including this call.
    """

    op: Any = None
    operands: Sequence[int | None] = ()
    attributes: Attributes = dataclasses.field(default_factory=dict)
    targets: Sequence[int] = ()
    results: Sequence[tuple[int, Spec]] = ()  # those that get memory of their own, by number
    specs: list[Spec] = dataclasses.field(default_factory=list)  # of all its new values
    bounds: tuple[int, ...] = ()  # which stand for the sizes that change, in specs and attributes
    is_view: bool = False
    origin: str = ""
    first_result: int = 0
    value_count: int = 0
    input_count: int = 0
    input_bytes: int = 0
    gain: float = 0  # what a graph saves over eager calls, in units of what deferring one costs
    fill: Number | None = None  # the number that fills the result, if it is always the same
    reports_faults: bool = False
    ends_trace: bool = False
    novelties: int = 0  # calls that came next, and had not come before
    pays: bool = False  # whether it is part of a trace with enough gain
    leads_to_refusal: bool = False  # whether a call after it could not be padded
    losses: int = 0  # flushes here that had too little gain
    children: dict[Hashable, Step | None] = dataclasses.field(default_factory=dict)
    endings: dict[Hashable, Ending] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False, slots=True)
class Ending:
    """One way for a trace to end at a step: which results are alive, and which inputs overlap.

    `numbers` has each Python number that has never changed, by its input's position.
    """

    numbers: dict[int, Number]
    runs: int = 0
    executable: Executable | None = None
    untraceable: bool = False
    replays: int = 0
    last_used: int = 0


class Tree:
    """The traces of one compiled function, or those of all other code.

    Only counts decide what is deferred and compiled, so a seed gives the same bits on each run.
    """

    def __init__(self, name: str, *, eager_to_compile: bool) -> None:
        self.name, self.root = name, Step()
        self._eager_to_compile = eager_to_compile
        self._misses: dict[tuple[Step, Hashable], int] = {}
        self._sizes: dict[tuple[Step, Hashable], deque[Sequence[int]]] = {}
        self._compiled: list[Ending] = []
        self._step_count, self._patience = 0, 1

    @property
    def executables(self) -> list[Executable]:
        """The last used comes first."""
        latest = sorted(self._compiled, key=lambda ending: -ending.last_used)
        return [ending.executable for ending in latest if ending.executable]

    @property
    def _hurries(self) -> bool:
        """Whether to compile at first sight, which stops while that keeps being wasted."""
        unused = sum(not ending.replays for ending in self._compiled)
        return self._eager_to_compile and self._patience == 1 and unused < _MOST_UNUSED

    def learns(self, step: Step, call: Hashable, *, padded: bool = False) -> bool:
        """Count a call that has no edge after `step`, and tell whether it should get one."""
        misses = self._misses.pop((step, call), 0) + 1
        step.novelties += misses == 1
        if step.novelties == _NEVER_SETTLES and misses == 1:
            problem = "shapes or arguments keep changing, so the calls from here on stay eager"
            debug.log(debug.COMPILES, f"{self.name}: at {user_line()} {problem}")
        others = filter(None, list(step.children.values()) if padded else ())
        proven = any(x.bounds != step.bounds and x.pays and not x.leads_to_refusal for x in others)
        needed = MISSES_TO_LEARN // _SOONER if proven else MISSES_TO_LEARN
        if misses > needed * self._patience or self._hurries:
            return True
        _add_latest(self._misses, (step, call), misses)
        return False

    def changing(self, step: Step, call: Hashable, sizes: Sequence[int]) -> list[int]:
        """Note the sizes of a call that has no edge after `step`, and give those that change."""
        recent = self._sizes.pop((step, call), None) or deque(maxlen=_RECENT_SIZES)
        recent.append(sizes)
        _add_latest(self._sizes, (step, call), recent)
        if len(recent) < _CHANGING:
            return []
        return [seen[-1] for seen in zip(*list(recent)) if len(set(seen)) >= _CHANGING]

    def refuse(self, steps: Sequence[Step], call: Hashable) -> None:
        """Note that the call after these steps cannot be padded."""
        for step in steps:
            step.leads_to_refusal = True
        self._postpone(steps[-1], call)

    def _postpone(self, step: Step, call: Hashable) -> None:
        self._misses[step, call] = -_LONG_WHILE * MISSES_TO_LEARN

    def has_failed(self, step: Step, call: Hashable) -> bool:
        """Whether this padded call was tried, and led to no whole trace."""
        child = step.children.get(call)
        return child.leads_to_refusal if child else self._misses.get((step, call), 0) < 0

    def grow(self, parent: Step, call: Hashable, step: Step | None) -> None:
        """None marks a call that cannot be deferred as a whole."""
        parent.children[call] = step
        self._step_count += 1
        if self._step_count > _MOST_STEPS:
            debug.log(debug.COMPILES, f"{self.name}: forgetting all traces, as few repeat")
            self.root, self._misses, self._compiled, self._step_count = Step(), {}, [], 0
            self._sizes, self._patience = {}, 2 * self._patience

    def is_worth_it(self, steps: Sequence[Step]) -> bool:
        """Count a flush, and tell whether its trace should get a graph once it is hot."""
        last = steps[-1]
        if self._eager_to_compile or last.gain > LEAST_GAIN:
            for step in () if last.pays else steps:
                step.pays = True
            return True
        last.losses += 1
        if last.losses % _LOSSES_TO_PRUNE == 0:
            self._prune(steps)
        return len(steps) > _FEW_CALLS

    def _prune(self, steps: Sequence[Step]) -> None:
        """Cut off a trace for a long while, after the last step from which another pays or may."""
        forks = {step for (step, _), misses in list(self._misses.items()) if misses > 1}
        forks |= {step for (step, _), x in list(self._sizes.items()) if 1 < len(x) < _RECENT_SIZES}
        kept = max((at for at, step in enumerate(steps) if step.pays or step in forks), default=0)
        parent, cut = steps[kept], list(steps[kept + 1 : kept + 2])
        for call, child in list(parent.children.items()):
            if child in cut and parent.children.pop(call, None):
                self._postpone(parent, call)
                for step in cut:
                    cut += filter(None, list(step.children.values()))
                    for ending in list(step.endings.values()):
                        ending.executable = None
                self._step_count -= len(cut)
                return

    def is_hot(self, ending: Ending) -> bool:
        """Count a run that has no graph, and tell whether it should get one."""
        ending.runs += 1
        return ending.runs > RUNS_TO_COMPILE * self._patience or self._hurries

    def keep(self, ending: Ending, executable: Executable) -> None:
        """Each graph that is dropped for lack of room makes the tree slower to compile another."""
        self._compiled = [x for x in self._compiled if x.executable and x is not ending]
        if len(self._compiled) >= _MOST_GRAPHS:
            oldest = min(self._compiled, key=lambda x: x.last_used)
            oldest.executable, oldest.runs, self._patience = None, 0, 2 * self._patience
        ending.executable, ending.replays, ending.last_used = executable, 0, next(_clock)
        self._compiled.append(ending)

    @staticmethod
    def note_replay(ending: Ending) -> None:
        ending.replays, ending.last_used = ending.replays + 1, next(_clock)


def _add_latest(recent: dict[Any, Any], key: Hashable, value: object) -> None:
    """If there is no room, the entry that came longest ago goes."""
    if len(recent) >= _MOST_MISSES:
        recent.pop(next(iter(recent), None), None)
    recent[key] = value
