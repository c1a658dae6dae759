"""Objects that report their Python state to a trace."""

from __future__ import annotations

import weakref
from typing import Any, Self

from retape._core.state import Observer, state

_made_during: weakref.WeakKeyDictionary[Observer, set[int]] = weakref.WeakKeyDictionary()


class Observed:
    """One that is made during a trace is made anew by each call, so it has no state to report."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if state.observer is not None:
            _made_during.setdefault(state.observer, set()).add(id(self))
        return self


def observer_of(thing: object) -> Observer | None:
    observer = state.observer
    return None if observer is None or id(thing) in _made_during.get(observer, ()) else observer


def report_use(thing: Observed) -> None:
    """Tell the trace, if there is one, that it depends on the object's attributes."""
    if state.observer is not None:
        state.observer.watch(thing if observer_of(thing) else type(thing), type(thing).__name__)
