# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Iterable
from collections.abc import Iterator
from typing import Any

def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files call these classes and functions. A pair gives one and its name in the file."""
def clear_safe_globals() -> None:
    """Undo every `add_safe_globals`."""
def get_safe_globals() -> list[Any]:
    """What the program has allowed."""
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """As `add_safe_globals`, inside a `with` block."""
