"""Runs a script that was written for PyTorch."""

from __future__ import annotations

import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from retape._api.absent import AbsentPluginError
from retape_torch import _aliases

_THEIRS = {ours: theirs for theirs, ours in _aliases.OURS.items()}


def _as_in_pytorch(path: str) -> str | None:
    package, dot, rest = path.partition(".")
    theirs = _THEIRS.get(package, package)
    return theirs + dot + rest if theirs in _aliases.OURS else None


def _lacking(error: Exception) -> str | None:
    """The name that the script asked for, if the error is that retape has no such thing."""
    if isinstance(error, ImportError) and error.name:
        imported = re.match(r"cannot import name '(\w+)'", str(error))
        return _as_in_pytorch(f"{error.name}.{imported[1]}" if imported else error.name)
    if not isinstance(error, AttributeError) or not error.name:
        return None
    if isinstance(error, AbsentPluginError):  # which says what to install
        return None
    if isinstance(error.obj, ModuleType):
        return _as_in_pytorch(f"{error.obj.__name__}.{error.name}")
    kind = error.obj if isinstance(error.obj, type) else type(error.obj)
    return f"{kind.__name__}.{error.name}" if _as_in_pytorch(kind.__module__) else None


def run(command_line: Sequence[str]) -> int:
    script = Path(command_line[0])
    sys.argv[:] = command_line
    # The script's folder takes the place of the working directory, as in `python script.py`.
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    sys.path.insert(0, str(Path(_aliases.__file__).parent))
    for name in [name for name in sys.modules if name.partition(".")[0] in _aliases.OURS]:
        del sys.modules[name]  # a plugin has imported the real one
    try:
        runpy.run_path(command_line[0], run_name="__main__")
    except Exception as error:
        if lacking := _lacking(error):
            error.add_note(
                f"This script is running on retape, which does not have {lacking}. "
                "retape's docs/pytorch.md lists what it has."
            )
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
