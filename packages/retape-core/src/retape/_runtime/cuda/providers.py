"""The choice between a GPU and the emulator."""

import importlib.util
import os
from typing import Protocol, cast

from retape._runtime.cuda.driver import Driver, Unavailable
from retape._runtime.locks import building, import_lazily

_HARDWARE, _EMULATOR = "retape._runtime.cuda.hardware", "retape_testing.emulator"


class Provider(Protocol):
    """A module that implements Driver."""

    def device_count(self) -> int:
        """At least 1, or raises Unavailable."""

    def open_driver(self, index: int) -> Driver: ...


def provider() -> Provider:
    setting = os.environ.get("RETAPE_CUDA", "")
    if setting and setting.partition(":")[0] != "emulate":
        raise ValueError(
            f"RETAPE_CUDA={setting!r} is unknown; set it to 'emulate', or unset it to use a GPU"
        )
    if missing := [name for name in ("numba_cuda", "cuda.bindings") if not _installed(name)]:
        raise Unavailable(
            f"CUDA needs the `cuda` extra, but {' and '.join(missing)} cannot be imported; "
            "in retape's clone, run: pip install '.[cuda]'"
        )
    if setting and not _installed(_EMULATOR):
        raise Unavailable("RETAPE_CUDA=emulate needs the emulator; install retape-testing")
    return cast(Provider, import_lazily(_EMULATOR if setting else _HARDWARE))


def _installed(module: str) -> bool:
    try:
        with building():  # this imports its parent
            return importlib.util.find_spec(module) is not None
    except ImportError:  # its parent is missing too
        return False
