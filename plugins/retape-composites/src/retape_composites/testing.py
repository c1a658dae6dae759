"""Assertions about tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import retape
from retape import Tensor
from retape.plugin import export, namespace

namespace("testing", __doc__)

_TOLERANCES = {  # relative and absolute, as in PyTorch. Other dtypes must be equal
    retape.float16: (1e-3, 1e-5),
    retape.bfloat16: (1.6e-2, 1e-5),
    **dict.fromkeys((retape.float32, retape.complex64), (1.3e-6, 1e-5)),
    **dict.fromkeys((retape.float64, retape.complex128), (1e-7, 1e-7)),
}


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    both = actual, expected
    if all(isinstance(x, Sequence) and not isinstance(x, str) for x in both):
        actual, expected = (dict(enumerate(x)) for x in both)
    elif not all(isinstance(x, Mapping) for x in both):
        yield path, actual, expected
        return
    if odd := actual.keys() ^ expected.keys():
        raise AssertionError(
            f"assert_close: only one side has the items {list(odd)} of {path or 'it'}"
        )
    for key in actual:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensor(x: Any) -> Tensor:
    if not isinstance(x, Tensor | np.ndarray | np.generic | int | float | complex):
        raise TypeError(
            f"assert_close: cannot compare a {type(x).__name__}; pass tensors or numbers"
        )
    return x.detach() if isinstance(x, Tensor) else retape.tensor(np.asarray(x), device="cpu")


def _mismatch(x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool) -> str:
    kind = retape.promote_types(x.dtype, y.dtype)
    wide = retape.complex128 if kind.is_complex else retape.float64
    exact = rtol == atol == 0 and kind not in _TOLERANCES
    x, y = (z.cpu().to(kind if exact else wide) for z in (x, y))
    wrong = x != y if exact else ~retape.isclose(x, y, rtol, atol, equal_nan)
    if not (count := int(wrong.sum())):
        return ""
    gaps = (x.to(wide) - y.to(wide)).abs().masked_fill(~wrong, -1)
    where = tuple(map(int, np.unravel_index(int(gaps.argmax()), x.shape)))
    return (
        f"{count} of {x.numel()} elements are not close, with rtol={rtol} and atol={atol}; the "
        f"greatest difference is at {where}: {x[where].item()} against {y[where].item()}"
    )


@export("testing")
def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert `|actual - expected| <= atol + rtol * |expected|`, also inside sequences and dicts."""
    if (rtol is None) != (atol is None):
        raise ValueError(f"assert_close: got rtol={rtol} and atol={atol}; give both or neither")
    for path, *given in _pairs(actual, expected):
        if given[0] is None and given[1] is None:
            continue
        if not allow_subclasses and type(given[0]) is not type(given[1]):
            raise TypeError(f"assert_close: the types {[type(x).__name__ for x in given]} differ")
        x, y = map(_as_tensor, given)
        are_numbers = not any(isinstance(z, Tensor | np.ndarray) for z in given)
        traits = {
            "shapes": (list(x.shape), list(y.shape)),
            "devices": (x.device, y.device) if check_device else (),
            "dtypes": (x.dtype, y.dtype) if check_dtype and not are_numbers else (),
            "strides": (x.stride(), y.stride()) if check_stride else (),
        }
        odd = [
            f"the {name} {z[0]} and {z[1]} differ"
            for name, z in traits.items()
            if z and z[0] != z[1]
        ]
        usual = map(max, *[_TOLERANCES.get(z.dtype, (0, 0)) for z in (x, y)])
        relative, absolute = usual if rtol is None or atol is None else (rtol, atol)
        if problem := odd[0] if odd else _mismatch(x, y, relative, absolute, equal_nan):
            text = f"assert_close: {f'at {path}, ' * bool(path)}{problem}"
            raise AssertionError(msg(text) if callable(msg) else msg or text)
