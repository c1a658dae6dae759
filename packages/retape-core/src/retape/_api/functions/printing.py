"""Tensors as text, in PyTorch's format."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._api.arguments import integer
from retape._api.functions.reading import readable
from retape._api.registry import export
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.device import CPU

_PREFIX = "tensor("


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


@export("retape")
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print. Tensors of over `threshold` elements show only their edges."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile {profile!r} is not in {list(_PROFILES)}")
    counts = {"precision": precision, "edgeitems": edgeitems, "linewidth": linewidth}
    changes: dict[str, Any] = {
        name: integer("set_printoptions", n) for name, n in counts.items() if n is not None
    }
    if threshold is not None:
        changes["threshold"] = threshold
    if any(value < 0 for value in changes.values()):
        raise ValueError(f"set_printoptions: options cannot be negative, but got {changes}")
    before = _options if profile is None else _PROFILES[profile]
    _options = dataclasses.replace(before, sci_mode=sci_mode, **changes)


def _pattern(shown: NDArray[Any]) -> tuple[Callable[[Any], str], int]:
    """How to write an element, and the width of the column."""
    if shown.dtype.kind == "c":
        (real, left), (imag, right) = _pattern(shown.real), _pattern(shown.imag)

        def both(z: complex) -> str:
            second = imag(z.imag)
            return f"{real(z.real).rjust(left)}{'' if second[0] == '-' else '+'}{second}j"

        return both, left + right + 1
    if shown.dtype.kind != "f":
        return str, max((len(str(value)) for value in shown.ravel().tolist()), default=1)
    values = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    sizes, whole = np.abs(values), bool(np.all(values == np.ceil(values)))
    wide = values.size and (
        sizes.max() > 1000 * sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4
    )
    if values.size and _options.sci_mode is not None:
        wide = _options.sci_mode

    def write(value: float) -> str:
        if wide or not whole:
            return format(value, f".{_options.precision}{'e' if wide else 'f'}")
        return f"{value:.0f}" + "." * bool(np.isfinite(value))

    return write, max((len(write(value)) for value in values.tolist()), default=1)


def _edges(count: int, summarize: bool) -> list[int | None]:
    """The positions to show along one axis; None is the ellipsis."""
    edge = _options.edgeitems
    if summarize and count > 2 * edge:
        return [*range(edge), None, *range(count - edge, count)]
    return list(range(count))


def _body(values: NDArray[Any]) -> str:
    summarize, shown = values.size > _options.threshold, values
    for axis, count in enumerate(values.shape):
        shown = shown[
            (slice(None),) * axis + ([i for i in _edges(count, summarize) if i is not None],)
        ]
    write, width = _pattern(shown)

    def nested(block: NDArray[Any], indent: int) -> str:
        if block.ndim == 0:
            return write(block.item()).rjust(width)
        positions, margin = _edges(len(block), summarize), " " * (indent + 1)
        if block.ndim > 1:
            parts = ["..." if i is None else nested(block[i], indent + 1) for i in positions]
            return "[" + ("," + "\n" * (block.ndim - 1) + margin).join(parts) + "]"
        items = [" ..." if i is None else nested(block[i], indent) for i in positions]
        per_line = max(1, (_options.linewidth - indent) // (width + 2))
        lines = [", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line)]
        return "[" + f",\n{margin}".join(lines) + "]"

    return nested(values, len(_PREFIX))


def _remarks(x: Tensor) -> list[str]:
    remarks = [] if x.device is CPU else [f"device='{x.device}'"]
    default = dtypes.get_default_dtype()
    implied = [default, *([default.to_complex(), dtypes.int64, dtypes.bool] if x.numel() else [])]
    if x.is_meta or (not x.numel() and x.ndim != 1):
        remarks.append(f"size={tuple(x.shape)}")
    if x.dtype not in implied:
        remarks.append(f"dtype={x.dtype}")
    if x.requires_grad:
        remarks.append("requires_grad=True" if x.grad_fn is None else f"grad_fn={x.grad_fn!r}")
    return remarks


@export("Tensor.__repr__")
def _text(self: Tensor) -> str:
    text = _PREFIX + ("..." if self.is_meta else _body(readable(self)) if self.numel() else "[]")
    used = len(text) - text.rfind("\n") + 1
    for remark in _remarks(self):
        if used + len(remark) + 2 > _options.linewidth:
            text, used = f"{text},\n{' ' * len(_PREFIX)}{remark}", len(_PREFIX) + len(remark)
        else:
            text, used = f"{text}, {remark}", used + len(remark) + 2
    return text + ")"


@export("Tensor.__format__")
def _formatted(self: Tensor, format_spec: str) -> str:
    return (
        format(self.item(), format_spec) if self.ndim == 0 else object.__format__(self, format_spec)
    )
