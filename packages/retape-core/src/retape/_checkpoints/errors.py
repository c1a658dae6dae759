"""How the readers of every format report a file that they cannot load."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from retape._checkpoints import container
from retape._runtime.memory import OutOfMemoryError


class MisplacedError(Exception):
    """Carries an error of `map_location` past the handler for damaged files."""


@contextlib.contextmanager
def explaining_failures(label: str) -> Iterator[None]:
    """For work on the nesting, which trusts the file and so may fail in any way."""
    try:
        yield
    except OutOfMemoryError as error:
        raise MemoryError(
            f"load: {label} does not fit in memory; free as much as the file's size"
        ) from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise container.damaged(label, f"its nesting is unreadable: {error!r}") from None
