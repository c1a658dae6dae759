"""Autotuning: timing a planner's choices on the GPU at hand, once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

from retape._runtime import cache, debug
from retape._runtime.plan import Plan

if TYPE_CHECKING:
    from retape._runtime.cuda.backend import CudaBackend

_Choice = TypeVar("_Choice")
_REPEATS, _ROUNDS = 4, 3


def fastest(
    plan: Plan,
    problem: object,
    choices: Sequence[_Choice],
    planner: Callable[[Plan, _Choice], None],
) -> _Choice:
    """The choice for which `planner(trial, choice)` runs soonest. It is kept in the kernel cache.

    `repr(problem)` must cover all that the times depend on. The planner takes all its buffers from
    `trial.scratch`, whose contents are arbitrary.
    """
    backend = cast("CudaBackend", plan._backend)

    def winner() -> bytes:
        times = [_seconds(backend, planner, x) for x in choices]
        for choice, seconds in zip(choices, times):
            debug.log(debug.TIMINGS, f"{problem}: {choice} takes {1e6 * seconds:.1f} µs")
        return b"%d" % times.index(min(times))

    key = "tuning", backend.driver.properties, problem, choices
    return choices[int(cache.cached(f"the tuning of {plan._name}", key, winner))]


def _seconds(
    backend: CudaBackend, planner: Callable[[Plan, _Choice], None], choice: _Choice
) -> float:
    planner(trial := Plan("tuning", backend, 0), choice)
    trial._launches *= _REPEATS
    run, record = backend.link_graph(trial), backend.driver.record
    run()  # which also keeps the GPU busy while the rounds are queued
    marks = [record()]
    for _ in range(_ROUNDS):
        run()
        marks.append(record())
    return min(b.milliseconds_since(a) for a, b in itertools.pairwise(marks)) / 1e3 / _REPEATS
