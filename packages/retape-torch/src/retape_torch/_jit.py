"""`torch.jit`. Python is what runs, and hot loops are compiled anyway, so these change nothing."""

from __future__ import annotations

from typing import Any, Final, NoReturn, TypeVar

from retape import nn

_T = TypeVar("_T")


class ScriptModule(nn.Module):
    """No module is turned into one."""


class ScriptFunction:
    """No function is turned into one."""


class TracerWarning(Warning):
    """It is never given."""


def script(obj: _T, *args: Any, **kwargs: Any) -> _T:
    return obj


def ignore(drop: Any = False, **options: Any) -> Any:
    return drop if callable(drop) else script


def annotate(the_type: object, the_value: _T) -> _T:
    return the_value


def is_scripting() -> bool:
    return False


def save(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("jit: retape has no TorchScript files; save or load a state_dict")


trace = export = interface = unused = script_if_tracing = _overload = _overload_method = script
_script_if_tracing, is_tracing, load = script, is_scripting, save

NAMES: dict[str, Any] = {"Final": Final} | {
    name: x for name, x in globals().items() if getattr(x, "__module__", None) == __name__
}
