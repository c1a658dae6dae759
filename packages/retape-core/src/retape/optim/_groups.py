"""An optimizer's parameter groups, as a trace sees them.

A group is the user's own dict, and a schedule changes its rate at every step. So a trace gets views
of the groups, and depends on just the options that it reads or sets through them.
"""

from __future__ import annotations

from collections import UserDict, UserList
from collections.abc import Iterator
from typing import Any

from retape._core.state import state


class _Lengths:
    """`_LENGTHS[x]` is `len(x)`, as an item that a trace can watch."""

    __getitem__ = staticmethod(len)


_LENGTHS = _Lengths()


def _watch(holder: Any, key: Any, label: str, *, deep: bool = False) -> None:
    if state.observer is not None:
        state.observer.watch_item(holder, key, label, deep=deep)


class GroupView(UserDict[str, Any]):
    """A view of one group, which is its `data`."""

    def _report(self, key: object) -> None:
        if key in self.data:
            _watch(self.data, key, f"the optimizer's {key!r}", deep=True)
        else:
            self._report_keys()

    def _report_keys(self) -> None:
        _watch(_LENGTHS, self.data, "the number of the optimizer's options")

    def __contains__(self, key: object) -> bool:
        self._report(key)
        return key in self.data

    def __getitem__(self, key: str) -> Any:
        self._report(key)
        return self.data[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._report(key)
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        self._report_keys()
        del self.data[key]

    def __iter__(self) -> Iterator[str]:
        self._report_keys()
        return iter(self.data)

    def __len__(self) -> int:
        self._report_keys()
        return len(self.data)


class GroupsView(UserList[Any]):
    """A view of the list of groups, which is its `data`."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        view = GroupView()
        view.data = unwrapped(self.data[index])
        return view


def watched_groups(attributes: dict[str, Any]) -> GroupsView:
    """A view of the `param_groups` among an optimizer's attributes."""
    view = GroupsView()
    view.data = attributes["param_groups"]
    _watch(attributes, "param_groups", "the optimizer's param_groups")
    _watch(_LENGTHS, view.data, "the number of the optimizer's groups")
    # From the end, so that a later search of the whole list does not take these slots for its own.
    for index in range(len(view)):
        _watch(view.data, index - len(view), f"the optimizer's group {index}")
    return view


def unwrapped(group: Any) -> Any:
    """The dict behind a view, for a caller that reports what it reads."""
    return group.data if type(group) is GroupView else group


def released(groups: Any) -> Any:
    """The list behind a view, for code that reports nothing. A trace then depends on all of it."""
    if not isinstance(groups, GroupsView):
        return groups
    if state.observer is not None:
        state.observer.watch(groups.data, "the optimizer's param_groups")
    return groups.data
