"""Making tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from retape._api.arguments import bounds, integer, number, sizes
from retape._api.functions.conversion import (
    checked_dtype,
    memory_format,
    order_for,
    preserve_format,
)
from retape._api.functions.defaults import or_default
from retape._api.functions.exchange import from_cuda_array
from retape._api.functions.reading import readable
from retape._api.registry import export
from retape._codegen.scalar import Over, Scalar, pow, where
from retape._core import host, primitives
from retape._core.fusable import reduction
from retape._core.tensor import Tensor
from retape._runtime import dtypes, layout
from retape._runtime.device import DeviceLike, resolve
from retape._runtime.dtypes import Number, dtype
from retape._runtime.layout import Shape
from retape._runtime.spec import Spec


def _values(data: Any) -> Any:
    if isinstance(data, Tensor):
        return np.asarray(data.item(), readable(data).dtype)
    nested = isinstance(data, list | tuple) and data and isinstance(data[0], Tensor | list | tuple)
    return [_values(item) for item in data] if nested else data


def _holds_python_numbers(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    if isinstance(data, Tensor):
        return data.dtype.to_real() is not dtypes.float64
    return not isinstance(data, np.ndarray | np.generic) and not hasattr(data, "__array__")


def _shared_if_cuda_array(name: str, data: Any) -> Any:
    foreign = not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__")
    return from_cuda_array(name, data) if foreign else data


@export("retape")
def tensor(
    data: Any,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, an array or a tensor."""
    dtype, device = checked_dtype("tensor", dtype), or_default(device)
    data = _shared_if_cuda_array("tensor", data)
    if isinstance(data, Tensor):
        copied = data.detach().to(device=device, dtype=dtype, copy=True)
        return copied.requires_grad_(requires_grad)
    try:
        array = np.asarray(_values(data))
    except ValueError as error:
        raise ValueError(f"tensor: nested sequences must be equally long: {error}") from None
    if dtype is None:
        dtype = host.dtype_of("tensor", array)
        if dtype.to_real() is dtypes.float64 and _holds_python_numbers(data):
            dtype = dtypes.of_number(0j if dtype.is_complex else 0.0)
    elif array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"tensor: complex values do not fit in {dtype.name}; pass their real part")
    elif array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        host.dtype_of("tensor", array)
    elif dtype._kind is dtypes.Kind.INTEGER and array.size and _holds_python_numbers(data):
        for extreme in array.min(), array.max():
            number("tensor", extreme, stored_as=dtype)
    if array.dtype.name == "bfloat16" or dtype is dtypes.bfloat16:
        made = host.upload(array.astype(np.float32), dtypes.float32, resolve(device)).to(dtype)
    else:
        with np.errstate(all="ignore"):
            made = host.upload(array, dtype, resolve(device))
    return made.requires_grad_(requires_grad)


@export("Tensor")
def new_tensor(
    self: Tensor,
    data: Any,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`, with this tensor's dtype and device."""
    kind, place = dtype or self.dtype, self.device if device is None else device
    return tensor(data, dtype=kind, device=place, requires_grad=requires_grad)


@export("retape")
def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A CPU tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray, got {type(ndarray).__name__}")
    return host.borrow("from_numpy", ndarray)


@export("retape")
def as_tensor(data: Any, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where possible."""
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    if isinstance(data := _shared_if_cuda_array("as_tensor", data), Tensor):
        return data.to(device=or_default(device), dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


def _new(
    spec: Spec, value: Number | None, requires_grad: bool, order: Shape | None = None
) -> Tensor:
    """`value` everywhere, or uninitialised memory for None."""
    if value is None:
        made: Tensor = primitives.blank(primitives.filled(spec, 0), order=order)
    else:
        made = primitives.copy(primitives.filled(spec, value), dtype=spec.dtype, order=order)
    return made.requires_grad_(requires_grad)


def _spec(name: str, shape: Shape, dtype: dtype | None, device: DeviceLike | None) -> Spec:
    kind = checked_dtype(name, dtype) or dtypes.get_default_dtype()
    return Spec(shape, layout.dense_strides(shape), kind, resolve(or_default(device)))


@export("retape")
def full(
    size: Sequence[int],
    fill_value: Number,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with one value everywhere."""
    value = number("full", fill_value)
    spec = _spec("full", sizes("full", [size]), dtype or dtypes.of_number(value), device)
    return _new(spec, number("full", value, stored_as=spec.dtype), requires_grad)


@export("Tensor")
def new_full(
    self: Tensor,
    size: Sequence[int],
    fill_value: Number,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with one value everywhere, with this tensor's dtype and device."""
    kind, place = dtype or self.dtype, self.device if device is None else device
    return self._alike(
        full(size, fill_value, dtype=kind, device=place, requires_grad=requires_grad)
    )


@export("retape")
def full_like(
    input: Tensor,
    fill_value: Number,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """A tensor like `input`, with one value everywhere."""
    kind = checked_dtype("full_like", dtype) or input.dtype
    value = number("full_like", fill_value, stored_as=kind)
    return _like("full_like", input, value, dtype, device, requires_grad, memory_format)


def _like(
    name: str,
    like: Tensor,
    value: Number | None,
    dtype: dtype | None,
    device: DeviceLike | None,
    requires_grad: bool,
    memory_format: memory_format,
) -> Tensor:
    place = like.device if device is None else device
    spec = _spec(name, tuple(like.shape), dtype or like.dtype, place)
    return like._alike(_new(spec, value, requires_grad, order_for(name, like, memory_format)))


def _family(name: str, value: Number | None, contents: str) -> tuple[Callable[..., Tensor], ...]:
    def plain(
        *shape: int | Sequence[int],
        size: Sequence[int] | None = None,
        dtype: dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        wanted = sizes(name, shape, keyword=size)
        return _new(_spec(name, wanted, dtype, device), value, requires_grad)

    def like(
        input: Tensor,
        *,
        dtype: dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        memory_format: memory_format = preserve_format,
    ) -> Tensor:
        return _like(f"{name}_like", input, value, dtype, device, requires_grad, memory_format)

    def new(
        self: Tensor,
        *shape: int | Sequence[int],
        size: Sequence[int] | None = None,
        dtype: dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
    ) -> Tensor:
        kind, place = dtype or self.dtype, self.device if device is None else device
        made = plain(*shape, size=size, dtype=kind, device=place, requires_grad=requires_grad)
        return self._alike(made)

    members: list[tuple[Any, str, str, str]] = [
        (plain, "retape", name, ""),
        (like, "retape", f"{name}_like", ", like `input`"),
        (new, "Tensor", f"new_{name}", ", with this tensor's dtype and device"),
    ]
    for function, _, full_name, remark in members:
        function.__name__, function.__doc__ = full_name, f"A tensor of {contents}{remark}."
    return tuple(export(namespace)(function) for function, namespace, _, _ in members)


empty, empty_like, new_empty = _family("empty", None, "uninitialised memory")
zeros, zeros_like, new_zeros = _family("zeros", 0, "zeros")
ones, ones_like, new_ones = _family("ones", 1, "ones")


@reduction()
def iota(over: Over, start: Scalar, *, step: Number, dtype: dtype) -> Scalar:
    return (start + over.position.to(start.dtype) * step).to(dtype)


@reduction()
def interpolated_iota(
    over: Over, start: Scalar, *, end: float, base: float | None, dtype: dtype
) -> Scalar:
    """Counts from both ends, so that both are exact. With a `base`, these are its exponents."""
    step, at = (end - start) / max(over.size - 1, 1), over.position.to(start.dtype)
    value = where(at < over.size / 2, start + at * step, end - (over.size - 1 - at) * step)
    return (value if base is None else pow(base, value)).to(dtype)


@export("retape")
def arange(
    start_or_end: Number | None = None,
    /,
    end: Number | None = None,
    step: Number = 1,
    *,
    start: Number | None = None,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The values from `start` up to but not including `end`; `arange(end)` starts from 0."""
    given = (*bounds("arange", start_or_end, start=start, end=end), step)
    start, end, step = (number("arange", _values(value)) for value in given)
    if step == 0 or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise RuntimeError(f"arange: steps of {step} do not lead from {start} to {end}")
    whole = all(isinstance(value, int) for value in (start, end, step))
    count = int(-((start - end) // step)) if whole else math.ceil((end - start) / step)
    exact = _spec("arange", (count,), dtypes.int64 if whole else dtypes.float64, device)
    kind = checked_dtype("arange", dtype) or (dtypes.int64 if whole else dtypes.get_default_dtype())
    made: Tensor = iota(primitives.filled(exact, start), step=step, dtype=kind, dims=(0,))
    return made.requires_grad_(requires_grad)


@export("retape")
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    made = _spaced("linspace", start, end, steps, None, dtype, device)
    return made.requires_grad_(requires_grad)


@export("retape")
def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each value of `linspace`."""
    made = _spaced("logspace", start, end, steps, float(number("logspace", base)), dtype, device)
    return made.requires_grad_(requires_grad)


def _spaced(
    name: str,
    start: float,
    end: float,
    steps: int,
    base: float | None,
    dtype: dtype | None,
    device: DeviceLike | None,
) -> Tensor:
    exact = _spec(name, (integer(name, steps),), dtypes.float64, device)
    kind = checked_dtype(name, dtype) or dtypes.get_default_dtype()
    stored = kind if base is None else None
    first, last = (float(number(name, _values(x), stored_as=stored)) for x in (start, end))
    made: Tensor = interpolated_iota(
        primitives.filled(exact, first), end=last, base=base, dtype=kind, dims=(0,)
    )
    return made
