# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Callable
from typing import Any

def assert_close(actual: Any, expected: Any, *, allow_subclasses: bool = True, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False, check_device: bool = True, check_dtype: bool = True, check_layout: bool = True, check_stride: bool = False, msg: str | Callable[[str], str] | None = None) -> None:
    """Assert `|actual - expected| <= atol + rtol * |expected|`, also inside sequences and dicts."""
