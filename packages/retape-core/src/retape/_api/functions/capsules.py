"""DLPack's C structures, and the capsules that they travel in."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from retape._runtime import dtypes

VERSION = (1, 0)
_READ_ONLY, _COPIED = 1, 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_ENCODED = {
    d: (_CODES[d.name.rstrip("0123456789")], 8 * d.itemsize) for d in dtypes.BY_NAME.values()
}
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))
    name, used_name = b"dltensor", b"used_dltensor"
    major, writable = VERSION[0], True


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )
    name, used_name = b"dltensor_versioned", b"used_dltensor_versioned"

    @property
    def writable(self) -> bool:
        return not self.flags & _READ_ONLY


def _capsule_function(name: str, result: Any) -> Any:
    """With a prototype of our own, since those of `ctypes.pythonapi` are shared."""
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", c_int)
_pointer = _capsule_function("PyCapsule_GetPointer", c_void_p)
_rename = _capsule_function("PyCapsule_SetName", c_int)


def contents(capsule: Any) -> _Managed | _Versioned:
    for kind in (_Versioned, _Managed):
        if _is_named(capsule, kind.name):
            managed = kind.from_address(_pointer(capsule, kind.name))
            if managed.major != VERSION[0]:
                raise BufferError(f"from_dlpack: DLPack {managed.major} is unknown; export as 1.x")
            return managed
    raise RuntimeError(
        f"from_dlpack: this {type(capsule).__name__} has no __dlpack__ and is not an unused DLPack "
        "capsule; a capsule can be consumed only once"
    )


def consume(capsule: Any) -> Callable[[], object] | None:
    """Take the memory over from the capsule. The result, if any, gives it back."""
    managed = contents(capsule)
    _rename(capsule, managed.used_name)
    deleter = managed.deleter
    return functools.partial(deleter, ctypes.addressof(managed)) if deleter else None


def relabel(capsule: Any, device: tuple[int, int], kind: dtypes.dtype, *, copied: bool) -> None:
    managed = contents(capsule)
    managed.tensor.device_type, managed.tensor.device_index = device
    managed.tensor.code, managed.tensor.bits = _ENCODED[kind]
    if copied and isinstance(managed, _Versioned):
        managed.flags |= _COPIED


def dtype_of(tensor: _Tensor) -> dtypes.dtype:
    for kind, encoded in _ENCODED.items():
        if encoded == (tensor.code, tensor.bits) and tensor.lanes == 1:
            return kind
    family = {code: name for name, code in _CODES.items()}.get(tensor.code, f"code {tensor.code}")
    raise BufferError(
        f"from_dlpack: {tensor.bits}-bit elements of type {family} are not supported; "
        f"use one of {', '.join(dtypes.BY_NAME)}"
    )
