"""Reading and writing PyTorch's files."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, Any

from retape import Tensor
from retape._checkpoints import container
from retape._checkpoints.errors import MisplacedError, explaining_failures
from retape._runtime.cuda.driver import Unavailable
from retape_torch._files.containers import LegacyReader, ZipReader
from retape_torch._files.unpickling import RefusedError


def load(
    stream: IO[bytes], label: str, place: Callable[..., Tensor], *, zipped: bool, modules: bool
) -> Any:
    """What `retape.load` does with one of them."""
    try:
        with explaining_failures(label):
            return (ZipReader if zipped else LegacyReader)(stream, place, modules=modules).read()
    except RefusedError as error:
        raise RefusedError(f"load: {label} holds {error}") from None
    except (MisplacedError, Unavailable, MemoryError):
        raise
    except Exception as error:
        if str(error).startswith("load: "):
            raise
        raise container.damaged(label, repr(error)) from error
