"""Telling the user's code from retape's and from libraries'."""

from __future__ import annotations

import functools
import sys
import sysconfig
import warnings
from types import FrameType

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


@functools.cache
def is_retape(module: str) -> bool:
    return package_of(module).partition("_")[0] == "retape"


def is_library(module: str | None) -> bool:
    """Whether a module is part of Python, of retape or of an installed package."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    top = package_of(module)
    return is_retape(top) or top in sys.stdlib_module_names or file.startswith(_LIBRARY_FOLDERS)


def user_line() -> str:
    """The file and line of the innermost caller outside retape."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_retape(frame.f_globals.get("__name__") or ""):
        frame = frame.f_back
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost line outside retape and the packages named `retape_*`."""
    frame, level = sys._getframe(1), 2
    while frame.f_back is not None and is_retape(frame.f_globals.get("__name__") or ""):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
