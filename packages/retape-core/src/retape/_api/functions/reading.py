"""Tensors as NumPy arrays and as Python values."""

from __future__ import annotations

from typing import Any

import numpy as np

from retape._api.registry import export
from retape._core import host
from retape._core.tensor import Tensor
from retape._runtime import dtypes
from retape._runtime.device import CPU


def readable(x: Tensor) -> np.ndarray[Any, Any]:
    """The values as an array, from any device and of any dtype."""
    return host.as_array(x.detach().float() if x.dtype is dtypes.bfloat16 else x, briefly=True)


@export("Tensor")
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """An array that shares this tensor's memory. `force` detaches and copies if it must."""
    if self.requires_grad and not force:
        raise RuntimeError("numpy: this tensor requires grad; use tensor.detach().numpy() instead")
    if self.device is not CPU and not force:
        raise TypeError(f"numpy: can't convert a tensor on {self.device}; use tensor.cpu() first")
    if self.dtype is dtypes.bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16; use tensor.float() first")
    return host.as_array(self)


@export("Tensor.__array__")
def _array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    shared = numpy(self)
    array = shared.astype(dtype or shared.dtype, copy=bool(copy))
    if copy is False and array is not shared:
        raise ValueError(f"array: {shared.dtype} to {array.dtype} needs a copy; omit copy=False")
    return array


@export("Tensor.__array_wrap__")
def _array_wrap(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    """What a NumPy function of a tensor returns is a tensor too, if its dtype allows."""
    array = np.asarray(array)
    shareable = array.dtype.name in dtypes.BY_NAME and min(array.strides, default=0) >= 0
    return host.borrow("__array_wrap__", array) if shareable else array


@export("Tensor")
def tolist(self: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return readable(self).tolist()


@export("Tensor")
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self.numel() != 1:
        raise RuntimeError(
            f"item: a Tensor with {self.numel()} elements cannot be converted to Scalar; "
            "use tolist(), or reduce it first"
        )
    return readable(self).item()


@export("Tensor.__bool__")
def _truth(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(
            f"Boolean value of Tensor with {self.numel()} values is ambiguous; use .any() or .all()"
        )
    return bool(item(self))


def _real(name: str, value: Any) -> Any:
    if type(value) is complex and value.imag:
        raise RuntimeError(f"{name}: {value} is not real; take its .real or its abs()")
    return value.real


@export("Tensor.__float__")
def _float(self: Tensor) -> float:
    return float(_real("__float__", item(self)))


@export("Tensor.__complex__")
def _complex(self: Tensor) -> complex:
    return complex(item(self))


@export("Tensor.__int__")
def _int(self: Tensor) -> int:
    return int(_real("__int__", item(self)))


@export("Tensor.__index__")
def _index(self: Tensor) -> int:
    if self.dtype._differentiable or self.numel() != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(self))


@export("retape")
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


@export("retape")
def numel(input: Tensor) -> int:
    """How many elements the tensor has."""
    return input.numel()


@export("retape")
def is_floating_point(input: Tensor) -> bool:
    """Whether the tensor's dtype is a floating-point one."""
    return input.is_floating_point()
