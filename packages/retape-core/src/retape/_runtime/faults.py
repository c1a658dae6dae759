"""Errors that kernels report.

A kernel that meets bad data skips the access and writes three int64 words: the fault's code,
the offending value, and the limit that it broke.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

Suspects = Callable[[], Iterable[str]]
"""Finds the user's lines whose calls in a graph can report a fault."""

WORDS = 3
_codes: dict[tuple[type[Exception], str], int] = {}
_faults: dict[int, tuple[type[Exception], str]] = {}


def fault_code(kind: type[Exception], message: str) -> int:
    """The code that stands for this error. `message` may use {value} and {limit}.

    Codes differ between processes, so pass one as an argument; never compile it in.
    """
    fault = (kind, message)
    code = _codes.setdefault(fault, hash(fault) % 2**62 + 1)
    _faults[code] = fault
    return code


def reported(words: Sequence[int], suspects: Iterable[Suspects | None] = ()) -> Exception:
    code, value, limit = words
    kind, message = _faults[code]
    error = kind(message.format(value=value, limit=limit))
    if lines := [line for find in filter(None, suspects) for line in find()]:
        error.add_note(f"This was deferred at {' or '.join(dict.fromkeys(lines))}")
    return error
